import json
import sys

import pytest

pytest.importorskip("torch")

from agentgym_roleagent.trainers.trackers import open_trackers

pytestmark = pytest.mark.extras

CONFIG = {"seed": 3, "rollout.tasks": 16}


def row(iteration, success):
    unplottable = {"kl": None, "entropy": float("nan"), "task_set": "rooms", "none": {}}
    return {"iteration": iteration, "success": success, "types": {"loop": 2}, **unplottable}


def run_and_resume(name, folder):
    """The first attempt gets to iteration 3, and the second goes on from a checkpoint at 2."""
    for start, iterations, success in ((0, (1, 2, 3), 0.25), (2, (2, 3, 4), 0.5)):
        with open_trackers([name], folder, CONFIG, start) as trackers:
            for iteration in iterations:
                trackers.log(row(iteration, success))


def test_tensorboard_shows_each_iteration_once(tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run_and_resume("tensorboard", tmp_path)
    events = reader.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert sorted(events.Tags()["scalars"]) == ["success", "types/loop"]
    points = [(each.step, each.value) for each in events.Scalars("success")]
    assert points == [(1, 0.25), (2, 0.5), (3, 0.5), (4, 0.5)]
    assert (
        b"rollout.tasks = 16" in events.Tensors("config/text_summary")[0].tensor_proto.string_val[0]
    )


@pytest.fixture
def offline_wandb(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    wandb = pytest.importorskip("wandb")
    yield
    wandb.teardown()


def wandb_records(path):
    """A 7-byte header, and then records that each follow a checksum, a length and a type."""
    from wandb.proto.wandb_internal_pb2 import Record

    rest = path.read_bytes()[7:]
    while rest:
        end = 7 + int.from_bytes(rest[4:6], "little")
        yield Record.FromString(rest[7:end])
        rest = rest[end:]


def values(items):
    return {each.key or "/".join(each.nested_key): json.loads(each.value_json) for each in items}


def test_wandb_gets_one_run_with_the_config_and_every_row(tmp_path, offline_wandb):
    run_and_resume("wandb", tmp_path)
    files = sorted(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    records = [record for file in files for record in wandb_records(file)]
    first, second = (each.run for each in records if each.HasField("run"))
    assert first.run_id == second.run_id and values(first.config.update).items() >= CONFIG.items()
    rows = [values(each.history.item) for each in records if each.HasField("history")]
    assert [each["iteration"] for each in rows] == [1, 2, 3, 2, 3, 4]
    logged = {key: value for key, value in rows[-1].items() if not key.startswith("_")}
    assert logged == {"iteration": 4, "success": 0.5, "types/loop": 2}


def test_no_tracker_writes_nothing(tmp_path):
    with open_trackers([], tmp_path, CONFIG, 0) as trackers:
        trackers.log(row(1, 0.5))
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [("wand", ValueError, "Did you mean 'wandb'"), ("wandb", ImportError, "the 'wandb' extra")],
)
def test_a_tracker_that_is_not_there_is_named(tmp_path, monkeypatch, name, error, message):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(error, match=message), open_trackers([name], tmp_path, CONFIG, 0):
        pass


def test_a_tracker_that_fails_does_not_stop_the_run(tmp_path, monkeypatch):
    pytest.importorskip("tensorboard")
    with open_trackers(["tensorboard"], tmp_path, CONFIG, 0) as trackers:
        monkeypatch.setattr("torch.utils.tensorboard.SummaryWriter.add_scalar", lambda *_: 1 / 0)
        with pytest.warns(UserWarning, match="Cannot log to tensorboard: division by zero"):
            trackers.log(row(1, 0.5))


def test_wandbs_refusal_says_what_to_do(tmp_path, monkeypatch, offline_wandb):
    import wandb

    def refuse(**_):
        raise wandb.errors.UsageError("No API key.")

    monkeypatch.setattr(wandb, "init", refuse)
    opening = open_trackers(["wandb"], tmp_path, CONFIG, 0)
    with pytest.raises(ValueError, match=r"No API key\. Run `wandb login`"), opening:
        pass


def test_both_get_sample_episodes_as_plain_text(tmp_path, offline_wandb):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    with open_trackers(["tensorboard", "wandb"], tmp_path, CONFIG, 0) as trackers:
        trackers.log_episodes(1, ["won\n![a](http://127.0.0.1/a.png)"])
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    [event] = events.Tensors("sample_episodes/text_summary")
    assert event.tensor_proto.string_val == [b"    won\n    ![a](http://127.0.0.1/a.png)"]
    [table] = tmp_path.rglob("sample_episodes*.table.json")
    assert "a.png" in table.read_text()
