"""`roleagent sweep` and `sweep`."""

import csv
import math
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import roleagent
from training import QUICK, train, weights

import agentgym_roleagent as ra
from agentgym_roleagent.cli import sweep as command
from agentgym_roleagent.report.intervals import over_seeds_and_tasks, seeds_needed
from agentgym_roleagent.settings.base import read_assignments
from agentgym_roleagent.settings.recipe import load_config
from agentgym_roleagent.sweeps import pool
from agentgym_roleagent.sweeps.grid import Arm, jobs_for
from agentgym_roleagent.trainers.supervised.shared_start import _what_shapes_it

GRID = ["gigpo", *QUICK, "--vary", "algorithm=gigpo,cope", "--seeds", "0,1"]


def rows_in(folder):
    with (folder / "results.csv").open() as file:
        return [*csv.DictReader(file)]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep") / "out"
    return out, roleagent("sweep", *GRID, "--out", out)


@pytest.fixture
def in_this_process(monkeypatch):
    """For tests of what is run, which need not wait for torch to load each time."""

    def run_all(jobs, at_once, starts, display):
        for job in jobs:
            ra.api.run_training(job.config, job.folder, display, False, starts=starts)
        return {}

    monkeypatch.setattr(pool, "run_all", run_all)


def test_each_run_is_the_one_that_train_gives_and_warm_starts_are_shared(swept, tmp_path):
    out, printed = swept
    assert [(row["algorithm"], row["seed"]) for row in rows_in(out)] == [
        (algorithm, seed) for algorithm in ("gigpo", "cope") for seed in "01"
    ]
    imitated = [log.stem for log in out.glob("*.log") if "Warm start" in log.read_text()]
    assert sorted(name[-1] for name in imitated) == ["0", "1"]
    shared = next(row for row in rows_in(out) if row["folder"] not in imitated)
    settings = f"algorithm={shared['algorithm']}", f"seed={shared['seed']}"
    summary, _ = train(tmp_path, "gigpo", *QUICK, *settings)
    assert weights(tmp_path) == weights(out / shared["folder"])
    assert float(shared["success_after"]) == summary["success_after"]
    assert "Δ end" in printed and "difference of 4 points from gigpo" in printed
    assert "cope" in (out / "compare.html").read_text()


def test_the_same_command_does_only_what_is_missing(swept, tmp_path):
    out = shutil.copytree(swept[0], tmp_path / "copy")
    shutil.rmtree(out / "cope-seed1")
    assert "1 of 4 runs to do" in roleagent("sweep", *GRID, "--out", out)
    assert weights(out / "cope-seed1") == weights(swept[0] / "cope-seed1")
    refusal = roleagent("sweep", *GRID, "update.learning_rate=0.5", "--out", out, code=1)
    assert "update.learning_rate" in refusal and "gigpo-seed0" in refusal


def test_an_arm_can_have_seeds_of_its_own(swept, tmp_path):
    out = shutil.copytree(swept[0], tmp_path / "copy")
    arms = ["--arm", "gigpo: algorithm=gigpo", "--arm", "cope: algorithm=cope seeds=1"]
    printed = roleagent("sweep", "gigpo", *QUICK, *arms, "--seeds", "0", "--out", out)
    assert [row["folder"] for row in rows_in(out)] == ["gigpo-seed0", "gigpo-seed1", "cope-seed1"]
    assert "on a row's own seeds" in printed and "differ in their seeds" not in printed
    assert "on a row's own seeds" not in swept[1]


def test_a_failed_run_costs_one_run_and_own_functions_need_no_module(tmp_path):
    def advantage(episodes, built_in, fault=None):
        if fault == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if fault:
            raise RuntimeError("no advantage today")
        return built_in(episodes)

    key = "advantage.function.fault"
    arms = {"=sound": {}, "raises": {key: "raise"}, "crashes": {key: "crash"}}
    options = {"settings": read_assignments(QUICK), "seeds": [0], "quiet": True}
    with pytest.warns(UserWarning, match="2 of 3 runs failed"):
        rows = ra.sweep("gigpo", tmp_path, arms=arms, advantage=advantage, **options)
    sound, raises, crashes = rows
    assert sound["error"] is None and sound["iterations"] == 1
    assert "no advantage today" in raises["error"] and raises["success_after"] is None
    assert "signal 9" in crashes["error"] and (tmp_path / "compare.html").exists()
    assert rows_in(tmp_path)[0]["arm"] == "'=sound"


def test_runs_save_and_stop_when_the_sweep_is_killed(tmp_path):
    program = [sys.executable, "-c", "from agentgym_roleagent.cli import app; app()", "sweep"]
    arguments = ["gigpo", *QUICK, "iterations=9999", "save_every=9999", "--seeds", "0"]
    log = tmp_path / "recipe-seed0.log"

    def wait_for(text):
        deadline = time.monotonic() + 240
        while not (log.exists() and text in log.read_text()):
            assert time.monotonic() < deadline
            time.sleep(0.1)

    with subprocess.Popen([*program, *arguments, "--out", tmp_path]) as process:
        try:
            wait_for("2/9999")
        finally:
            process.kill()
    wait_for("Stopped.")
    assert int(max((tmp_path / "recipe-seed0").glob("checkpoints/0*")).name) >= 2


def test_each_arm_is_tuned_on_other_tasks_and_seeds(tmp_path, in_this_process):
    tuning = ["--tune", "warm_start.learning_rate=1e-9,3e-3", "--tune-seeds", "7"]
    tuning += ["--tune-on", "eval.env.split=generated/valid", "--arm", "mine: algorithm=grpo"]
    longer = ["warm_start.steps=60", "warm_start.episodes=100", "eval.tasks=40", "iterations=0"]
    roleagent("sweep", *QUICK, *longer, *tuning, "--seeds", "0", "--out", tmp_path)
    worse, better = rows_in(tmp_path / "tuning")
    assert float(worse["success_after"]) < float(better["success_after"])
    assert better["seed"] == "7" and "valid" in better["task_set"]
    [reported] = rows_in(tmp_path)
    assert reported["arm"] == "mine warm_start.learning_rate=0.003" and reported["seed"] == "0"
    assert "test" in reported["task_set"]


def test_a_shared_start_under_lora_changes_no_weight(tmp_path, in_this_process):
    settings = ["gigpo", *QUICK, "model.lora_rank=2"]
    arms = ["--vary", "algorithm=grpo,gigpo", "--seeds", "0"]
    printed = roleagent("sweep", *settings, *arms, "--out", tmp_path / "all")
    train(tmp_path / "one", *settings)
    assert printed.count("Warm start") == 1
    assert weights(tmp_path / "one") == weights(tmp_path / "all/gigpo-seed0")


@pytest.mark.parametrize(
    ("setting", "matters"),
    [
        *((each, False) for each in ("algorithm=role-agent", "update.learning_rate=0.1")),
        *((each, True) for each in ("seed=1", "update.weight_decay=0.5", "env.games=9")),
        *((each, True) for each in ("warm_start.horizon=1", "model.tiny_layers=1")),
        ("algorithm=role-agent wia.mode=inline", True),
    ],
)
def test_what_makes_a_warm_start_another(setting, matters):
    plain, other = (_what_shapes_it(load_config("gigpo", s)) for s in ([], setting.split()))
    assert (plain != other) == matters


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--vary update.learning_rat=1,2", "Did you mean"),
        ("--vary algorithm=grpo,grpo", "twice"),
        ("--vary algorithm=", "no value"),
        ("--vary seed=1,2", "--seeds"),
        ("--seeds one", "0,1,2"),
        ("--arm algorithm=grpo", "NAME: key=value"),
        ("--arm a:seeds=many", "0,1,2"),
        ("--arm a:seeds=", "seeds in a needs a list"),
        ("--arm a:seeds=1,1", "twice"),
        ("--arm a:seeds=1000 --tune iterations=1,2 --tune-on eval.env.split=x", "both tuned on"),
        ("--baseline grpo", "The baseline"),
        ("--tune update.learning_rate=0.1,0.2", "other held-out tasks"),
        ("--tune iterations=1,2 --tune-on eval.env.split=x --tune-seeds 2", "both tuned on"),
        ("--tune-on eval.env.split=x", "needs values"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, arguments, cause):
    assert cause in roleagent("sweep", "gigpo", *arguments.split(), "--out", tmp_path, code=1)
    assert not [*tmp_path.iterdir()]


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    assert "neither empty" in roleagent("sweep", "gigpo", "--out", tmp_path, code=1)


def test_values_and_seeds_as_people_type_them():
    typed = ["a=1e-3, 0.5,", "b=[x,y],[z]", 'c="one, two",True', "a=2"]
    values = {"a": [0.001, 0.5, 2], "b": [["x", "y"], ["z"]], "c": ["one, two", True]}
    assert command._values(typed) == values
    assert command._seeds("0-2, 7;9") == [0, 1, 2, 7, 9]


def test_folders_stay_inside_the_sweep_and_show_no_key(tmp_path):
    values = {"model.name": ["../a/b", "../a:b"], "env.api_key": ["sk-123456789012345"]}
    jobs = jobs_for("gigpo", [], Arm("", {}, {}, [0]).with_each(values), tmp_path)
    assert {job.folder.parent for job in jobs} == {tmp_path}
    assert len({job.folder for job in jobs}) == 2 and "12345" not in jobs[0].folder.name


def test_each_gpu_gets_a_run(monkeypatch, tmp_path):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    jobs = jobs_for("gigpo", [{"model.device": "auto"}], [Arm("", {}, {}, [0])], tmp_path)
    assert [each["CUDA_VISIBLE_DEVICES"] for each in pool._places(jobs, None)] == ["3", "5"]


def test_the_runs_share_the_cores_unless_the_user_limits_them(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert pool._places([], 2)[0]["OMP_NUM_THREADS"] == "1"
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert pool._places([], 2)[0]["OMP_NUM_THREADS"] == "4"


def test_the_seeds_that_are_asked_for_do_find_the_difference():
    rng, gap = np.random.default_rng(0), 0.04

    def differences(seeds):
        return gap + rng.normal(0, 0.04, (seeds, 1)) + rng.normal(0, 0.5, (seeds, 300))

    needed = seeds_needed(differences(400), gap)
    found = [over_seeds_and_tasks(differences(needed)).beyond_noise for _ in range(400)]
    assert 0.72 < np.mean(found) < 0.88
    # Here the tasks' own luck is larger than the difference.
    assert seeds_needed(np.tile([1.0, -1, 0, 0], (3, 1)), gap) == math.inf
