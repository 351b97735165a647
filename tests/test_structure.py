"""A reply keeps its structure, and a request's options are honoured or refused by name."""

import json
import tracemalloc

import gymnasium
import httpx
import pytest
from reciting import CHATML, look, one_iteration, questions, reciter, scored, tool_env
from server import completion, tool_call

import agentgym_roleagent as ra
from agentgym_roleagent.conversation import conversation_in
from agentgym_roleagent.episodes import read_episodes
from agentgym_roleagent.types import Response

CALL = '<tool_call>{"name": "look", "arguments": {"word": "%s"}}</tool_call>'
[LOOK] = tool_env()().tool_schemas


def ask(url, text="Well?", **fields):
    request = {"model": "m", "messages": [{"role": "user", "content": text}], **fields}
    return httpx.post(f"{url}/chat/completions", json=request, timeout=120)


def received(reply, **fields):
    """What an outside agent gets when the model writes `reply`."""
    answers = []

    def agent(task, url):
        answers.append(ask(url, **fields).json()["choices"][0]["message"])
        return 1

    with ra.envs.AgentEnv(agent, questions("test")) as env:
        env.reset(seed=0)
        env.step(reply)
    return answers[0]


def agent_env(**fields):
    def agent(task, url):
        return ask(url, task["question"], **fields).is_success

    return lambda split: lambda: ra.envs.AgentEnv(agent, questions(split))


@pytest.mark.parametrize(
    "answer",
    [
        '{"name": "Alice"}',
        '{"name": "Etna", "height": 3357}',
        '[{"name": "Alice"}, {"name": "Bo"}]',
        '{"note": "a stray <think> tag"}',
        'Result{"total": 3}',
    ],
)
def test_an_answer_in_json_is_no_call(answer):
    message = received(answer, tools=[LOOK])
    assert (message["content"], message.get("tool_calls")) == (answer, None)
    env = ra.wrappers.wrap(tool_env(check=lambda task, given: given == answer)(), style="tools")
    env.reset(seed=0)
    assert env.step(answer)[4]["success"]


def test_tags_that_the_agent_asked_for_reach_it():
    reply = "<think>Hm.</think>Yes."
    assert received(reply, text="Reason in <think> tags.")["content"] == reply
    assert received(reply) == {"role": "assistant", "content": "Yes.", "reasoning_content": "Hm."}


def test_options_limit_the_calls_that_an_agent_gets():
    both = CALL % "tea" + CALL % "jam"
    assert len(received(both, tools=[LOOK])["tool_calls"]) == 2
    assert len(received(both, tools=[LOOK], parallel_tool_calls=False)["tool_calls"]) == 1
    assert "tool_calls" not in received(both, tools=[LOOK], tool_choice="none")


@pytest.mark.parametrize("field", [{"logprobs": True}, {"tool_choice": "required"}])
def test_what_cannot_be_honoured_is_refused_by_name(field):
    refusals = []

    def agent(task, url):
        refusals.append(ask(url, **field))
        return ask(url).is_success

    with ra.envs.AgentEnv(agent, questions("test")) as env:
        env.reset(seed=0)
    assert refusals[0].status_code == 400 and next(iter(field)) in refusals[0].text


def test_a_server_gets_the_options_and_its_reasoning_back(server, tmp_path):
    wanted = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "object"}}}
    server.answer = lambda request: "{}"
    env = agent_env(response_format=wanted)("test")
    scored("m", tmp_path / "options", env, base_url=server.url, tasks=1)
    assert server.requests[0]["response_format"] == wanted

    calls = [tool_call("look", word="tea")]
    server.answer = lambda request: completion(None, tool_calls=calls, reasoning_content="So.")
    scored("m", tmp_path / "reasoning", tool_env(), base_url=server.url, tasks=1)
    turn = server.requests[-1]["messages"][1]
    assert (turn["content"] or "", turn["reasoning_content"]) == ("", "So.")


def test_a_users_parser_sees_a_reply_that_was_cut_off(server, tmp_path):
    server.answer = lambda request: completion("[[yes]], and that is becau", "length")
    env = tool_env(check=lambda task, answer: answer == "yes")
    options = {"base_url": server.url, "parser": lambda reply: Response(command=reply[2:5])}
    assert scored("m", tmp_path, env, **options)["success"] == 1


def test_a_wrapper_that_rewrites_the_prompt_leaves_it_its_tools():
    env = ra.wrappers.wrap(tool_env()(), style="tools")
    env = gymnasium.wrappers.TransformObservation(env, lambda text: f"{text}!", None)
    prompt = conversation_in(*env.reset(seed=0))
    assert prompt.last.content.endswith("?!") and prompt.tools == (LOOK,)


def test_nothing_after_a_stop_is_sampled_or_trained_on(tmp_path):
    model = reciter(tmp_path / "model", "Wait.", "Seen:", " a", " win")
    row = one_iteration(model, tmp_path / "run", agent_env(stop="Seen:"))
    episodes = read_episodes(tmp_path / "run/episodes/train-00001.jsonl")
    assert row["reply_tokens"] == 8 * 2 and {each.steps[0].action for each in episodes} == {"Wait."}


def test_a_required_call_is_forced_on_a_local_model(tmp_path):
    env = agent_env(tools=[LOOK], tool_choice="required")("test")
    scored(reciter(tmp_path / "model", "No."), tmp_path / "out", env, tasks=1)
    [episode] = read_episodes(tmp_path / "out/episodes/judge-off.jsonl")
    assert episode.steps[0].action.startswith('<tool_call>{"name": "look"')


def test_a_conversation_that_the_template_refuses_costs_its_own_episodes(tmp_path):
    guard = "{{ raise_exception('Not that.') if 'train item 1' in messages[-1].content }}"
    model = reciter(tmp_path / "model", "Yes.", template=guard + CHATML)
    with pytest.warns(UserWarning, match="Not that"):
        row = one_iteration(model, tmp_path / "run")
    assert (row["episodes"], row["episode_errors"]) == (6, 2)


def test_a_mix_gives_each_env_its_own_style(server, tmp_path):
    mix = {"desk": {"function": tool_env()}, "quiz": {"id": "RoleAgent-SearchQA-v0"}}
    server.answer = lambda request: "<answer>tea</answer>"
    scored("m", tmp_path, {"mix": mix}, base_url=server.url, tasks=1, concurrency=1)
    desk, quiz = server.requests
    assert desk["tools"] == [LOOK] and "tools" not in quiz and "<search>" in json.dumps(quiz)


@pytest.mark.extras
def test_a_served_env_keeps_its_tools_and_instructions(server, tmp_path):
    pytest.importorskip("openenv")
    from agentgym_roleagent.integrations.openenv import RemoteEnv, serve

    calls = [tool_call("look", word=word) for word in ("tea", "jam")]
    server.answer = lambda request: completion(None, tool_calls=calls)
    with serve(tool_env(system="Be brief.")) as url:
        remote = {"function": RemoteEnv, "url": url}
        for name, env in {"remote": remote, "local": tool_env(system="Be brief.")}.items():
            scored("m", tmp_path / name, env, base_url=server.url, tasks=1)
    remote, local = (
        (each["tools"], each["messages"][0], [result["content"] for result in each["messages"][3:]])
        for each in server.requests[1::2]
    )
    assert remote == local == ([LOOK], {"role": "system", "content": "Be brief."}, ["TEA", "JAM"])


def test_memory_is_linear_in_a_conversations_length(tmp_path):
    class Reader:
        def chat(self, conversations, tools=None):
            return [CALL % (f"{len(conversations[0])} " + "word " * 400)]

    def peak(turns):
        tracemalloc.start()
        scored(Reader(), tmp_path / str(turns), tool_env(tools=[look], max_steps=turns), tasks=1)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(1)
    assert peak(120) < 2.5 * peak(60)
