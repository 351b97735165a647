"""Agent-In-World in the trainer."""

import itertools
import json

import pytest
from training import QUICK, episodes, invoke, train

from agentgym_roleagent.llm.sampler_chat import SamplerChat

STEERED = [*QUICK, "aiw.enabled=true"]


def failures(out):
    return [
        json.loads(line) for line in (out / "failures/train-00001.jsonl").read_text().splitlines()
    ]


def test_the_tasks_played_follow_the_failures(tmp_path, predicting_model):
    """With a floor of 1 the curriculum analyses as usual, and draws evenly."""
    sharp = ["aiw.enabled=true", "aiw.analyst=rules", "aiw.half_life=0.5", "aiw.max_share=1"]
    hopeless = [
        "aiw.fade_in=false",
        "env.max_episode_steps=1",
        "iterations=30",
        "rollout.tasks=1",
        "rollout.group_size=2",
    ]
    repeats = {}
    for floor in ("0.01", "1.0"):
        out = tmp_path / floor
        _, rows = train(out, *predicting_model, *sharp, *hopeless, f"aiw.floor={floor}")
        played = [episodes(out, f"train-{number:05}")[0].task.id for number in range(1, 31)]
        repeats[floor] = sum(a == b for a, b in itertools.pairwise(played))
        assert (rows[-1]["aiw_steered"] > 0.1) == (floor == "0.01")
    assert repeats["0.01"] > 20 and repeats["1.0"] < 4


def test_a_run_records_its_analyst_and_failures_and_evaluation_adds_none(tmp_path):
    summary, rows = train(tmp_path / "a", *STEERED, "iterations=2", "eval.every=1", "eval.tasks=9")
    failed = [episode.task.id for episode in episodes(tmp_path / "a") if not episode.success]
    assert [failure["task_id"] for failure in failures(tmp_path / "a")] == failed != []
    assert summary["analyst"] == rows[0]["aiw_analyst"] == "rules"
    assert sum(rows[0]["aiw_failure_types"].values()) == rows[0]["aiw_analyses"] == len(failed)
    train(tmp_path / "b", *STEERED, "iterations=2")
    saved = [(tmp_path / run / "checkpoints/00002/curriculum.json").read_text() for run in "ab"]
    assert saved[0] == saved[1]


def test_the_policy_is_asked_and_its_nonsense_is_counted(tmp_path):
    with pytest.warns(UserWarning, match="rules stood in"):
        summary, [row] = train(tmp_path, *STEERED, "aiw.analyst=policy", "aiw.max_new_tokens=4")
    assert (
        summary["analyst"] == "policy" and row["aiw_analysis_fallbacks"] == row["aiw_analyses"] > 0
    )
    assert {failure["analyst"] for failure in failures(tmp_path)} == {"rules"}


def test_an_analysis_that_can_be_read_is_used(tmp_path, monkeypatch):
    reply = "<type>premature_give_up</type><query>mug</query><tasks>1</tasks>"
    monkeypatch.setattr(SamplerChat, "chat", lambda self, asked: [reply] * len(asked))
    _, [row] = train(tmp_path, *STEERED, "aiw.analyst=policy")
    assert row["aiw_analysis_fallbacks"] == row["aiw_selection_fallbacks"] == 0
    assert {(each["analyst"], each["type"]) for each in failures(tmp_path)} == {
        ("model", "premature_give_up")
    }


def test_a_prompt_too_long_for_the_model_gets_an_empty_reply(sampler):
    chat = SamplerChat(sampler, temperature=1.0, max_new_tokens=5)
    short, long = ([{"role": "user", "content": "x" * size}] for size in (3, 3000))
    assert list(map(bool, chat.chat([long, short, long]))) == [False, True, False]


def test_by_default_steering_waits_for_wins(tmp_path, predicting_model):
    steered = [*predicting_model, "aiw.enabled=true", "aiw.analyst=rules", "rollout.temperature=3"]
    _, [lost] = train(tmp_path / "lost", *steered, "env.max_episode_steps=1")
    _, [mixed] = train(tmp_path / "mixed", *steered)
    assert lost["aiw_analyses"] and not lost["aiw_steered"]
    assert mixed["groups_mixed"] and mixed["aiw_steered"]


@pytest.mark.filterwarnings("ignore:Most of the analyst")
@pytest.mark.extras
def test_a_real_analyst_and_encoder(tmp_path, test_data):
    pytest.importorskip("sentence_transformers")
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    models = [f"aiw.analyst={name}", "aiw.encoder=sentence-transformers/all-MiniLM-L6-v2"]
    small = ["rollout.tasks=1", "rollout.group_size=2", "aiw.max_new_tokens=8"]
    summary, [row] = train(tmp_path, *STEERED, *models, *small, "aiw.fade_in=false")
    assert summary["analyst"] == name and row["aiw_analyses"] > 0 and row["aiw_steered"] > 0


@pytest.mark.parametrize(
    ("mistake", "message"),
    [("aiw.taxonomy=shop", "taxonomy"), ("aiw.max_share=0.01", "above an even share, 1/30")],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, mistake, message):
    assert message in invoke(tmp_path / "run", *STEERED, mistake).output
    assert not (tmp_path / "run").exists()
