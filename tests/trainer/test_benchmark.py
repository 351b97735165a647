"""The iteration benchmark's workload is what it says. Its times are not tested."""

import argparse

import iteration
import iteration_workload
import pytest


@pytest.mark.filterwarnings("ignore:Most of the analyst", "ignore:.*gradient_checkpointing")
def test_the_benchmark_on_a_toy_model(tmp_path, monkeypatch):
    monkeypatch.setattr(iteration, "in_new_process", lambda function, *given: function(*given))
    monkeypatch.setattr(iteration, "matmul_gflops", lambda device: 1.0)
    sizes = {"tasks": 4, "group_size": 4, "steps": 6, "reply": 3, "minibatch": 48}
    args = argparse.Namespace(settings=[], device="cpu", size="tiny", **sizes)
    config = iteration.configure(args, str(tmp_path))
    iteration_workload.write_random_model("toy", config, tmp_path)
    results = iteration.run(config, ("plain", "trl"))
    workload = results["workload"]
    assert workload["wins_by_group"] == [3, 3, 2, 0] and workload["mean_reply_tokens"] == 3
    assert workload["distinct_episodes"] >= 14 and results["ours"]["logprob_gap"] < 1e-4
    assert {"speedup_vs_plain", "speedup_vs_trl"} <= {*results}
