"""`roleagent eval` and `roleagent play`."""

import itertools
import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from helpers import generated, play_expert, roleagent
from server import completion, serving

from agentgym_roleagent.episodes import read_episodes
from agentgym_roleagent.report.intervals import wilson

TINY = ["split=generated/test", "size=tiny", "games=24"]
pytestmark = pytest.mark.filterwarnings("ignore:.*proposal stands")


def summary(out):
    return json.loads((out / "summary.json").read_text())


def played(out, condition="judge-off"):
    return sorted(read_episodes(out / f"episodes/{condition}.jsonl"), key=lambda each: each.task.id)


@pytest.mark.parametrize(
    ("wins", "tries", "interval"),
    [(0, 10, (0, 0.2775)), (81, 263, (0.2553, 0.3662)), (5, 5, (0.5655, 1))],
)
def test_wilson_intervals(wins, tries, interval):
    assert wilson(wins, tries) == pytest.approx(interval, abs=1e-4)


def test_the_expert_plays_each_task_once(tmp_path):
    output = roleagent("eval", "expert", *TINY, "--out", tmp_path)
    episodes, whole = played(tmp_path), summary(tmp_path)["conditions"]["judge-off"]
    assert [each.task.id for each in episodes] == sorted(
        t.id for t in generated(games=24).unwrapped.tasks
    )
    assert (
        whole["success"] == 1 and whole["steps"] == sum(len(each.steps) for each in episodes) / 24
    )
    assert [kind["tasks"] for kind in whole["by_kind"].values()] == [4] * 6
    assert "86.2 to 100.0" in output and "generated/tiny/test" in output
    assert "not an empty folder" in roleagent("eval", "expert", *TINY, "--out", tmp_path, code=1)


def test_the_default_split_is_held_out_and_a_run_depends_on_its_seed_alone(tmp_path):
    for name, options in (("a", []), ("b", ["--concurrency", 1]), ("c", ["--seed", 1])):
        roleagent("eval", "random", "--tasks", 5, *options, "--out", tmp_path / name)
    assert played(tmp_path / "a") == played(tmp_path / "b") != played(tmp_path / "c")
    assert summary(tmp_path / "a")["task_set"] == "generated/full/test"


def test_judge_on_and_off_are_reported_apart(tmp_path):
    output = roleagent("eval", "random", *TINY, "--judge", "rules", "--out", tmp_path)
    off, on = summary(tmp_path)["conditions"].values()
    assert summary(tmp_path)["gain"]["mean"] == pytest.approx(on["success"] - off["success"])
    assert on["success"] > off["success"] + 0.2 and "editing" not in off and "% edited" in output
    steps = [step for episode in played(tmp_path, "judge-on") for step in episode.steps]
    assert on["editing"]["edit_rate"] == sum(step.edited for step in steps) / len(steps)


@pytest.mark.parametrize("options", ["--mode resample", "--mode best", "--best-of 4"])
def test_modes_that_ask_the_agent_again_leave_fewer_bad_steps(tmp_path, options):
    def idle(condition):
        steps = [step for episode in played(tmp_path, condition) for step in episode.steps]
        return sum(step.action in ("look", "inventory", "help") for step in steps) / len(steps)

    short = [*TINY, "max_episode_steps=6", "--judge", "rules"]
    roleagent("eval", "random", *short, *options.split(), "--out", tmp_path)
    assert idle("judge-on") < 0.8 * idle("judge-off") and len(played(tmp_path, "judge-on")) == 24


def served(server, *options):
    return [
        "eval",
        "m",
        *TINY,
        "max_episode_steps=2",
        "--base-url",
        server.url,
        "--retries",
        0,
        *options,
    ]


def test_server_errors_are_counted_apart_and_played_again(server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    fine = "<action>look</action>"
    server.answer = lambda asked: (500, "sk-secret", {}) if "desklamp" in str(asked) else fine
    output = roleagent(*served(server, "--out", tmp_path))
    whole = summary(tmp_path)["conditions"]["judge-off"]
    assert (whole["tasks"], whole["errors"], whole["prompt_tokens"]) == (20, 4, 20)
    assert whole["by_kind"]["look_at_obj_in_light"]["success"] is None and "4 tasks met" in output
    stored = "".join(path.read_text() for path in tmp_path.rglob("*.json*"))
    assert "secret" not in stored + output and "secret" in str(server.requests[0]["headers"])

    server.answer, before = lambda asked: fine, len(server.requests)
    assert "seed was 0, and is now 1" in roleagent(
        *served(server, "--seed", 1, "--out", tmp_path, "--resume"), code=1
    )
    roleagent("eval", "--out", tmp_path, "--resume", "--trust")
    assert len(server.requests) == before + 8 and len(played(tmp_path)) == 24
    assert summary(tmp_path)["conditions"]["judge-off"]["errors"] == 0


def test_a_server_that_is_down_stops_the_evaluation(server, tmp_path):
    server.answer = lambda asked: (401, "who are you?", {})
    output = roleagent(*served(server, "--concurrency", 1, "--out", tmp_path), code=1)
    assert "who are you?" in output and len(server.requests) == 16


def test_requests_that_are_refused_one_by_one_do_not_stop_it(server, tmp_path):
    server.answer = lambda asked: (400, "too long", {})
    roleagent(*served(server, "--out", tmp_path), code=1)
    assert summary(tmp_path)["conditions"]["judge-off"]["errors"] == 24


def test_a_judges_server_has_its_own_key_and_its_errors_are_played_again(
    server, tmp_path, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "agents")
    monkeypatch.setenv("OTHER", "judges")
    server.answer = lambda asked: "look"
    with serving() as judge:
        judge.answer = lambda asked: (503, "down", {})
        judged = served(
            server, "--tasks", 2, "--judge", "j", "--judge-url", judge.url, "--out", tmp_path
        )
        roleagent(*judged, code=1)
        assert summary(tmp_path)["conditions"]["judge-on"]["errors"] == len(judge.requests) == 2
        roleagent(
            "eval",
            "--out",
            tmp_path,
            "--resume",
            "--trust",
            "--judge-key",
            "OTHER",
            "--retries",
            0,
            code=1,
        )
        judge.answer = lambda asked: "critical"
        roleagent("eval", "--out", tmp_path, "--resume", "--trust")
    keys = [each["headers"].get("Authorization") for each in judge.requests]
    assert keys == [None] * 2 + ["Bearer judges"] * 6 and "gain" in summary(tmp_path)


def test_a_cut_off_command_is_not_executed(server, tmp_path):
    server.answer = lambda asked: completion("look", "length")
    assert "were cut off" in roleagent(*served(server, "--tasks", 1, "--out", tmp_path))
    assert not any(step.valid for step in played(tmp_path)[0].steps)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_evaluation_resumes(server, tmp_path, number):
    calls, stuck, release = itertools.count(), threading.Event(), threading.Event()

    def answer(asked):
        if next(calls) == 21:
            stuck.set()
            release.wait(60)
        return "look"

    server.answer = answer
    command = [Path(sys.executable).with_name("roleagent"), *served(server, "--concurrency", 1)]
    with subprocess.Popen(
        [*map(str, command), "--out", tmp_path],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert stuck.wait(60)
        process.send_signal(number)
        assert process.wait(30) in (130, -signal.SIGKILL)
    release.set()
    # As if it had died while writing the last of its ten results.
    results = tmp_path / "results.jsonl"
    results.write_text(results.read_text()[:-20])
    roleagent("eval", "--out", tmp_path, "--resume", "--trust")
    assert len({each.task.id for each in played(tmp_path)}) == len(played(tmp_path)) == 24
    assert len(server.requests) == 22 + 2 * 15


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("size=tiny", "Name the agent first"),
        ("random splt=x", "Did you mean 'split'"),
        ("random --mode best", "need a --judge"),
        ("random --judge rules --mode random", "needs a rate"),
        ("m --base-url http://a:b@127.0.0.1", "cannot hold a login"),
        ("random --judge rules --mode reasoning", "hold only commands"),
        ("random --judge rules --judge-key UNSET", "variable that is set"),
        ("random --resume", "no evaluation to resume"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, arguments, message):
    assert message in roleagent("eval", *arguments.split(), "--out", tmp_path / "out", code=1)
    assert not (tmp_path / "out").exists()


def test_a_person_plays_by_command_or_by_number(tmp_path):
    env = generated()
    task = env.unwrapped.tasks[0].id
    commands, _ = play_expert(env, task)
    number = env.reset(options={"task_id": task})[1]["admissible_actions"].index(commands[0]) + 1
    typed = "\n".join(["?", "", "dance", str(number), *commands[1:]])
    output = roleagent("play", *TINY, "--task", task, "--record", tmp_path / "mine", input=typed)
    assert (
        f"{number}  {commands[0]}" in output and f"You won in {len(commands) + 1} steps" in output
    )
    assert [step.action for step in next(read_episodes(tmp_path / "mine")).steps][1:] == commands
    assert "Left unfinished" in roleagent("play", *TINY, input="look\n")
