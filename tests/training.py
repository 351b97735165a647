"""Runs `roleagent train` in process, and reads what it leaves."""

import json

from helpers import ROOT
from typer.testing import CliRunner

from agentgym_roleagent.cli import app
from agentgym_roleagent.episodes import read_episodes

QUICK = [
    "model.device=cpu",
    "iterations=1",
    "model.tiny_width=32",
    "warm_start.steps=2",
    "warm_start.episodes=20",
    "env.games=30",
    "rollout.tasks=2",
    "rollout.group_size=3",
    "eval.tasks=4",
    "env.max_episode_steps=8",
]
RECYCLING = str(ROOT / "trainers/recycling.toml")


def invoke(out, *arguments):
    if "--resume" in arguments:
        arguments += ("--allow-import",)
    return CliRunner().invoke(app, ["train", *arguments, "--out", str(out)], catch_exceptions=False)


def train(out, *arguments):
    """Return the run's summary and its metrics."""
    result = invoke(out, *arguments)
    assert result.exit_code == 0, result.output
    rows = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    return json.loads((out / "summary.json").read_text()), rows


def episodes(out, name="train-00001"):
    return list(read_episodes(out / f"episodes/{name}.jsonl"))


def steps(out):
    return [step for episode in episodes(out) for step in episode.steps]


def weights(out):
    return (out / "model/model.safetensors").read_bytes()
