"""`AgentEnv`, with agents that use the real `openai` client."""

import ssl
import threading

import httpx
import pytest

import agentgym_roleagent as ra
from agentgym_roleagent import wrappers
from agentgym_roleagent.envs import AgentEnv, EpisodeError
from agentgym_roleagent.llm import Reply

openai = pytest.importorskip("openai")

TASKS = [{"question": f"Echo {number}."} for number in range(8)]
TOOLS = [{"type": "function", "function": {"name": "echo", "parameters": {}}}]
CALL = '<tool_call>\n{"name":"echo","arguments":{"n":%d}}\n</tool_call>'
HTTP = openai.DefaultHttpxClient(verify=ssl.create_default_context())


def chat(base_url):
    return openai.OpenAI(base_url=base_url, api_key="-", http_client=HTTP).chat.completions


def ask(base_url, text="Hello.", **fields):
    return chat(base_url).create(model="m", messages=[{"role": "user", "content": text}], **fields)


def echoing(task, base_url, stream=False):
    messages = [{"role": "user", "content": [{"type": "text", "text": task["question"]}]}]
    while True:
        request = {"model": "m", "messages": messages, "tools": TOOLS}
        if stream:
            with chat(base_url).stream(**request) as events:
                turn = events.get_final_completion().choices[0].message
        else:
            turn = chat(base_url).create(**request).choices[0].message
        if not turn.tool_calls:
            return turn.content == task["question"]
        messages.append(turn.model_dump())
        for call in reversed(turn.tool_calls):
            result = call.function.arguments
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


@pytest.mark.parametrize("stream", [False, True])
def test_requests_are_observations_and_replies_come_back_with_their_structure(stream):
    with wrappers.wrap(AgentEnv(lambda *given: echoing(*given, stream), TASKS)) as env:
        prompt, info = env.reset(options={"task_id": "3"})
        assert prompt.tools == TOOLS and info["raw_observation"] == "Echo 3."
        reply = f"<think>Twice.</think>Now.\n{CALL % 1}\n{CALL % 2}"
        prompt, _, _, _, info = env.step(reply)
        assert prompt.messages[1]["content"] == "<think>Twice.</think>Now."
        assert info["raw_observation"] == '{"n": 1}\n{"n": 2}'
        assert info["response"].command == 'echo({"n": 1})\necho({"n": 2})'
        _, reward, ended, _, info = env.step("Echo 3.")
    assert (reward, ended) == (1, True) and info["recorded_episode"].success


def test_stops_limits_and_usage_reach_the_agent():
    def agent(task, base_url):
        seen.extend(ask(base_url, stop=["Observation:"]) for _ in range(2))
        return 0.5

    seen, env = [], AgentEnv(agent, TASKS)
    env.reset()
    env.step(Reply("Go. Observation: no", cut_off=True))
    info = env.step(Reply("Go to", cut_off=True, prompt_tokens=5, reply_tokens=2))[4]
    choices = [(each.choices[0].message.content, each.choices[0].finish_reason) for each in seen]
    assert choices == [("Go. ", "stop"), ("Go to", "length")] and seen[1].usage.total_tokens == 7
    assert (info["score"], info["success"]) == (0.5, False)


def test_what_cannot_be_answered_is_refused_with_the_cause():
    def agent(task, base_url):
        image = [{"type": "image_url", "image_url": {"url": "data:,"}}]
        for fields, cause in (({"n": 2}, "one reply"), ({"text": image}, "only text")):
            with pytest.raises(openai.BadRequestError, match=cause):
                ask(base_url, **fields)
        with httpx.Client(verify=False, trust_env=False) as raw:
            assert "Only these are served" in raw.post(f"{base_url}/embeddings", json={}).text
            for body in (b"\xff", b"[]", b'{"messages": [1]}', b'{"messages": []}'):
                assert raw.post(f"{base_url}/chat/completions", content=body).status_code == 400
        return bool(ask(base_url))

    env = AgentEnv(agent, TASKS)
    env.reset()
    assert env.step("Hi.")[1] == 1


def test_an_agent_past_its_limit_cannot_reach_the_next_episode():
    def agent(task, base_url):
        with pytest.raises(openai.APIStatusError, match="has ended"):
            while True:
                ask(base_url)
        stopped.release()

    stopped, env = threading.Semaphore(0), AgentEnv(agent, TASKS, max_steps=2)
    for _ in range(2):
        env.reset()
        assert [env.step("Hi.")[3] for _ in range(2)] == [False, True]
        assert stopped.acquire(timeout=30)


def test_a_crash_or_a_hang_costs_its_own_episode(tmp_path):
    def agent(task, base_url):
        number = int(task["question"][5])
        if number == 0:
            raise KeyError("no key")
        if number == 1:
            return 1
        said = ask(base_url, task["question"]).choices[0].message.content
        if number == 2:
            raise RuntimeError("too odd")
        if number == 3:
            raise EpisodeError("The sandbox is down.")
        if number == 4:
            threading.Event().wait(60)
        return said == task["question"]

    def make():
        return AgentEnv(agent, TASKS, timeout=3)

    with pytest.warns(UserWarning, match=r"raised RuntimeError \(in .*test_agent_env"):
        summary = ra.evaluate(lambda text, _: text, tmp_path / "e", env=make, concurrency=8)
    result = summary["conditions"]["judge-off"]
    assert (result["tasks"], result["errors"], result["success"]) == (4, 4, 0.75)
    logged = (tmp_path / "e/results.jsonl").read_text()
    for cause in (
        "KeyError: 'no key'",
        "agent ended",
        "sandbox is down",
        "neither asked nor ended",
    ):
        assert cause in logged


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"system": "Be kind."}, "nothing: system"), ({"judge": "rules"}, "proxy")],
)
def test_settings_that_cannot_reach_the_agent_are_refused(options, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        ra.evaluate("random", tmp_path / "e", env=lambda: AgentEnv(echoing, TASKS), **options)
