"""What a judge's verdicts and revisions teach the policy."""

import dataclasses

import pytest
import torch
import transformers
from helpers import scripted
from training import QUICK, steps, train

from agentgym_roleagent.episodes import read_episodes
from agentgym_roleagent.settings.recipe import load_config
from agentgym_roleagent.trainers.algorithms.algorithm import Algorithm
from agentgym_roleagent.types import Intervention

JUDGED = [*QUICK, "editact.enabled=true", "warm_start.steps=0", "env.max_episode_steps=3"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ([], [-2.5, -2.5, 2.5, 0]),
        (["advantage.divide_by_std=true", "editact.bonus=2"], [-0.5, -0.5, 2, 0]),
        (["editact.penalty=0", "editact.bonus=0"], [0, 0, 0, 0]),
    ],
)
def test_verdicts_by_hand(settings, expected):
    outcomes = ["noisy edited", "noisy revision_failed", "critical kept", "exploratory kept"]
    episode = scripted("task", ["go"] * 4)
    judged = tuple(
        dataclasses.replace(step, intervention=Intervention(verdict, "a", "b", outcome))
        for step, (verdict, outcome) in zip(episode.steps, map(str.split, outcomes), strict=True)
    )
    config = load_config(None, ["editact.enabled=true", "rollout.rounds=2", *settings])
    algorithm = Algorithm.of(config, None)
    [[credited]] = algorithm.credit([(dataclasses.replace(episode, steps=judged),)])
    assert [step.advantage for step in credited.steps] == expected
    assert algorithm.keeps((credited,)) and not algorithm.keeps((episode,))


def logprob(folder, rows):
    """The total of these rows' tokens, each among those that were allowed."""
    model, total = transformers.AutoModelForCausalLM.from_pretrained(folder), 0.0
    for row in rows:
        logits = model(torch.tensor([row.prompt_ids + row.token_ids])).logits[0]
        places = range(len(row.prompt_ids) - 1, len(logits) - 1)
        for place, token, allowed in zip(places, row.token_ids, row.allowed, strict=True):
            total += (logits[place, token] - logits[place, [*allowed]].logsumexp(0)).item()
    return total


def test_an_overridden_proposal_becomes_less_likely(tmp_path, batches):
    # No episode is won in three steps, so the judge is the only signal.
    train(tmp_path, *JUDGED, "editact.mode=edit", "editact.bonus=0", "update.minibatch_size=64")
    pairs = zip(batches[-1], steps(tmp_path), strict=True)
    proposals = [row for row, step in pairs if step.edited]
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    assert [tokenizer.decode(row.token_ids[:-1]) for row in proposals] == [
        step.intervention.proposed for step in steps(tmp_path) if step.edited
    ]
    before = logprob(tmp_path / "checkpoints/reference", proposals)
    assert logprob(tmp_path / "model", proposals) < before - 0.1


@pytest.mark.parametrize("history", ["2", "all"])
def test_a_revision_is_taught_by_cross_entropy_alone(history, tmp_path, batches):
    only_revisions = ["editact.penalty=0", "editact.bonus=0", "editact.revision_weight=1"]
    _, [row] = train(tmp_path, *JUDGED, *only_revisions, f"prompt.history={history}")
    revisions = [each for each in batches[-1] if each.loss == "ce"]
    edited = [step.action for step in steps(tmp_path) if step.edited]
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "model")
    assert [tokenizer.decode(each.token_ids[:-1]) for each in revisions] == edited
    assert row["revision_samples"] == len(edited)
    before = logprob(tmp_path / "checkpoints/reference", revisions)
    assert logprob(tmp_path / "model", revisions) > before + 0.1


def test_a_judge_that_only_observes_teaches_without_changing_a_turn(tmp_path, batches):
    observing = ["editact.bonus=0", "update.minibatch_size=64"]
    train(tmp_path, *JUDGED, *observing)
    assert not any(step.edited for step in steps(tmp_path))
    pairs = zip(batches[-1], steps(tmp_path), strict=True)
    noisy = [row for row, step in pairs if step.intervention.verdict == "noisy"]
    before = logprob(tmp_path / "checkpoints/reference", noisy)
    assert logprob(tmp_path / "model", noisy) < before - 0.1
    judged = read_episodes(tmp_path / "episodes/judged-00000.jsonl")
    assert any(step.edited for episode in judged for step in episode.steps)
