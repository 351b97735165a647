"""Two real processes under torchrun, against one."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import safetensors.torch
import torch
from helpers import ROOT
from training import RECYCLING, episodes, train

pytestmark = pytest.mark.extras

# Adam turns rounding into steps of its full rate where a gradient is nearly 0, so the comparison
# is of its first moments too, which are sums of gradients.
SETTINGS = [
    RECYCLING,
    "algorithm=all",
    "aiw.analyst=rules",
    "warm_start.steps=12",
    "warm_start.horizon=1",
    "rollout.group_size=4",
    "wia.max_new_tokens=24",
    "update.minibatch_size=16",
    "update.microbatch_size=3",
    "update.learning_rate=1e-5",
    "eval.tasks=3",
    "save_every=1",
]
CONVERSATIONS = ["prompt.history=all", "cope.update=joint"]
ROLEAGENT = (Path(sys.executable).with_name("roleagent"),)


def launch(out, *arguments, program=ROLEAGENT):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command += ["--master-addr", "127.0.0.1", "--master-port", str(port), "--no-python"]
    command += [*program, "train", *arguments, "--out", out]
    paths = os.pathsep.join(map(str, (ROOT, ROOT / "envs")))
    environment = {**os.environ, "PYTHONPATH": paths, "GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def on_two_ranks(out, *arguments, program=ROLEAGENT):
    job = launch(out, *arguments, program=program)
    output = job.communicate(timeout=300)[0]
    assert job.returncode == 0, output
    assert output.count("Held-out success went") == 1


def actions(run, name):
    return [[step.action for step in episode.steps] for episode in episodes(run, name)]


def assert_same_run(run, expected, iterations):
    for number in range(1, iterations + 1):
        assert actions(run, f"train-{number:05}") == actions(expected, f"train-{number:05}")
    rows, wanted = (
        [json.loads(line) for line in (each / "metrics.jsonl").read_text().splitlines()]
        for each in (run, expected)
    )
    for key in ("grad_norm", "entropy", "updates", "reply_tokens", "aiw_library"):
        assert [row[key] for row in rows] == pytest.approx([row[key] for row in wanted], rel=1e-3)
    for name in ("model/model", "optimizer"):
        ours, theirs = (
            safetensors.torch.load_file(each / f"checkpoints/{iterations:05}/{name}.safetensors")
            for each in (run, expected)
        )
        torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=1e-3)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """The settings that begin from one warm-started model."""
    out = tmp_path_factory.mktemp("start")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "envs")
        train(out, *SETTINGS, "iterations=0")
    return [
        *SETTINGS,
        f"model.name={out / 'model'}",
        "warm_start.steps=1",
        "warm_start.learning_rate=1e-6",
    ]


# With three tasks the ranks play one and two; with one task, a rank has none.
@pytest.mark.parametrize(
    ("parallel", "tasks", "more"),
    [
        ("ddp", 3, ["rollout.rounds=5"]),
        ("ddp", 1, CONVERSATIONS),
        ("fsdp", 1, [*CONVERSATIONS, "update.optimizer=muon"]),
    ],
)
def test_two_ranks_update_as_one_process_does(tmp_path, start, parallel, tasks, more):
    settings = [*start, *more, "iterations=2", f"rollout.tasks={tasks}", f"parallel={parallel}"]
    train(tmp_path / "one", *settings)
    on_two_ranks(tmp_path / "two", *settings)
    assert json.loads((tmp_path / "two/summary.json").read_text())["ranks"] == 2
    assert_same_run(tmp_path / "two", tmp_path / "one", 2)
    assert (len(episodes(tmp_path / "two")) > 4 * tasks) == ("rollout.rounds=5" in more)


def test_two_ranks_add_the_tries_that_one_process_would(tmp_path, start):
    settings = [*start, "iterations=1", "rollout.tasks=1", "eval.temperature=1"]
    train(tmp_path / "one", *settings)
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    train(tmp_path / "one", "--resume", "eval.final_repeats=3")
    on_two_ranks(tmp_path / "two", "--resume", "--allow-import", "eval.final_repeats=3")
    one, two = (actions(tmp_path / each, "eval-00001") for each in ("one", "two"))
    assert one == two and len(two) == 9


@pytest.mark.parametrize(("parallel", "share"), [("fsdp", 0.5), ("ddp", 1.0)])
def test_fsdp_halves_what_each_of_two_ranks_stores_and_ddp_does_not(tmp_path, parallel, share):
    settings = [RECYCLING, "iterations=1", "warm_start.steps=0", "eval.tasks=2"]
    settings += ["rollout.tasks=2", "rollout.group_size=2", f"parallel={parallel}"]
    program = (sys.executable, Path(__file__).with_name("weighing_rank.py"), tmp_path)
    on_two_ranks(tmp_path / "run", *settings, program=program)
    for rank in (0, 1):
        stored = json.loads((tmp_path / f"{rank}.json").read_text())
        for part in ("weights", "gradients", "first_moments", "second_moments"):
            assert stored[part] / stored["whole_model"] == pytest.approx(share, abs=0.02), part


def test_sigterm_to_one_sharded_rank_saves_the_last_iteration(tmp_path, start):
    settings = [*start, "rollout.tasks=3", "parallel=fsdp", "save_every=1000"]
    job = launch(run := tmp_path / "run", *settings, "iterations=1000")
    try:
        while not (run / "episodes/train-00002.jsonl").exists():
            assert job.poll() is None, job.communicate()[0]
            time.sleep(0.02)
        ranks = psutil.Process(job.pid).children()
        next(each for each in ranks if each.environ()["RANK"] == "1").terminate()
        output = job.communicate(timeout=300)[0]
    finally:
        job.terminate()
    [done] = [int(each.name) for each in run.glob("checkpoints/0????")]
    assert done == len((run / "metrics.jsonl").read_text().splitlines()) >= 2, output
    train(run, "--resume", f"iterations={done + 1}")
    train(tmp_path / "unbroken", *settings, f"iterations={done + 1}")
    assert_same_run(run, tmp_path / "unbroken", done + 1)


def test_a_dead_rank_ends_the_job_and_it_resumes_at_another_size(tmp_path, start):
    settings = [*start, "rollout.tasks=3", "parallel=fsdp", "model.gradient_checkpointing=true"]
    run = tmp_path / "run"
    train(run, *settings, "iterations=1")
    job = launch(run, "--resume", "--allow-import", "iterations=1000")
    try:
        deadline = time.monotonic() + 200
        while max(int(each.name[:5]) for each in run.glob("checkpoints/0????")) < 2:
            assert job.poll() is None and time.monotonic() < deadline, job.communicate()[0]
            time.sleep(0.02)
        ranks = psutil.Process(job.pid).children()
        next(each for each in ranks if each.environ()["RANK"] == "1").send_signal(signal.SIGKILL)
        job.communicate(timeout=100)
    finally:
        job.terminate()
    assert job.returncode != 0 and not any(each.is_running() for each in ranks)

    last = 1 + max(int(each.name) for each in run.glob("checkpoints/0????"))
    train(run, "--resume", f"iterations={last}")
    train(tmp_path / "unbroken", *settings, f"iterations={last}")
    assert_same_run(run, tmp_path / "unbroken", last)


def test_two_ranks_learn_from_hindsight_as_one_process_does(tmp_path):
    settings = ["rooms-zero", "iterations=2", "rollout.tasks=4", "rollout.record_every=1"]
    settings += ["env.games=60", "eval.tasks=2", "update.learning_rate=1e-5"]
    settings += ["env.max_episode_steps=60"]
    _, expected = train(tmp_path / "one", *settings)
    on_two_ranks(tmp_path / "two", *settings)
    rows = map(json.loads, (tmp_path / "two/metrics.jsonl").read_text().splitlines())
    for ours, theirs in zip(rows, expected, strict=True):
        assert ours["hindsight_samples"] == theirs["hindsight_samples"] > 0
        for key in ("hindsight_loss", "grad_norm"):
            assert ours[key] == pytest.approx(theirs[key], rel=1e-3)
