"""How requests become episodes."""

import json
import time

import pytest
from helpers import roleagent
from server import completion, post, tool_call

from agentgym_roleagent.chat.completions import Streamed
from agentgym_roleagent.editing.judge.examples import read_examples
from agentgym_roleagent.episodes import read_episodes
from agentgym_roleagent.proxy.recorder import Recorder
from agentgym_roleagent.proxy.recording import Ending, Round


def user(text):
    return {"role": "user", "content": text}


def said(text, *calls, **fields):
    return {"role": "assistant", "content": text, "tool_calls": list(calls), **fields}


@pytest.fixture
def record(tmp_path):
    """Maps pairs of messages and a reply to each episode's observations and commands."""

    def record(*rounds, name=None):
        recorder = Recorder(tmp_path / "episodes.jsonl")
        for messages, reply in rounds:
            recorder.add(name, Round(messages, {}, reply, False, None, []))
        recorder.end_idle(0)
        record.episodes = list(read_episodes(recorder.file))
        steps = (episode.steps for episode in record.episodes)
        return sorted([f"{s.observation}>{s.response.command}" for s in each] for each in steps)

    return record


def test_conversations_that_begin_alike_are_told_apart_by_their_replies(record):
    go, one, twelve = [user("Go.")], said("shelf 1"), said("shelf 12")
    assert record(
        (go, one),
        (go, twelve),
        (go, one),
        ([*go, one, user("a")], said("A")),
        ([*go, one, user("b")], said("B")),
        ([*go, twelve, user("c")], said("C")),
    ) == [["Go.>shelf 1", "a>A"], ["Go.>shelf 1", "b>B"], ["Go.>shelf 12", "c>C"]]
    assert len({episode.task.id for episode in record.episodes}) == 1


def test_a_request_joins_no_conversation_that_it_does_not_go_on_with(record):
    go, one = [user("Go.")], said("shelf 1")
    further = [*go, one, user("a"), said("A"), user("b")]
    other = [*go, said("shelf 12"), user("c")]
    assert record((go, one), (further, said("B")), (other, said("C"))) == [
        ["Go.>shelf 1"],
        ["b>B"],
        ["c>C"],
    ]


CALL = tool_call("ls", path=".")
RESPELT = {**CALL, "id": "other", "function": {"name": "ls", "arguments": '{"path":"."}'}}


@pytest.mark.parametrize(
    ("reply", "echo"),
    [
        (said("<think>Hm.</think> look ", reasoning_content="So."), said("look")),
        (said("look"), said([{"type": "text", "text": "look", "cache_control": {}}])),
        (said("Action: look\nObservation: invented"), said("Action: look")),
        (said(None, CALL), said("", RESPELT)),
        (said(None, CALL), said(f"Calling tools:\n[{CALL}]")),
    ],
)
def test_a_turn_is_recognised_as_clients_rewrite_it(record, reply, echo):
    go = [user("Go.")]
    [steps] = record((go, reply), ([*go, echo, user("a")], said("A")))
    assert len(steps) == 2


def test_a_named_episode_holds_prompts_that_do_not_grow(record):
    system = {"role": "system", "content": "Rules."}
    prompts = [[system, user(text)] for text in ("a", "b", "b")]
    assert record(*((each, said("look")) for each in prompts), name="n") == [
        ["a>look", "b>look", "b>look"]
    ]
    assert record.episodes[0].prompts() == prompts


def test_calls_results_and_the_answer_follow_the_convention(record):
    asked = [user("List it.")]
    later = [*asked, said("So.", CALL), {"role": "tool", "tool_call_id": "call-1", "content": "a"}]
    assert record((asked, later[1]), (later, said("<think>Easy.</think>It holds a."))) == [
        ['List it.>ls({"path": "."})', "a>It holds a."]
    ]
    written = 'So.<tool_call>{"name": "ls", "arguments": {"path": "."}}</tool_call>'
    [episode] = record.episodes
    assert episode.steps[0].action == written
    assert episode.prompts()[1][1:] == [
        {"role": "assistant", "content": written},
        {"role": "tool", "content": "a"},
    ]


def test_streamed_calls_that_all_have_one_index_stay_apart():
    calls = [{"index": 0, **tool_call(name), "id": name} for name in ("a", "b")]
    chunks = [{"choices": [{"delta": {"tool_calls": [call]}}]} for call in calls]
    body = "\n\n".join(f"data: {json.dumps(chunk)}" for chunk in chunks).encode()
    assert Streamed().fed_all(body).choices[0].message["tool_calls"] == [
        {**tool_call(name), "id": name} for name in ("a", "b")
    ]


def test_an_episode_stays_open_until_it_can_be_written(tmp_path):
    recorder = Recorder(tmp_path / "episodes.jsonl")
    recorder.add("n", Round([user("Go.")], {}, said("look"), False, None, []))
    recorder.file.mkdir()
    with pytest.raises(IsADirectoryError):
        recorder.end("n", Ending())
    recorder.file.rmdir()
    recorder.end("n", Ending())
    assert len(list(read_episodes(recorder.file))) == 1


def ask(proxy, text="Go.", **headers):
    request = {"messages": [user(text)]}
    post(f"{proxy.url}/chat/completions", json=request, headers=headers).raise_for_status()


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ({"success": True, "task_id": 7, "kind": "k"}, (True, 1, 1, "k")),
        ({"reward": 1}, (True, 1, 1, "")),
        ({"reward": 5, "score": 0.5}, (False, 5, 0.5, "")),
        ({"kind": "k"}, (False, 0, 0, "unscored")),
    ],
)
def test_an_end_gives_the_outcome(start, server, ending, expected):
    server.answer = lambda request: "look"
    proxy = start()
    end = f"{proxy.address}/episodes/a/end"
    for _ in range(2):
        ask(proxy, **{"X-Episode": "a"})
    for bad, cause in (
        ('{"sucess": true}', "sucess"),
        ('{"reward": NaN}', "finite"),
        ("[", "JSON"),
    ):
        refusal = post(end, content=bad)
        assert refusal.status_code == 400 and cause in refusal.text
    assert post(end, json=ending).json()["steps"] == 2
    [episode] = read_episodes(proxy.file)
    assert (episode.success, episode.steps[1].reward, episode.score, episode.task.kind) == expected
    assert post(end, json=ending).status_code == 404


def test_an_idle_conversation_is_written_while_the_proxy_runs(start, server):
    server.answer = lambda request: completion("<action>go to sh", "length")
    proxy = start(idle_seconds=0.01)
    ask(proxy)
    for _ in range(6000):
        if proxy.file.read_text():
            break
        time.sleep(0.01)
    [episode] = read_episodes(proxy.file)
    assert episode.exchanges[0].cut_off and not episode.steps[0].valid


@pytest.mark.parametrize(
    ("turn", "rejected"),
    [
        (completion("Hm.", tool_calls=[tool_call("bash", command="rm a")]), "bash({"),
        ("I will clean up.\n```bash\nrm a\n```", "rm a"),
    ],
)
def test_a_changed_base_url_is_enough_to_report_and_label(start, server, tmp_path, turn, rejected):
    server.answer = lambda request: turn
    proxy = start(mode="edit")
    ask(proxy)
    proxy.stop()
    report = roleagent("report", proxy.file.parent)
    assert "No outcome was reported for 1 episode." in report and "won" not in report
    server.answer = lambda request: '<label step="1">critical</label>'
    flags = ["--model", "m", "--base-url", server.url, "--out", tmp_path / "labels"]
    with pytest.warns(UserWarning, match="no outcome"):
        roleagent("judge", "label", proxy.file.parent, *flags)
    assert "It succeeded" not in server.requests[-1]["messages"][0]["content"]
    kept, noisy = read_examples(tmp_path / "labels")
    assert "ls" in kept.decision.proposal.command and noisy.verdict == "noisy"
    assert noisy.decision.proposal.command.startswith(rejected)


def test_conversations_that_differ_only_in_reasoning_stay_apart(record):
    first, turns = [user("Go.")], [said("north", reasoning_content=plan) for plan in "ab"]
    later = [([*first, turn, user(turn["reasoning_content"])], said("stop")) for turn in turns]
    record(*[(first, turn) for turn in turns], *later)
    assert len(record.episodes) == 2
    assert all(e.steps[0].response.reasoning == e.steps[1].observation for e in record.episodes)


def chunks(*deltas):
    events = [json.dumps({"choices": [{"delta": d, "finish_reason": end}]}) for d, end in deltas]
    body = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
    return 200, body, {"Content-Type": "text/event-stream"}


@pytest.mark.parametrize(
    ("ending", "commands"), [("tool_calls", ["a({})\nb({})"]), ("error", []), ("abort", [])]
)
def test_a_stream_is_recorded_as_it_ended(start, server, ending, commands):
    first, second = (
        {"tool_calls": [{"index": n, "id": name, "function": {"name": name, "arguments": "{}"}}]}
        for n, name in enumerate("ab")
    )
    server.answer = lambda request: chunks((first, "tool_calls"), (second, ending))
    proxy = start()
    post(f"{proxy.url}/chat/completions", json={"messages": [user("Go.")], "stream": True})
    [episode] = proxy.stop()
    assert [step.response.command for step in episode.steps] == commands
    assert bool(episode.errors) != bool(commands)
