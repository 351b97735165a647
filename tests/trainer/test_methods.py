"""The newer advantages and dynamic sampling, from their settings to what is trained."""

import dataclasses

import pytest
from helpers import roleagent, scripted
from numpy.testing import assert_allclose
from training import QUICK, episodes, invoke, train, weights

from agentgym_roleagent import credit
from agentgym_roleagent.report.comparison import compare
from agentgym_roleagent.report.runs import read_run
from agentgym_roleagent.settings.recipe import load_config
from agentgym_roleagent.trainers.algorithms import dynamic
from agentgym_roleagent.trainers.algorithms.algorithm import Algorithm
from agentgym_roleagent.trainers.learning.learner import Learner

# The model has to lose as well as win.
HOT = "rollout.temperature=3"


def walk(path, reward=0.0, success=None):
    """An episode through these states, from first to last."""
    episode = scripted("task", ["go"] * (len(path) - 1), observations=path[:-1])
    steps = [dataclasses.replace(each, state_hash=each.observation) for each in episode.steps]
    steps[-1] = dataclasses.replace(steps[-1], reward=reward)
    ends = {"final_observation": path[-1], "final_state_hash": path[-1]}
    won = bool(reward) if success is None else success
    return dataclasses.replace(episode, steps=(*steps,), success=won, **ends)


def advantages(groups, *settings):
    credited = Algorithm.of(load_config(None, settings), None).credit([*map(tuple, groups)])
    return [[step.advantage for each in group for step in each.steps] for group in credited]


@pytest.mark.parametrize(
    ("weight", "returns"), [([], [11, 10.2, 0]), (["advantage.prediction_weight=1"], [20, 12, 0])]
)
def test_predictions_scale_a_win_by_their_weight(weight, returns):
    def predicted(episode, earned):
        step = dataclasses.replace(episode.steps[0], prediction_return=earned)
        return dataclasses.replace(episode, steps=(step,))

    group = map(predicted, [walk("ax", 1.0), walk("ax", 1.0), walk("ax")], [1.0, 0.2, 0.9])
    settings = *weight, "advantage.episode_weight=0"
    assert_allclose(advantages([group], *settings), [[each - sum(returns) / 3 for each in returns]])


def test_the_loss_on_predictions_teaches_them(predicting_model, tmp_path):
    settings = [*predicting_model, "wia.enabled=true", "wia.max_new_tokens=32", "iterations=4"]
    _, rows = train(tmp_path / "on", *settings, "wia.loss_weight=1")
    assert rows[0]["wia_samples"] == 2 * rows[0]["success"] * rows[0]["episodes"] > 0
    assert rows[-1]["wia_loss"] < 0.8 * rows[0]["wia_loss"]
    _, [row] = train(tmp_path / "off", *settings, "wia.loss_weight=0", "iterations=1")
    assert "wia_samples" not in row


@pytest.mark.parametrize(
    ("steps", "horizon", "fades"), [(0, 0, True), (0, 1, True), (1, 0, True), (1, 1, False)]
)
def test_the_loss_on_predictions_fades_in_unless_the_warm_start_taught_them(
    predicting_model, tmp_path, monkeypatch, steps, horizon, fades
):
    weights, update = [], Learner.update

    def spy(self, samples, seed, advance=lambda count: None, given=None):
        if given:
            weights.append(given["wia"])
        return update(self, samples, seed, advance, given)

    monkeypatch.setattr(Learner, "update", spy)
    start = f"warm_start.steps={steps}", f"warm_start.horizon={horizon}", "warm_start.episodes=4"
    _, [row] = train(tmp_path, *predicting_model, *start, HOT, "wia.enabled=true")
    assert 0 < row["success"] < 1
    assert weights == [pytest.approx(0.01 * row["success"] ** 2 if fades else 0.01)]


def test_rloo_by_hand():
    group = [walk("ax", 1.0), walk("abx", 0.4), walk("ax")]
    assert_allclose(advantages([group], "algorithm=rloo"), [[10 - 2, 4 - 5, 4 - 5, 0 - 7]])
    assert advantages([group[:1]], "algorithm=rloo") == [[0]]


@pytest.mark.parametrize("key", ["observation", "similarity"])
@pytest.mark.parametrize(
    ("name", "settings", "options"),
    [
        ("hgpo", ["advantage.levels=1", "advantage.gamma=0.5"], {"levels": 1, "gamma": 0.5}),
        ("hgpo", [], {}),
        ("graphgpo", ["advantage.distance_decay=0.5"], {"decay": 0.5}),
        ("g2po", ["advantage.state_weight=2"], {"state_weight": 2}),
    ],
)
def test_an_algorithm_is_its_function_in_credit(name, settings, options, key):
    # The second episode's last step is the only one that reaches b from c.
    group = [walk("abx", 1.0), walk("acb"), walk("acd"), walk("dbx")]
    rows = [0, 10] + [0] * 6, [0, 0, 1, 1, 2, 2, 3, 3], [0] * 8, "abacacdb", "bxcbcdbx"
    expected = getattr(credit, f"{name}_advantages")(*rows, **options)
    own = [f"algorithm={name}", "advantage.divide_by_std=true", f"advantage.state_key={key}"]
    assert_allclose(advantages([group], *own, *settings), [expected])


def test_graphgpo_sees_far_without_the_std():
    # Both win, and the second wastes its first step, four from the goal.
    [found] = advantages([[walk("abcdx", 1.0), walk("aebcdx", 1.0)]], "algorithm=graphgpo")
    assert found[0] == pytest.approx(10 * (0.8**3 - 0.8**4) / 2)


def test_progpo_by_hand():
    # Their progress is 2/2 and 1/4: pacing back and forth shows nothing new.
    stuck, mixed = [walk("abc"), walk("ababa")], [walk("ax", 1.0), walk("ab")]
    partly_paid = [walk("ab", 0.5, success=False), walk("ab")]
    groups = [stuck, mixed, partly_paid, [walk("ax", 1.0)] * 2]
    without = advantages(groups)
    first, *others = advantages(groups, "advantage.progress_weight=0.3")
    assert not any(without[0]) and others == without[1:]
    assert_allclose(first, [0.3 / 4] * 2 + [-0.3 / 4] * 4, rtol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        "algorithm=rloo update.loss=cispo",
        "algorithm=hgpo wia.enabled=true update.average=constant",
        "algorithm=graphgpo update.loss=gspo prompt.history=all",
        "algorithm=g2po advantage.progress_weight=0.3",
    ],
)
def test_each_trains_with_aiw_and_cope(settings, predicting_model, plain_run, tmp_path):
    parts = ["aiw.enabled=true", "aiw.analyst=rules", "cope.enabled=true", HOT]
    _, [row] = train(tmp_path, *predicting_model, *settings.split(), *parts)
    assert (
        row["forecast_samples"] and row["aiw_library"] and row["groups_no_signal"] < row["groups"]
    )
    assert weights(tmp_path) != weights(plain_run)
    # What an algorithm implies is not listed as a difference.
    table = roleagent("compare", plain_run, tmp_path, "--plot", tmp_path / "curves.png")
    assert f"{settings.split()[0].removeprefix('algorithm=')}+" in table
    assert not any(key in table for key in ("state_key", "clip_low", "episode_weight"))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("algorithm=graphgpo wia.enabled=true", "has no return to scale"),
        ("algorithm=g2po wia.enabled=true", "averages returns over a state"),
        ("algorithm=rloo wia.enabled=true", "WIA acts on the state advantage"),
        ("algorithm=rloo advantage.state_weight=1", "rloo has no state advantage"),
        ("algorithm=rloo advantage.divide_by_std=true", "only takes off the mean"),
        ("advantage.levels=2", "nothing without algorithm=hgpo"),
        ("advantage.progress_weight=0.3 rollout.rounds=2", "Choose one"),
        ("update.loss=gspo update.policy_loss=math:sqrt", "give one"),
    ],
)
def test_what_does_not_combine_is_refused(settings, cause, tmp_path):
    result = invoke(tmp_path / "run", *QUICK, *settings.split())
    assert result.exit_code and cause in " ".join(result.output.split())


def test_a_round_is_as_large_as_should_fill_the_batch():
    counts = [(0, 0), (0, 8), (1, 8), (6, 8), (7, 11), (8, 11), (9, 11)]
    assert [dynamic.tasks_to_play(8, *each) for each in counts] == [8, 8, 8, 3, 2, 0, 0]


@pytest.mark.parametrize("steering", [[], ["aiw.enabled=true", "aiw.analyst=rules"]])
def test_dynamic_sampling_plays_until_the_batch_is_full(steering, predicting_model, tmp_path):
    small = [*predicting_model, *steering, HOT, "rollout.tasks=6", "rollout.group_size=2"]
    _, [once] = train(tmp_path / "once", *small)
    _, [row] = train(tmp_path / "more", *small, "rollout.rounds=20")
    played = episodes(tmp_path / "more")
    signals = sum(map(dynamic.returns_differ, zip(played[::2], played[1::2], strict=True)))
    assert once["groups_mixed"] < 6 <= signals == row["groups"] - row["groups_dropped"]
    assert row["episodes"] == len(played) > 12 and row["episode_errors"] == 0
    assert row["reply_tokens"] > once["reply_tokens"]
    comparison = compare([read_run(tmp_path / each) for each in ("once", "more")], None, None)
    assert [max(arm.curve) for arm in comparison.arms] == [12, len(played)]


def test_dynamic_sampling_stops_at_its_cap(tmp_path):
    hopeless = ["env.max_episode_steps=1", "warm_start.steps=0", "env.games=3"]
    _, [row] = train(tmp_path, *QUICK, *hopeless, "rollout.rounds=3")
    assert (row["groups"], row["groups_dropped"], row["updates"]) == (6, 6, 0)
