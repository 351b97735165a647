"""`roleagent train log_to=...` sends the run's settings and metrics to the tracker."""

import pytest
from training import RECYCLING, train

pytestmark = pytest.mark.extras


def test_tensorboard_gets_the_settings_and_every_iteration(tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    settings = [RECYCLING, "iterations=2", "rollout.tasks=2", "eval.tasks=4"]
    summary, rows = train(tmp_path, *settings, 'log_to=["tensorboard"]')

    events = reader.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for name in ("success", "entropy", "grad_norm"):
        logged = {each.step: each.value for each in events.Scalars(name)}
        assert logged == pytest.approx({1: rows[0][name], 2: rows[1][name]}), name
    held_out = {each.step: each.value for each in events.Scalars("eval_success")}
    assert held_out == pytest.approx({0: summary["success_before"], 2: summary["success_after"]})
    [config] = events.Tensors("config/text_summary")
    assert b"rollout.tasks = 2" in config.tensor_proto.string_val[0]
    [sample] = events.Tensors("sample_episodes/text_summary")
    assert b"An episode, " in sample.tensor_proto.string_val[0]
