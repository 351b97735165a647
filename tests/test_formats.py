"""Files written by each released format version must keep opening. Never edit the samples."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest
from helpers import ROOT, roleagent

from agentgym_roleagent.editing.judge.examples import read_examples, write_examples
from agentgym_roleagent.episodes import append_episodes, read_episodes
from agentgym_roleagent.report.runs import read_run
from agentgym_roleagent.runs.clock import read_spans
from agentgym_roleagent.runs.run_folder import RunFolder
from agentgym_roleagent.sweeps import sweep

RUN = Path(__file__).parent / "formats/run-v1"


def test_episodes_v1_open_whole(tmp_path):
    stored = RUN / "episodes/train-00001.jsonl"
    episodes = list(read_episodes(stored))
    assert [episode.task_set for episode in episodes] == ["recycling/train"] * 2
    assert episodes[0].steps[0].response.predictions
    append_episodes(tmp_path / "copy.jsonl", episodes)
    copies = (tmp_path / "copy.jsonl").read_text().splitlines()
    as_stored = [json.loads(line) | {"version": 1} for line in copies]
    assert as_stored == list(map(json.loads, stored.read_text().splitlines()))


def test_episodes_v2_open_whole(tmp_path):
    stored = RUN.with_name("episodes-v2.jsonl")
    [episode] = read_episodes(stored)
    _, turn, *results = episode.conversations()[1]
    assert [call.id for call in turn.calls] == [each.call_id for each in results] == ["a", "b"]
    assert turn.reasoning and episode.name and episode.errors
    append_episodes(tmp_path / "copy.jsonl", [episode])
    assert [*read_episodes(tmp_path / "copy.jsonl")] == [episode]


def test_v1_prompts_and_clock_open():
    folder = RUN.with_name("records-v1")
    [episode] = read_episodes(folder / "episodes.jsonl")
    first, second, *_ = episode.prompts()
    assert second[:2] == [*first, {"role": "assistant", "content": episode.steps[0].action}]
    assert episode.final_state_hash
    assert {"warm_start", "train", "eval"} <= {span.phase for span in read_spans(folder)}


def test_a_v1_config_still_runs_and_no_logged_key_is_gone(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    from typer.testing import CliRunner

    from agentgym_roleagent.cli import app

    monkeypatch.syspath_prepend(RUN.parents[2] / "envs")
    result = CliRunner().invoke(app, ["train", str(RUN / "config.toml"), "--out", str(tmp_path)])
    assert result.exit_code == 0, result.output
    for name in ("metrics.jsonl", "summary.json"):
        then, now = (json.loads((folder / name).read_text()) for folder in (RUN, tmp_path))
        assert then["version"] == 1 and then.keys() <= now.keys()


@pytest.fixture
def samples(tmp_path, monkeypatch):
    """A copy to work in. The samples name each other by relative paths."""
    monkeypatch.chdir(shutil.copytree(RUN.parent, tmp_path / "formats"))
    monkeypatch.syspath_prepend(ROOT / "envs")


@pytest.mark.filterwarnings("ignore:.*proposal stands", "ignore:WIA has little")
def test_a_v1_checkpoint_resumes(samples):
    tensors = pytest.importorskip("safetensors.torch")
    run = Path("checkpointed-run-v1")
    first = json.loads((run / "metrics.jsonl").read_text())
    steps_before = tensors.load_file(run / "checkpoints/00001/optimizer.safetensors")[
        "model.norm.weight:step"
    ]
    roleagent("train", "iterations=2", "--out", run, "--resume", "--allow-import")
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert rows[0] == first and rows[1].keys() >= first.keys()
    # It goes on with Role-Agent in the paper's form, as it began.
    assert "wia_samples" not in rows[1]
    stored = tomllib.loads((run / "config.toml").read_text())
    assert (stored["advantage"]["prediction_weight"], stored["aiw"]["fade_in"]) == (1, False)
    steps = tensors.load_file(run / "checkpoints/00002/optimizer.safetensors")[
        "model.norm.weight:step"
    ]
    assert steps == steps_before + rows[1]["updates"] and steps_before > 0
    counts = json.loads((run / "checkpoints/00002/curriculum.json").read_text())["counts"]
    assert (
        counts["analyses"]
        == first["aiw_analyses"] + rows[1]["aiw_analyses"]
        > rows[1]["aiw_analyses"]
    )


def test_v1_runs_can_be_compared(samples):
    run = read_run(Path("checkpointed-run-v1"))
    assert [*run.outcomes] == [0, 4] and run.finished and run.method_seconds > 0


def test_a_v1_evaluation_resumes_with_nothing_left_to_do(samples):
    files = [Path("evaluation-v1", name) for name in ("summary.json", "episodes/judge-on.jsonl")]
    before = [path.read_text() for path in files]
    roleagent("eval", "--out", "evaluation-v1", "--resume")
    assert [path.read_text() for path in files] == before
    assert any(step.edited for episode in read_episodes(files[1]) for step in episode.steps)


def test_v1_examples_and_a_v1_judge_open_whole(samples):
    examples = read_examples(Path("examples-v1.jsonl"))
    write_examples(Path("copy.jsonl"), examples)
    written = Path("copy.jsonl").read_text().replace(', "guide": ""', "")
    assert written == Path("examples-v1.jsonl").read_text()
    pytest.importorskip("torch")
    with pytest.warns(UserWarning, match="trained on 1 of these tasks"):
        output = roleagent(
            "judge",
            "eval",
            "examples-v1.jsonl",
            "--judge",
            "judge-v1",
            "--max-new-tokens",
            2,
            "--json",
        )
    assert json.loads(output)["judge"]["examples"] == len(examples)


def test_v1_hindsight_opens_whole(tmp_path):
    from agentgym_roleagent.trainers.algorithms.hindsight import Replay

    folder, replay = RUN.with_name("hindsight-v1"), Replay()
    replay.load(folder)
    replay.save(tmp_path)
    assert replay.draw(4, seed=0)
    assert (tmp_path / "hindsight.json").read_text() == (folder / "hindsight.json").read_text()
    [lost] = read_episodes(folder / "episodes.jsonl")
    won, *_ = lost.relabelled()
    assert won.task.description in won.prompts()[0][0]["content"] and any(won.imitation_weights)


def test_a_v1_sweep_and_warm_start_log_open():
    sweep._refuse_another_folder(RUN.with_name("sweep-v1"))
    assert RunFolder(RUN.with_name("records-v1")).warm_start(lambda row: row["batch"]) == [3, 6]
