"""One bad episode costs one episode, and no figure hides it."""

import errno
import inspect
import json
import os
import re
import sys
import threading
from pathlib import Path

import gymnasium
import pytest
from helpers import roleagent
from outside import Parity, perfect

import agentgym_roleagent as ra
from agentgym_roleagent.episodes import read_episodes
from agentgym_roleagent.types import Response

pytestmark = pytest.mark.filterwarnings("ignore:.*proposal stands", "ignore:.*met an error")


def evaluate(out, env, agent=perfect, **options):
    return ra.evaluate(agent, out, env=env, **{"tasks": 10, **options})["conditions"]["judge-off"]


def line_of(function, offset=0):
    return f"test_faults.py, line {inspect.getsourcelines(function)[1] + offset}"


def raises(result):
    json.loads("{")


def spins(result):
    while True: pass  # fmt: skip  # noqa: E701


def failing_on_3(fault):
    class Faulty(Parity):
        def step(self, action):
            result = super().step(action)
            return fault(result) if self.digit == 3 else result

    return Faulty


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (raises, f"step raised JSONDecodeError: .*{line_of(raises, 1)}"),
        (lambda result: (result[0], float("nan"), *result[2:]), "the reward nan .*test_faults.py"),
        (lambda result: (result[0], None, *result[2:]), "the reward None"),
        (lambda result: (*result[:4], {"score": float("inf")}), "the score inf"),
        (lambda result: (*result[:4], {"success": float("nan")}), "the success nan"),
        (lambda result: (*result[:4], {"admissible_actions": 5}), "no list"),
        (lambda result: sys.exit(2), "raised SystemExit"),
        (lambda result: (None, *result[1:]), "not text"),
        (lambda result: ("x" * 10_000_001, *result[1:]), "over 10,000,000 characters"),
        (lambda result: result[:4], "in place of Gymnasium's 5 values"),
    ],
)
def test_a_fault_costs_its_task_and_is_named(tmp_path, capsys, fault, message):
    whole = evaluate(tmp_path, failing_on_3(fault))
    assert (whole["tasks"], whole["errors"], whole["success"]) == (9, 1, 1)
    assert whole["range"] == [0.9, 1] and "from 90.0% to 100.0%" in capsys.readouterr().out
    assert re.match(f"seed-1000003: .*{message}", whole["first_error"])
    for command in (["report"], ["compare", "--out", tmp_path / "compare.html"]):
        assert "from 90.0% to 100.0%" in roleagent(*command, tmp_path)
    assert "from 90.0% to 100.0%" in (tmp_path / "report.html").read_text()


def test_an_env_that_has_crashed_is_replaced(tmp_path):
    class Browser(Parity):
        alive = True

        def step(self, action):
            self.alive = self.alive and self.digit != 3
            assert self.alive
            return super().step(action)

        def expert(self, seed):
            return lambda text, info: Response(command=perfect(text, info)) if self.digit else 1 / 0

        def close(self):
            assert self.alive

    with pytest.warns(UserWarning, match="Closing an env raised"):
        whole = evaluate(tmp_path, Browser, "expert", concurrency=1)
    assert (whole["tasks"], whole["errors"]) == (8, 2) and "expert raised" in whole["first_error"]


@pytest.mark.parametrize("words", ["Bad request", "The maximum context length is 2 tokens."])
def test_a_judge_that_never_answers_gives_no_score(server, tmp_path, words):
    judged = ["eval", "random", "id=Parity-v0", "--concurrency", 1, "--judge-url", server.url]
    server.answer = lambda asked: (400, words, {}) if asked["model"] == "wrong" else "critical"
    assert words in roleagent(*judged, "--judge", "wrong", "--out", tmp_path, code=1)
    assert len(server.requests) == 16 and not (tmp_path / "summary.json").exists()
    roleagent(*judged, "--judge", "right", "--out", tmp_path, "--resume")


def test_a_step_that_hangs_is_left_behind_with_its_env(tmp_path):
    release, closed = threading.Event(), threading.Semaphore(0)

    class Waits(failing_on_3(lambda result: release.wait())):
        def close(self):
            if getattr(self, "digit", 0) == 3:
                closed.release()

    whole = evaluate(tmp_path / "waits", {"function": Waits, "step_timeout": 2})
    assert (whole["tasks"], whole["errors"]) == (9, 1) and "env.step_timeout" in whole[
        "first_error"
    ]
    release.set()
    assert closed.acquire(timeout=60)


def test_a_busy_loop_is_ended_and_its_line_is_named(tmp_path):
    before = set(threading.enumerate())
    whole = evaluate(tmp_path, failing_on_3(spins), timeout=2)
    assert whole["errors"] == 1 and line_of(spins, 1) in whole["first_error"]
    for thread in set(threading.enumerate()) - before:
        thread.join(60)
        assert not thread.is_alive()


def test_many_faults_in_a_row_stop_it_but_not_when_they_are_played_again(tmp_path):
    class Broken(Parity):
        def reset(self, *, seed=None, options=None):
            raise KeyError("price")

    with pytest.raises(OSError, match=r"16 tasks running met an error: .*reset raised KeyError"):
        evaluate(tmp_path / "all", Broken, tasks=40)
    some = failing_on_3(raises)
    for resume in (False, True):
        assert evaluate(tmp_path / "some", some, tasks=200, resume=resume)["errors"] == 20


def paying(*rewards, **info):
    class Pays(Parity):
        def step(self, action):
            self.steps += 1
            return "digit 0", rewards[self.steps - 1], self.steps == len(rewards), False, info

    return Pays


@pytest.mark.filterwarnings("ignore:.*only a reward of 1")
@pytest.mark.parametrize(
    ("rewards", "full", "won"),
    [
        ([0, 1], None, True),
        ([-0.1, -0.1, 1], None, True),
        ([0.1] * 10, None, True),
        ([0, 0.2], None, False),
        ([0.5] * 5, None, False),
        ([1, 0], None, False),
        ([0, 20], 100, False),
        ([50, 50], 100, True),
    ],
)
def test_without_success_only_the_full_reward_wins(tmp_path, capsys, rewards, full, won):
    env = {"function": paying(*rewards)} | ({"full_reward": full} if full else {})
    assert evaluate(tmp_path, env, tasks=1)["success"] == won
    assert f"a reward of {full or 1} was taken for a win" in capsys.readouterr().out


def test_an_env_may_state_success_or_its_threshold_as_others_do(tmp_path):
    assert evaluate(tmp_path / "a", paying(0, is_success=True), tasks=1)["success"] == 1
    gymnasium.register("Pays-v0", paying(5), reward_threshold=10, disable_env_checker=True)
    assert evaluate(tmp_path / "b", "Pays-v0", tasks=1)["success"] == 0
    env = ra.wrappers.RecordEpisodes(paying(0.2)())
    env.reset(seed=0)
    with pytest.warns(UserWarning, match="set the env's full_reward"):
        assert not env.step("")[4]["recorded_episode"].success


def test_a_judge_that_is_refused_stops_at_once_and_one_that_is_mute_is_shown(server, tmp_path):
    judged = ["eval", "random", "id=Parity-v0", "--tasks", 4, "--concurrency", 1]
    judged += ["--judge", "j", "--judge-url", server.url]
    server.answer = lambda asked: (401, "Wrong key.", {})
    assert "401" in roleagent(*judged, "--out", tmp_path, code=1) and len(server.requests) == 1
    server.answer = lambda asked: "critical" if len(server.requests) % 4 else "No idea."
    assert "a verdict on 75.0% of the turns" in roleagent(
        "eval", "--out", tmp_path, "--resume", "--trust"
    )
    assert "a verdict on only 75.0%" in roleagent("compare", tmp_path, "--out", tmp_path / "a.html")


def test_an_evaluation_with_nothing_scored_resumes_with_any_change(tmp_path):
    with pytest.raises(ValueError, match="must return text"):
        evaluate(tmp_path, Parity, prompt=lambda situation: None)
    assert evaluate(tmp_path, Parity, resume=True)["success"] == 1


def test_an_evaluation_resumes_after_a_full_disk(tmp_path, monkeypatch):
    real_open, writes = Path.open, iter(range(100))

    def filling(path, mode="r", *arguments, **keywords):
        if path.name == "results.jsonl" and mode == "a" and next(writes) == 3:
            with real_open(path, "a") as file:
                file.write('{"version": 1, "cond')
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real_open(path, mode, *arguments, **keywords)

    monkeypatch.setattr(Path, "open", filling)
    with pytest.raises(OSError, match=r"The disk is full.*--resume"):
        evaluate(tmp_path, Parity, concurrency=4)
    assert evaluate(tmp_path, Parity, resume=True)["tasks"] == 10
    assert len(list(read_episodes(tmp_path / "episodes/judge-off.jsonl"))) == 10
