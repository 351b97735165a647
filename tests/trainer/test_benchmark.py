"""The benchmarks run, and their workloads are what they say. Their times are not tested."""

import argparse
import json

import psutil
import pytest

from benchmarks.gpu import gpu_check, gpu_check_parts
from benchmarks.speed import iteration, iteration_workload

pytestmark = [
    pytest.mark.extras,
    pytest.mark.filterwarnings("ignore:Most of the analyst", "ignore:.*gradient_checkp"),
]


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr(iteration, "in_new_process", lambda function, *given: function(*given))
    monkeypatch.setattr(iteration, "matmul_gflops", lambda device: 1.0)


def test_the_benchmark_on_a_toy_model(tmp_path, in_this_process):
    sizes = {"tasks": 4, "group_size": 4, "steps": 6, "reply": 3, "minibatch": 48}
    args = argparse.Namespace(settings=[], device="cpu", size="tiny", **sizes)
    config = iteration.configure(args, str(tmp_path))
    iteration_workload.write_random_model("toy", config, tmp_path)
    results = iteration.run(config, ("plain", "trl"))
    workload = results["workload"]
    assert workload["wins_by_group"] == [3, 3, 2, 0] and workload["mean_reply_tokens"] == 3
    assert workload["distinct_episodes"] >= 14 and results["ours"]["logprob_gap"] < 1e-4
    assert results["trl"]["reply_tokens"] == results["ours_single_turn"]["reply_tokens"] == 24


def test_the_workloads_of_conversations(tmp_path, in_this_process):
    sizes = {"tasks": 2, "group_size": 3, "steps": 6, "reply": 3, "minibatch": 48, "long_steps": 7}
    args = argparse.Namespace(settings=[], device="cpu", size="tiny", no_baselines=False, **sizes)
    iteration_workload.write_random_model("toy", iteration.configure(args, "toy"), tmp_path)
    results = iteration.full_history(args, str(tmp_path))
    once, twice = results["full_history"], results["twice_the_steps"]
    assert once["ours"]["logprob_gap"] < 1e-4
    assert twice["workload"]["rows"] >= 2 * once["workload"]["rows"]
    assert twice["ours"]["computed_tokens"] <= twice["workload"]["final_tokens"]
    branched = iteration.overheads(args, str(tmp_path))["conversations"]
    assert branched["ours"]["computed_tokens"] > branched["workload"]["final_tokens"]
    assert branched["overhead"]["wia_loss"] > 0 and "wia" not in branched["ours"]["seconds"]


def test_the_gpu_check_at_a_tiny_size(tmp_path, monkeypatch, in_this_process):
    monkeypatch.setattr(gpu_check, "SECONDS_FOR_A_PART", 1800)
    # A process takes longer to import torch than to run its part, so only the first has one.
    monkeypatch.setattr(gpu_check, "STAGES", (("model",),))
    assert gpu_check.main(["--size", "tiny", "--out", str(tmp_path / "out")]) == 0
    check = gpu_check_parts.Check(True, tmp_path, [])
    results = {name: part(check) for name, part in gpu_check_parts.PARTS.items()}
    assert all(each["passed"] for each in results.values())
    assert 0 < results["logprobs"]["sampler_to_float32"]["mean"] < 0.01
    timed = results["sliding_beside_plain"]
    whole = results["conversations"]
    assert whole["ours"]["computed_tokens"] <= whole["workload"]["final_tokens"]
    assert timed["workload"]["mean_reply_tokens"] == pytest.approx(4, abs=1)


def test_a_part_that_fails_or_hangs_does_not_stop_the_rest(tmp_path, monkeypatch):
    (tmp_path / "gpu_check_parts.py").write_text(
        "import sys, time\n"
        "name, _, scratch = sys.argv[1:]\n"
        "assert name != 'demo', 'a fault'\n"
        "time.sleep(600 * (name == 'tests'))\n"
        "open(f'{scratch}/{name}.json', 'w').write('{\"passed\": true}')\n"
    )

    class Patient(psutil.Popen):
        """Only the part that hangs is held to the short limit."""

        def wait(self, timeout):
            return super().wait(timeout if "tests" in self.args else 120)

    monkeypatch.setattr(psutil, "Popen", Patient)
    monkeypatch.setattr(gpu_check, "HERE", tmp_path)
    monkeypatch.setattr(gpu_check, "SECONDS_FOR_A_PART", 0.5)
    assert gpu_check.main(["--out", str(tmp_path / "out")]) == 1
    results = read_parts(tmp_path / "out")
    assert "a fault" in results["demo"]["error"] and "stopped after" in results["tests"]["error"]
    assert results["logprobs"]["passed"] and results["sliding"]["passed"]


def read_parts(path):
    return {row["part"]: row for row in map(json.loads, path.read_text().splitlines())}
