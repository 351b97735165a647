import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from agentgym_roleagent.credit import (
    cluster_states,
    discounted_returns,
    lms,
    prediction_returns,
    step_advantages,
)
from benchmarks.speed.advantages import per_row_advantages

HALF_ROOT = 0.5**0.5

# Each episode is its group and a list of (reward, state, penalty).
steps = st.tuples(st.sampled_from([0.0, 1.0, 10.0]), st.integers(0, 2), st.sampled_from([0.0, 0.1]))
batches = st.lists(st.tuples(st.integers(0, 1), st.lists(steps, min_size=1)), min_size=1)


def flatten(batch):
    rows = [
        (reward, episode, group, state, penalty)
        for episode, (group, steps) in enumerate(batch)
        for reward, state, penalty in steps
    ]
    names = ("rewards", "episodes", "groups", "states", "penalties")
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


def test_verl_agents_advantages_are_reproduced(test_data):
    cases = (test_data / "gigpo-reference.jsonl").read_text().splitlines()
    assert cases
    for case in map(json.loads, cases):
        expected = case.pop("advantages")
        assert_allclose(step_advantages(**case, baseline="steps"), expected, rtol=0, atol=1e-5)


@given(batches)
def test_agrees_with_a_per_row_loop(batch):
    rows = flatten(batch)
    assert_allclose(
        step_advantages(**rows, baseline="steps"), per_row_advantages(**rows), atol=1e-5
    )


@given(batches, st.randoms(use_true_random=False), st.sampled_from(["episodes", "steps"]))
def test_interleaving_episodes_changes_nothing(batch, rng, baseline):
    rows = flatten(batch)
    turns = rng.sample(rows["episodes"], len(rows["episodes"]))
    order = np.argsort(np.argsort(turns, kind="stable"))
    mixed = {name: np.array(column)[order] for name, column in rows.items()}
    expected = step_advantages(**rows, baseline=baseline)[order]
    assert_allclose(step_advantages(**mixed, baseline=baseline), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("baseline", "win", "loss"), [("episodes", 0.707, -0.707), ("steps", 2.217, -0.443)]
)
def test_a_short_win_and_a_long_loss(baseline, win, loss):
    rewards = [0] * 9 + [1] + [0] * 50
    episodes = ["win"] * 10 + ["loss"] * 50
    result = step_advantages(rewards, episodes, [0] * 60, range(60), baseline=baseline)
    assert_allclose(result, [win] * 10 + [loss] * 50, atol=1e-3)


def test_a_penalty_stays_on_its_row():
    rows = ([0, 0, 0, 0], "aabb", "gggg", "xyxy")
    options = {"penalties": [0, 0.2, 0, 0], "divide_by_std": False}
    assert_allclose(step_advantages(*rows, **options, episode_weight=0), [0, -0.1, 0, 0.1])
    assert_allclose(step_advantages(*rows, **options, state_weight=0), [-0.05, -0.05, 0.05, 0.05])


def test_predictions_change_the_state_advantage_only():
    rows = ([1, 1], "ab", "gg", "ss")
    options = {"prediction_returns": [1.0, 0.0], "divide_by_std": False}
    assert_allclose(step_advantages(*rows, **options), [0.5, -0.5])
    assert not step_advantages(*rows, **options, state_weight=0).any()
    assert not step_advantages(*rows).any()


def test_predictions_multiply_neither_penalties_nor_negative_returns():
    options = {"prediction_returns": [1.0, 0.0], "penalties": [0.1, 0.1]}
    assert not step_advantages([0, 0], "ab", "gg", "ss", **options).any()
    assert not step_advantages([-1, -1], "ab", "gg", "ss", **options).any()


def test_groups_share_neither_states_nor_episode_ids():
    result = step_advantages([1, 0, 5, 5], [0, 1, 0, 1], "gghh", "ssss")
    assert_allclose(result, [2 * HALF_ROOT, -2 * HALF_ROOT, 0, 0], atol=1e-5)


@given(st.floats(-100, 100), st.integers(1, 9), st.sampled_from(["episodes", "steps"]))
def test_identical_episodes_get_exactly_zero(reward, count, baseline):
    episodes = np.repeat(range(count), 3)
    rows = ([0, 0, reward] * count, episodes, [0] * 3 * count, "xyz" * count)
    assert not step_advantages(*rows, baseline=baseline).any()


def test_rounding_is_no_signal():
    rows = ([0] * 10, "aaabbbbbbb", "g" * 10, range(10))
    assert not step_advantages(*rows, penalties=[0.1] * 10).any()


def test_no_rows():
    assert step_advantages([], [], [], []).shape == (0,)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"states": "s"}, "states must hold 2 ids"),
        ({"penalties": [0]}, "penalties must hold 2 numbers"),
        ({"rewards": [0, np.nan]}, "row 1 is nan"),
        ({"gamma": 1.5}, "gamma"),
        ({"baseline": "step"}, "Did you mean 'steps'"),
    ],
)
def test_bad_input_is_named(change, message):
    rows = {"rewards": [0, 1], "episodes": "ab", "groups": "gg", "states": "ss"}
    with pytest.raises(ValueError, match=message):
        step_advantages(**{**rows, **change})


@given(st.lists(st.floats(-10, 10)), st.floats(0, 1))
def test_returns_are_their_definition(rewards, gamma):
    expected = [
        sum(gamma**ahead * reward for ahead, reward in enumerate(rewards[start:]))
        for start in range(len(rewards))
    ]
    assert_allclose(discounted_returns(rewards, gamma=gamma), expected, atol=1e-9)


def test_rescaling_stops_paying_for_a_later_win():
    perfect = [[1, 1, 1], [1, 1, np.nan], [1, np.nan, np.nan]]
    returns = discounted_returns([0, 0, 1])
    literal = returns * (1 + prediction_returns(perfect, rescale=False))
    assert_allclose(literal[[2, 0]], [2.0, 3.48], atol=5e-3)
    assert_allclose((returns * (1 + prediction_returns(perfect)))[[2, 0]], [3.85, 3.48], atol=5e-3)


def longest_common_subsequence(a, b):
    if not a or not b:
        return 0
    if a[0] == b[0]:
        return 1 + longest_common_subsequence(a[1:], b[1:])
    return max(longest_common_subsequence(a[1:], b), longest_common_subsequence(a, b[1:]))


@given(st.text("abé", min_size=1, max_size=7), st.text("abé", max_size=7))
def test_lms_is_its_definition(a, b):
    assert lms(a, b) == pytest.approx(2 * longest_common_subsequence(a, b) / (len(a) + len(b)))


def test_lms_options_and_missing_predictions():
    assert lms("a red cup", "a big cup", method="words") == pytest.approx(2 / 3)
    assert lms("tide", "diet", method="difflib") == 0.25
    assert lms("tide", "diet") == 0.5
    assert lms("", "") == lms(None, "a") == lms(" ", "a b") == 0.0


def test_clustering_follows_the_threshold():
    states = ["The cabinet 1 is closed.", "The cabinet 2 is closed."]
    assert len(set(cluster_states(states))) == 1
    assert cluster_states(states, threshold=0.99) == states


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize(
    "written",
    [
        lambda array, ids: array(ids),
        lambda array, ids: array([[each, 7] for each in ids]),
        lambda array, ids: map(array, ids),
        lambda array, ids: [ids[0], *map(array, ids[1:])],
        lambda array, ids: [array([each, 7]) for each in ids],
        lambda array, ids: [("task", (array(each),)) for each in ids],
        lambda array, ids: [frozenset([array([each])[0]]) for each in ids],
    ],
    ids=["whole", "rows", "scalars", "mixed", "vectors", "tuples", "sets"],
)
def test_equal_ids_are_equal_in_tensors_and_arrays(library, written):
    array = pytest.importorskip(library).asarray
    episodes, groups, states = (written(array, ids) for ids in ([0, 0, 1], [5, 5, 5], [3, 4, 3]))
    found = step_advantages([0, 1, 0], episodes, groups, states)
    assert_allclose(found, [2 * HALF_ROOT, HALF_ROOT, -2 * HALF_ROOT], atol=1e-5)
