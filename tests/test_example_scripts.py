"""The scripts in examples/, each as a user would run it."""

import json
import runpy
from pathlib import Path

import pytest
from helpers import ROOT

from agentgym_roleagent.episodes import read_episodes

pytestmark = pytest.mark.extras

pytest.importorskip("torch")


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run_example(name):
        path = ROOT / "examples" / name
        assert len(path.read_text().splitlines()) < 60
        return runpy.run_path(str(path), run_name="__main__")

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    return run_example


def summary(name):
    return json.loads(Path("runs", name, "summary.json").read_text())


def test_official_games(run, test_data, monkeypatch):
    monkeypatch.setenv("ALFWORLD_DATA", str(test_data / "alfworld-put"))
    script = run("alfworld.py")
    assert script["run"]["train_task_set"].startswith("alfworld/train")
    assert script["score"]["task_set"].startswith("alfworld/valid_unseen")
    group = list(read_episodes("runs/alfworld/episodes/train-00001.jsonl"))[:4]
    assert [[step.advantage for step in each.steps] for each in group] == script["advantage"](group)


def test_own_prompt(run):
    run("own_prompt.py")
    steps = [s for e in read_episodes("runs/json-free/episodes/judge-off.jsonl") for s in e.steps]
    read = [step for step in steps if step.response.format_ok]
    assert len(read) > len(steps) / 2 and any(step.valid for step in read)
    assert all(json.loads(step.action)["do"] == step.response.command for step in read)


def test_own_algorithm(run, capsys):
    run("own_algorithm.py")
    assert capsys.readouterr().out.count("Learnt from") == summary("own-algorithm")["iterations"]


def test_outside_env(run):
    run("outside_env.py")
    assert summary("farm")["success_before"] < 0.3 and summary("farm")["success_after"] > 0.9
    assert summary("farm-sampled")["conditions"]["judge-off"]["pass@k"]["4"]["mean"] > 0.9


def test_own_tools(run):
    assert run("own_tools.py")["summary"]["conditions"]["judge-off"]["success"] == 1
    episode = next(iter(read_episodes("runs/own-tools/episodes/judge-off.jsonl")))
    assert [step.valid for step in episode.steps] == [False, True, True]


@pytest.mark.filterwarnings("ignore:The agent raised")
def test_own_agent(run):
    pytest.importorskip("agents")
    assert run("own_agent.py")["summary"]["success_before"] > 0.1
    rows = [*map(json.loads, Path("runs/own-agent/metrics.jsonl").read_text().splitlines())]
    assert rows[0]["groups_mixed"]
    assert all(row["updates"] and row["logprob_gap"] < 1e-4 for row in rows)
    # The requests of an episode extend one another, so their common beginning is read once.
    assert all(row["computed_tokens"] < 0.6 * row["prompt_tokens"] for row in rows)
