"""Files written by each released format version must keep opening. Never edit the samples."""

import json
from pathlib import Path

import pytest

from agentgym_roleagent.episodes import append_episodes, read_episodes

RUN = Path(__file__).parent / "formats/run-v1"


def test_episodes_v1_open_whole(tmp_path):
    stored = RUN / "episodes/train-00001.jsonl"
    episodes = list(read_episodes(stored))
    assert [episode.task_set for episode in episodes] == ["recycling/train"] * 2
    assert episodes[0].steps[0].response.predictions
    append_episodes(tmp_path / "copy.jsonl", episodes)
    copies = (tmp_path / "copy.jsonl").read_text().splitlines()
    assert list(map(json.loads, copies)) == list(map(json.loads, stored.read_text().splitlines()))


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
