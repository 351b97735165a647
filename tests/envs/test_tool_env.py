"""`ToolEnv`, and native tools with a served model."""

import functools
import json
from typing import Literal

import gymnasium
import pytest
from server import completion, serving, tool_call

import agentgym_roleagent as ra
from agentgym_roleagent import wrappers
from agentgym_roleagent.conformance import check_conformance
from agentgym_roleagent.envs import EpisodeError, ToolEnv
from agentgym_roleagent.episodes import read_episodes
from agentgym_roleagent.types import Response

TASKS = [{"question": f"What is {n} / 2?", "answer": str(n / 2), "log": []} for n in range(1, 7)]


def divide(a: float, b: float = 2, json: Literal["plain", "boxed"] = "plain") -> float:
    """Divide two numbers.

    Args:
        a: What is
            divided.
    """
    return a / b


async def note(task, text: str):
    task["log"].append(text)
    return {"notes": task["log"]}


def check(task, answer):
    return answer == task["answer"]


def make(**options):
    return ToolEnv([divide, note], TASKS, check, **options)


def begun(env):
    env.reset(options={"task_id": "2"})
    return env


def test_a_function_describes_itself():
    first, second = (each["function"] for each in make().tool_schemas)
    assert first["description"] == "Divide two numbers." and first["parameters"]["required"] == [
        "a"
    ]
    arguments = first["parameters"]["properties"]
    assert arguments["a"] == {"description": "What is divided.", "type": "number"}
    assert arguments["json"]["enum"] == ["plain", "boxed"]
    assert [*second["parameters"]["properties"]] == ["text"]


@pytest.mark.parametrize(
    "action",
    [
        'divide({"a": 3})',
        "divide(a='3', b=2)",
        'So. <tool_call>{"name": "divide", "arguments": {"a": 3}}</tool_call>',
        '{"name": "divide", "arguments": "{\\"a\\": 3}"}',
        "<think>Not note({}).</think><function=divide><parameter=a>3</parameter></function>",
    ],
)
def test_a_call_in_any_form_is_run(action):
    observation, reward, ended, _, info = begun(make()).step(action)
    assert (observation, reward, ended, info["valid"]) == ("1.5", 0, False, True)


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        ('divide({"a": 3, "b": 0})', "divide raised ZeroDivisionError"),
        ('divide({"a": "three"})', "a: Input should be a valid number"),
        ('divide({"a": 3, "c": 1})', "c: Extra inputs"),
        ('note({"text": "", "task": {}})', "task: Extra inputs"),
        ('halve({"a": 3})', "there is no halve. Tools: divide, note"),
        ('divide({"a": ', "neither"),
        ('<tool_call>{"name": divide</tool_call>', "neither"),
        (" ", "neither"),
    ],
)
def test_the_agent_recovers_from_a_bad_call(action, cause):
    env = begun(make())
    observation, _, ended, _, info = env.step(action)
    assert cause in observation and not ended and not info["valid"]
    assert env.step("1.5")[4]["success"]


@pytest.mark.parametrize(
    ("answer", "reward"),
    [("<answer> 1.5 </answer>", 1), ("<think>Half.</think>1.5", 1), ("sqrt(2)", 0), ("No.", 0)],
)
def test_anything_else_is_the_answer(answer, reward):
    assert begun(make()).step(answer)[1:3] == (reward, True)


def test_each_episode_has_its_own_state_and_a_limit():
    env = make(max_steps=2)
    for _ in range(2):
        assert begun(env).step("note(text=7)")[::3] == ('{"notes":["7"]}', False)
        assert env.step("note(text='b')")[::3] == ('{"notes":["7","b"]}', True)


def test_only_an_episode_error_is_not_the_agents_fault():
    def lookup():
        raise EpisodeError("The database is down.")

    with pytest.raises(EpisodeError, match="database"):
        begun(ToolEnv([lookup], TASKS, check)).step("lookup({})")
    with pytest.raises(ValueError, match="must return a finite number; it returned 'yes'"):
        begun(ToolEnv([], TASKS, lambda task, answer: "yes")).step("1")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([lambda: 1], TASKS, check), "has a name"),
        (([divide, functools.partial(divide, b=3)], TASKS, check), "Several tools"),
        (([divide], [{"q": "?"}], check), "Task 0 must be a dict with text in 'question'"),
        (([divide], [], check), "tasks is empty"),
        (([divide], [{"question": "?", "id": 1}] * 2, check), "the id '1'"),
        (([divide], TASKS, lambda answer: 1), r"must take \(task, answer\)"),
    ],
)
def test_mistakes_are_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        ToolEnv(*arguments)


def test_it_conforms():
    check_conformance(make, solution=lambda task: ["divide(a=1)", TASKS[int(task.id)]["answer"]])


@pytest.mark.parametrize("style", ["tools", "think"])
def test_every_wrapper_works_on_it(style):
    editact = {
        "judge": lambda decision: "noisy" if "note" in decision.proposal.command else "critical",
        "reviser": lambda decision: Response("Halve it.", 'divide({"a": 3})'),
    }
    env = wrappers.wrap(make(), style=style, wia={}, aiw={}, editact=editact)
    assert "Divide two numbers" in env.reset(options={"task_id": "2"})[0]
    prompt = env.step('<tool_call>{"name": "note", "arguments": {"text": "a"}}</tool_call>')[0]
    if style == "tools":
        call, result = prompt.messages[-2:]
        assert call["tool_calls"][0]["function"] == {"name": "divide", "arguments": '{"a": 3}'}
        assert result["content"] == "1.5" and len(prompt.tools) == 2
    episode = env.step("1.5<predict>Your answer is recorded.</predict>")[4]["recorded_episode"]
    assert (
        episode.success and episode.steps[0].edited and episode.steps[1].prediction_scores == (1,)
    )


def test_a_served_model_gets_tools_and_their_results(tmp_path):
    def answer(request):
        *_, last = request["messages"]
        if last["role"] == "user":
            calls = [tool_call("divide", a=int(last["content"].split()[2])), tool_call("note")]
            return completion("Let me see.", "tool_calls", tool_calls=calls)
        return request["messages"][-2]["content"]

    with serving() as server:
        server.answer = answer
        env = functools.partial(make, system="Be exact.")
        summary = ra.evaluate("m", tmp_path / "e", env=env, base_url=server.url, concurrency=1)
        again = ra.evaluate("m", tmp_path / "e", env=env, base_url=server.url, resume=True)
    assert summary["conditions"]["judge-off"]["success"] == 1 and again == summary
    assert all(each["tools"] == make().tool_schemas for each in server.requests)
    system, _, turn, *results = server.requests[1]["messages"]
    assert system == {"role": "system", "content": "Be exact."} and turn["content"] == "Let me see."
    assert [each["tool_call_id"] for each in results] == [each["id"] for each in turn["tool_calls"]]
    assert results[1]["role"] == "tool" and "bad arguments for note" in results[1]["content"]
    episode = next(iter(read_episodes(tmp_path / "e/episodes/judge-off.jsonl")))
    assert json.loads(episode.prompts()[1][0]["content"]) == make().tool_schemas


def test_a_chat_model_that_takes_no_tools_is_told_of_them(tmp_path):
    class Model:
        def chat(self, conversations):
            [turns] = conversations
            assert "Divide two numbers" in turns[0]["content"] and turns[-1]["role"] == "user"
            if len(turns) > 1:
                return [turns[-1]["content"]]
            return [f"divide(a={turns[0]['content'].split()[-3]})"]

    assert ra.evaluate(Model(), tmp_path / "e", env=make)["conditions"]["judge-off"]["success"] == 1


@pytest.mark.parametrize(
    "env",
    [
        {"id": "RoleAgent-SearchQA-v0"},
        {"id": "RoleAgent-Tau2-v0", "split": "small", "workers": 1},
    ],
)
def test_a_built_in_env_is_won_with_native_tools(env, tmp_path, request):
    if "Tau2" in env["id"]:
        pytest.importorskip("tau2")
    options = {"env": {**env, "native_tools": True}, "tasks": 2, "concurrency": 1}
    # An open env keeps its worker from one evaluation to the next.
    held = gymnasium.make(**env)
    request.addfinalizer(held.close)
    held.reset(seed=0)
    ra.evaluate("expert", tmp_path / "expert", **options)
    episodes = read_episodes(tmp_path / "expert/episodes/judge-off.jsonl")
    commands = (step.response.command for episode in episodes for step in episode.steps)

    def answer(request):
        name, _, arguments = next(commands).partition("(")
        if not arguments:
            return name
        assert name in [tool["function"]["name"] for tool in request["tools"]]
        return completion(None, tool_calls=[tool_call(name, **json.loads(arguments[:-1] or "{}"))])

    with serving() as server:
        server.answer = answer
        summary = ra.evaluate("m", tmp_path / "served", base_url=server.url, **options)
    assert summary["conditions"]["judge-off"]["success"] == 1
    system, *_, result = server.requests[1]["messages"]
    assert result["role"] == "tool" and not result["content"].startswith("tool:")
    assert "<search>" not in system["content"] and '"parameters"' not in system["content"]
    with pytest.raises(ValueError, match="native_tools=true"):
        ra.evaluate("random", tmp_path / "no", env=env, style="tools", tasks=1)
