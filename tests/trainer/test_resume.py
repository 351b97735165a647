"""A run that was stopped and resumed is the run that was never stopped."""

import json
import os
import shutil
import signal
import subprocess
import sys

import filelock
import pytest
from helpers import ROOT
from training import QUICK, RECYCLING, invoke, train, weights

from agentgym_roleagent.trainers.learning.learner import Learner
from agentgym_roleagent.trainers.playing import Players

EVERYTHING = [
    RECYCLING,
    "algorithm=all",
    "aiw.analyst=rules",
    "iterations=10",
    "save_every=3",
    "eval.every=5",
    "warm_start.steps=12",
    "rollout.tasks=3",
    "rollout.group_size=4",
    "rollout.temperature=1.5",
    "wia.max_new_tokens=12",
    "update.minibatch_size=32",
    "update.microbatch_size=32",
]
pytestmark = pytest.mark.filterwarnings("ignore:WIA has little", "ignore:Most of the analyst")


def untimed(record):
    return {
        key: value
        for key, value in record.items()
        if not key.startswith(("seconds", "forecast_time"))
    }


def contents(out):
    """Every file's bytes, with the timings taken out."""
    files = {}
    for path in sorted(
        path
        for path in out.rglob("*")
        if path.is_file() and path.name not in (".lock", "report.html", "clock.jsonl")
    ):
        content = path.read_bytes()
        if path.name == "metrics.jsonl":
            content = [untimed(json.loads(line)) for line in content.splitlines()]
        elif path.name in ("summary.json", "progress.json"):
            content = untimed(json.loads(content))
            content["metrics"] = untimed(content.get("metrics", {}))
        elif path.name.startswith("tokenizer_config"):
            continue  # It notes how the tokenizer was loaded.
        files[str(path.relative_to(out))] = content
    return files


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "envs")
        _, rows = train(out, *EVERYTHING)
    for key in ("kl", "aiw_steered", "forecast_samples", "prediction_tokens"):
        assert any(row[key] for row in rows[:5]) and any(row[key] for row in rows[5:])
    return out


def test_ten_iterations_equal_five_and_five(tmp_path, unbroken):
    train(tmp_path, *EVERYTHING, "iterations=5")
    assert weights(tmp_path) != weights(unbroken)
    train(tmp_path, "iterations=10", "--resume")
    assert contents(tmp_path) == contents(unbroken)
    train(tmp_path, *EVERYTHING, "--resume")
    assert contents(tmp_path) == contents(unbroken)
    assert {path.suffix for path in (tmp_path / "checkpoints").rglob("*.*")} == {
        ".json",
        ".safetensors",
        ".jinja",
    }


def test_shuffled_tasks_and_a_model_analyst_resume_too(tmp_path):
    for name, method in (("plain", []), ("analyst", ["aiw.enabled=true", "aiw.analyst=policy"])):
        common = [*QUICK, *method, "env.games=5", "eval.every=1", "aiw.max_new_tokens=2"]
        train(tmp_path / name / "whole", *common, "iterations=3")
        train(tmp_path / name / "parts", *common, "iterations=0")
        for iterations in (2, 3):
            train(tmp_path / name / "parts", f"iterations={iterations}", "--resume")
        assert contents(tmp_path / name / "parts") == contents(tmp_path / name / "whole")


KILLED_IN_A_SAVE = """
import os, signal
from agentgym_roleagent.cli import app
import safetensors.torch

save = safetensors.torch.save_file
def save_half_and_die(tensors, path, **options):
    save(tensors, path, **options)
    if str(path).endswith("00006.partial/optimizer.safetensors"):
        os.truncate(path, 1000)
        os.kill(os.getpid(), signal.SIGKILL)
safetensors.torch.save_file = save_half_and_die
app()
"""


def test_after_kill_9_during_a_save(tmp_path, unbroken):
    command = [sys.executable, "-c", KILLED_IN_A_SAVE, "train", *EVERYTHING, "--out", tmp_path]
    killed = subprocess.run(command, env={**os.environ, "PYTHONPATH": str(ROOT / "envs")})
    assert killed.returncode == -signal.SIGKILL
    assert (tmp_path / "checkpoints/00006.partial/optimizer.safetensors").exists()
    with (tmp_path / "metrics.jsonl").open("a") as log:
        log.write('{"version": 1, "iter')
    assert "after iteration 3" in invoke(tmp_path, "--resume").output
    assert contents(tmp_path) == contents(unbroken)


@pytest.mark.parametrize(
    ("owner", "method", "call", "signals", "checkpoint"),
    [
        pytest.param(Learner, "update", 2, [signal.SIGINT], None, id="warm start"),
        pytest.param(Players, "play", 2, [signal.SIGINT], 1, id="rollout"),
        pytest.param(Players, "evaluate", 2, [signal.SIGTERM], 5, id="evaluation"),
        pytest.param(Learner, "update", 20, [signal.SIGINT], 4, id="update"),
        pytest.param(Learner, "update", 22, [signal.SIGINT] * 2, 3, id="update, twice"),
    ],
)
def test_ctrl_c(tmp_path, unbroken, monkeypatch, owner, method, call, signals, checkpoint):
    original, calls = getattr(owner, method), iter(range(1, 100))

    def interrupted(*arguments):
        for number in signals if next(calls) == call else ():
            signal.raise_signal(number)
        return original(*arguments)

    monkeypatch.setattr(owner, method, interrupted)
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        result = invoke(tmp_path, *EVERYTHING)
    finally:
        signal.signal(signal.SIGINT, usual)
    assert result.exit_code == 130 and "--resume" in result.output
    saved = [int(path.name) for path in tmp_path.glob("checkpoints/0*")]
    assert saved == ([] if checkpoint is None else [checkpoint])
    train(tmp_path, "--resume")
    assert contents(tmp_path) == contents(unbroken)


@pytest.fixture
def finished(tmp_path, unbroken):
    return shutil.copytree(unbroken, tmp_path / "run")


def refusal(out, *arguments):
    before = contents(out)
    result = invoke(out, *arguments)
    assert result.exit_code == 1 and contents(out) == before
    return result.output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            "--resume seed=1 cope.window=2",
            "seed was 0, and is now 1; cope.window was 3, and is now 2",
        ),
        ("--resume eval.env.split=train", "eval.env.split was 'test', and is now 'train'"),
        ("--resume iterations=9", "iterations is 9, but the run has done 10"),
        ("--resume grpo", "algorithm was 'all', and is now 'grpo'"),
        (RECYCLING, "not an empty folder. Choose another with --out, or pass --resume"),
    ],
)
def test_conflicts_are_named(finished, arguments, message):
    assert message in refusal(finished, *arguments.split())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tasks: tasks[1:], "were 48 of recycling/train, and are now 47 of recycling/train"),
        (lambda tasks: tasks[::-1], "training tasks of recycling/train have other ids"),
    ],
)
def test_another_task_set_under_the_same_settings(finished, monkeypatch, change, message):
    from recycling import Recycling

    original = Recycling.__init__

    def changed(self, split="train"):
        original(self, split)
        self.tasks = change(self.tasks)

    monkeypatch.setattr(Recycling, "__init__", changed)
    assert message in refusal(finished, "--resume")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("progress.json", "progress.json is not"),
        ("curriculum.json", "curriculum.json is not"),
        ("optimizer.safetensors", "Cannot read"),
        ("model/model.safetensors", "Cannot read"),
    ],
)
def test_a_damaged_checkpoint_is_named(finished, name, message):
    os.truncate(finished / "checkpoints/00010" / name, 50)
    before = (finished / "metrics.jsonl").read_text()
    assert message in invoke(finished, "--resume").output
    assert (finished / "metrics.jsonl").read_text() == before


def test_a_run_that_has_lost_its_first_evaluation_is_left_alone(finished):
    shutil.rmtree(finished / "episodes")
    assert "has lost episodes/eval-00000" in refusal(finished, "--resume", "iterations=11")


def test_settings_for_memory_may_change(finished):
    _, rows = train(finished, "--resume", "iterations=11", "update.microbatch_size=4")
    assert [row["iteration"] for row in rows] == list(range(1, 12))


def test_a_run_in_use_or_missing(finished, tmp_path):
    with filelock.FileLock(finished / ".lock"):
        assert "Another process is writing" in refusal(finished, "--resume")
    assert "no run to resume" in invoke(tmp_path / "typo", "--resume").output
    assert not (tmp_path / "typo").exists()


def test_a_run_without_checkpoints_is_left_alone(tmp_path):
    old = shutil.copytree(ROOT / "tests/formats/run-v1", tmp_path / "old")
    assert "start a new run with model.name=" in refusal(old, "--resume")
