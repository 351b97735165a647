"""The benchmarks on learning measure what they say."""

import collections
import contextlib
import math

import commands
import credit_truth
import helpers
import methods
import numpy as np
import pytest
from training import QUICK, train
from true_advantages import Prober


def test_the_true_advantages_of_an_episode_add_up_to_its_luck(predicting_model, tmp_path):
    train(tmp_path, *predicting_model, "iterations=0", "rollout.temperature=3", "eval.tasks=1")
    with contextlib.ExitStack() as resources:
        prober = Prober(tmp_path, resources, seats=32)
        [group] = prober.groups(prober.suite.tasks[:1], 200, seed=0)
        [truths] = prober.truths([group], 200, seed=0)
    chance = np.mean([each.success for each in group.episodes])
    assert 0.15 < chance < 0.85
    assert np.mean(truths, 0).sum() == pytest.approx(group.episodes[0].success - chance, abs=0.12)


def test_agreement_by_hand():
    truths = [np.array([0.5, -0.5, 0.0]), np.array([0.25, -0.25, 0.0])]
    found = credit_truth.agreement([np.array([[1.0, -1, 0]]), np.array([[0.0, 0, 0]])], truths)
    assert (
        found["correlation"] == pytest.approx(1 / math.sqrt(2 * 0.625)) and found["signs"] == 0.75
    )


def test_the_study_tunes_apart_and_resumes(tmp_path, monkeypatch, capsys):
    def in_this_process(*arguments):
        done[arguments[0]] += 1
        return helpers.roleagent(
            *(str(each).replace("=valid_unseen", "=generated/valid") for each in arguments)
        )

    done = collections.Counter()
    for module in (commands, methods):
        monkeypatch.setattr(module, "roleagent", in_this_process)
    monkeypatch.setattr(methods, "RECIPE", "gigpo")
    monkeypatch.setattr(methods, "TUNING", ["eval.env.split=generated/valid"])
    options = "--arms grpo rloo --rates 1e-4 --tuning-iterations 1 --seeds 2 1 --jobs 1"
    for _ in range(2):
        methods.main([*QUICK, "--out", str(tmp_path), *options.split()])
        assert done == {"train": (1 + 2) + (2 + 3), "eval": 3}
    *_, grpo, rloo = capsys.readouterr().out.splitlines()
    assert grpo.replace(" ", "").startswith("|grpo|2|0.0001|") and "| rloo   | 1 " in rloo
