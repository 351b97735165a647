"""The benchmarks on learning measure what they say."""

import collections
import contextlib
import json
import math

import helpers
import numpy as np
import pytest
from training import QUICK, train

from agentgym_roleagent.settings.recipe import load_config
from agentgym_roleagent.settings.training import AdvantageConfig
from agentgym_roleagent.trainers.algorithms import gigpo
from agentgym_roleagent.types import Episode, Response, Step, Task
from benchmarks import commands
from benchmarks.learning import (
    credit_truth,
    methods,
    methods_arms,
    methods_table,
    methods_why,
    wia_credit,
    wia_stand_ins,
)
from benchmarks.learning.true_advantages import Prober


def test_the_true_advantages_of_an_episode_add_up_to_its_luck(predicting_model, tmp_path):
    train(tmp_path, *predicting_model, "iterations=0", "rollout.temperature=3", "eval.tasks=1")
    with contextlib.ExitStack() as resources:
        prober = Prober(tmp_path, resources, at_once=32)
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


def test_the_study_resumes_from_its_results_alone(tmp_path, monkeypatch, capsys):
    def in_this_process(*arguments):
        done[arguments[0]] += 1
        return helpers.roleagent(*arguments, *(["--tasks", 2] if arguments[0] == "eval" else []))

    done = collections.Counter()
    for module in (commands, methods):
        monkeypatch.setattr(module, "roleagent", in_this_process)
    monkeypatch.setattr(methods, "RECIPE", ["gigpo"])
    monkeypatch.setattr(methods, "SPLITS", dict.fromkeys(methods.SPLITS, "generated/valid"))
    options = f"--arms grpo rloo --rates 1e-4 --seeds 2 1 --jobs 1 --results {tmp_path / 'all'}"
    for machine in ("first", "second"):
        methods.main([*QUICK, "--out", str(tmp_path / machine), *options.split()])
        assert done == {"train": 2 + 3, "eval": 2 * 3}
    *_, grpo, rloo = capsys.readouterr().out.splitlines()
    assert grpo.replace(" ", "").startswith("|grpo|2|0.0001|") and "| rloo   | 1 " in rloo


def test_the_rate_is_chosen_on_the_tuning_games_of_another_seed(tmp_path, capsys):
    def line(arm, rate, seed, tuning, seen):
        result = methods_table.Result(arm, rate, seed, [], [0, 9], [0, 0], 1, seen, tuning, seen)
        return json.dumps(result._asdict())

    search = [line("grpo", 0.1, 10, "10", "11"), line("grpo", 0.2, 10, "11", "00")]
    reported = [line("grpo", 0.1, 11, "11", "11"), line("grpo", 0.2, 11, "00", "00")]
    half_searched = [line("rloo", 0.2, 10, "11", "11"), line("rloo", 0.1, 11, "10", "10")]
    (tmp_path / "results.jsonl").write_text("\n".join(search + reported + half_searched))
    methods.main(["--out", str(tmp_path), "--no-runs", "--rates", "0.1", "0.2"])
    printed = capsys.readouterr().out.replace(" ", "")
    for row in ("|grpo|50.0|100.0|", "|grpo|1|0.2|0.0|", "|rloo|1|0.1|50.0|"):
        assert row in printed


def test_the_table_by_hand():
    def result(arm, seed, curve, wins):
        return methods_table.Result(arm, 1e-3, seed, [], [0, 100, 200], curve, 50, *[wins] * 3)

    results = [result("grpo", seed, [0.2, 0.3, 0.4], "1000") for seed in (1, 2)]
    results += [result("new", seed, [0.2, 0.4, 0.8], "1110") for seed in (2, 3)]
    *_, baseline, new = methods_table.table(results, 0.5).replace(" ", "").splitlines()
    assert baseline.endswith("|25.0||notreached||") and new.endswith("|75.0|+50.0|125|31|")


def test_what_predictions_add_to_credit_by_hand():
    def episode(command, won, score):
        response = Response(command=command)
        step = Step("", command, response, float(won), True, "start", prediction_return=score)
        task = Task("train/pick_and_place_simple-Mug-None-Desk-308/trial", "", "")
        return Episode(task, "tests", (step,), "", won, float(won), not won)

    group = [episode("take mug 1", True, 1), episode("take pen 1", True, 0)]
    group += [episode("go to desk 1", False, 1)]
    settings = AdvantageConfig(divide_by_std=False, reward_scale=3)
    # The episodes get 1, 1 and -2. The steps return 3, 3, 0, then 4.5, 4.5, 0, then 6, 3, 0.
    assert dict(wia_credit.credited(group, settings)) == {
        "take the right object": pytest.approx([1, 2, 2.5, 4]),
        "take a wrong object": pytest.approx([0, 2, 2.5, 1]),
    }
    assert not list(wia_credit.credited(group[2:], settings))


def test_the_stand_ins_for_a_predictor_by_hand():
    def group(score):
        def episode(command, won):
            response = Response(command=command)
            step = Step("", command, response, float(won), True, "start", prediction_return=score)
            end = "The cabinet 1 is closed."
            return Episode(Task("a", "", ""), "tests", (step,), end, won, float(won), not won)

        return [episode("take mug 1", True), episode("go to desk 1", True), episode("look", False)]

    # The episodes get 10/3, 10/3 and -20/3. The steps return 19, 16 and 0.
    assert wia_stand_ins.by_verb(group(0)) == [[pytest.approx(n / 3)] for n in (32, 23, -55)]
    # Now they return 19, 17.5 and 0.
    assert wia_stand_ins.by_result(group(0)) == [[pytest.approx(n / 6)] for n in (61, 52, -113)]
    [first], [second], _ = drawn = wia_stand_ins.by_chance(group(0))
    assert 0 < abs(first - second) < 7 and drawn == wia_stand_ins.by_chance(group(1))
    doubled = load_config("alfworld-cpu-rl", methods_arms.ARMS["wia-perfect"].split()).advantage
    perfect = gigpo.advantage(group(1), wia_stand_ins.SETTINGS)
    assert gigpo.advantage(group(0), doubled) == [pytest.approx(each) for each in perfect]


def test_each_cause_is_set_against_its_own_baseline(tmp_path, capsys):
    def line(arm, rate, wins):
        return json.dumps(methods_table.Result(arm, rate, 11, [], [], [], 1, *[wins] * 3)._asdict())

    weak = [line("gigpo", 1.3e-3, "1000"), line("aiw", 1.3e-3, "1100"), line("cope", 1.3e-3, "1")]
    strong = [line("gigpo-strong", 7e-4, "1111"), line("aiw-strong", 7e-4, "1110")]
    (tmp_path / "results.jsonl").write_text("\n".join(weak + strong))
    methods_why.main(["--out", str(tmp_path), "--no-runs"])
    _, _, first, second = capsys.readouterr().out.replace(" ", "").splitlines()
    assert first.startswith("|aiw|gigpo|1|0.0013|50.0|+25.0")
    assert second.startswith("|aiw-strong|gigpo-strong|1|0.0007|75.0|-25.0")
