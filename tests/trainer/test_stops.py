"""What stops a run, what does not, and how it goes on."""

import errno
import json
import os
import warnings

import pytest
import safetensors.torch
from helpers import roleagent
from outside import Parity
from training import RECYCLING, invoke, train, weights

import agentgym_roleagent as ra

SHORT = [RECYCLING, "iterations=3", "save_every=1", "rollout.tasks=2", "eval.tasks=2"]
FULL = os.strerror(errno.ENOSPC)


class FailsOn3(Parity):
    def step(self, action):
        return {}["price"] if self.digit == 3 else super().step(action)


def test_a_task_that_raises_is_left_out_and_the_range_is_given(tmp_path, capsys):
    settings = {"iterations": 1, "warm_start.steps": 0, "rollout.tasks": 30, "eval.tasks": 10}
    with pytest.warns(UserWarning, match=r"seed-\d*3: .*KeyError: 'price' .*test_stops.py"):
        summary = ra.train(RECYCLING, tmp_path, settings=settings, env=FailsOn3)
    row = json.loads((tmp_path / "metrics.jsonl").read_text())
    assert 0 < row["episode_errors"] == 240 - row["episodes"] and row["updates"]
    wins = round(9 * summary["success_after"])
    assert summary["success_after_range"] == [wins / 10, (wins + 1) / 10]
    assert "leaves out 1 tasks" in capsys.readouterr().out
    assert "1 held-out tasks met an error" in roleagent(
        "compare", tmp_path, "--plot", tmp_path / "a.png"
    )


@pytest.mark.filterwarnings("ignore:.*met an error", "ignore:A scripted episode")
def test_an_iteration_of_one_bad_task_is_skipped_until_there_are_three(tmp_path):
    class Drawn:
        def __init__(self, tasks):
            self.tasks = tasks

        def draw(self, iteration, count):
            return [self.tasks[0 if iteration == 2 else 3]]

    settings, rows = {"warm_start.steps": 0, "rollout.tasks": 1, "eval.tasks": 2}, []
    own = {"env": FailsOn3, "schedule": Drawn, "on_iteration": rows.append}
    with pytest.raises(OSError, match=r"Every episode met an error.*KeyError"):
        ra.train(RECYCLING, tmp_path, settings=settings, **own)
    assert [row["episodes"] for row in rows] == [0, 8, 0, 0]
    roleagent("report", tmp_path)


@pytest.mark.filterwarnings("ignore:.*proposal stands", "ignore:.*met an error")
@pytest.mark.parametrize("status", [400, 401])
def test_a_judge_that_refuses_every_request_leaves_no_score(tmp_path, server, status):
    server.answer = lambda asked: (status, "No.", {})
    judge = ["editact.enabled=true", "editact.judge=m", f"editact.base_url={server.url}"]
    result = invoke(tmp_path, *SHORT, *judge)
    assert result.exit_code == 1 and f"answered {status}" in result.output
    assert len(server.requests) <= 2 and not (tmp_path / "summary.json").exists()


@pytest.mark.filterwarnings("ignore:Skipped an update")
@pytest.mark.parametrize("key", ["update.learning_rate", "warm_start.learning_rate"])
def test_resuming_accepts_the_change_that_an_error_advised_and_no_other(tmp_path, key):
    assert key in invoke(tmp_path / "run", *SHORT, "save_every=9", f"{key}=1e38").output
    assert "seed was 0" in invoke(tmp_path / "run", "--resume", f"{key}=1e-3", "seed=1").output
    train(tmp_path / "run", "--resume", f"{key}=1e-3")
    train(tmp_path / "sound", *SHORT, f"{key}=1e-3")
    assert weights(tmp_path / "run") == weights(tmp_path / "sound")
    assert "Cannot resume" in invoke(tmp_path / "run", "--resume", f"{key}=1e-4").output


@pytest.mark.parametrize(
    ("owner", "name", "error", "calls"),
    [
        (os, "fsync", OSError(errno.ENOSPC, FULL), 0),
        (os, "fsync", OSError(errno.ENOSPC, FULL), 30),
        (os, "fsync", OSError(errno.ENOSPC, FULL), 55),
        (safetensors.torch, "save_file", safetensors.SafetensorError(f"{FULL} (os error 28)"), 2),
    ],
)
def test_a_run_resumes_after_a_full_disk(tmp_path, monkeypatch, owner, name, error, calls):
    original, allowed = getattr(owner, name), iter(range(calls))

    def filling(*arguments):
        if next(allowed, None) is None:
            raise error
        return original(*arguments)

    with monkeypatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setattr(owner, name, filling)
        output = roleagent("train", *SHORT, "--out", tmp_path / "run", code=1)
    assert "Error: The disk is full" in output
    _, rows = train(tmp_path / "run", *SHORT, "--resume")
    train(tmp_path / "unbroken", *SHORT)
    assert weights(tmp_path / "run") == weights(tmp_path / "unbroken") and len(rows) == 3
