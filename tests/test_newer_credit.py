"""HGPO, GraphGPO and G2PO as pure functions."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from agentgym_roleagent.credit import g2po_advantages, graphgpo_advantages, hgpo_advantages

METHODS = {"hgpo": hgpo_advantages, "graphgpo": graphgpo_advantages, "g2po": g2po_advantages}
COLUMNS = ("rewards", "episodes", "groups", "states", "next_states")
each_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)

# Each is a group, its states from first to last, and its reward.
walks = st.tuples(
    st.integers(0, 1), st.text("abcd", min_size=2, max_size=7), st.sampled_from([0, 10])
)


def rows_of(*episodes):
    rows = [
        (reward * (step == len(path) - 2), number, group, path[step], path[step + 1])
        for number, (group, path, reward) in enumerate(episodes)
        for step in range(len(path) - 1)
    ]
    return dict(zip(COLUMNS, map(list, zip(*rows, strict=True)), strict=True))


@pytest.mark.parametrize("name", METHODS)
def test_the_authors_advantages_are_reproduced(name, test_data):
    cases = [*map(json.loads, (test_data / "credit-reference.jsonl").read_text().splitlines())]
    assert any(any(case["penalties"]) for case in cases)
    for case in cases:
        ours = METHODS[name](*(case[key] for key in COLUMNS), penalties=case["penalties"])
        assert_allclose(ours, case[name], rtol=0, atol=1e-6)


def test_hgpo_by_hand():
    # All three are in c, with returns of 6, 0 and 0, but only the first two came there from a.
    rows = rows_of((0, "acx", 6), (0, "acx", 0), (0, "bcx", 0))
    found = hgpo_advantages(**rows, gamma=0.5, divide_by_std=False)
    in_c = [(2 * 4 + 3 * 3) / 5, (2 * -2 + 3 * -3) / 5, -2]
    assert_allclose(found, [1.5, in_c[0], -1.5, in_c[1], 0, in_c[2]], atol=1e-5)
    shallow = hgpo_advantages(**rows, gamma=0.5, divide_by_std=False, levels=1)
    assert_allclose(shallow[1::2], [4, -2, -2], atol=1e-5)


def test_hgpo_takes_wias_multiplier():
    rows = rows_of((0, "ax", 1), (0, "ax", 1))
    assert not hgpo_advantages(**rows).any()
    assert_allclose(hgpo_advantages(**rows, prediction_returns=[1, 0]), [1, -1], atol=1e-4)


def test_graphgpo_by_hand():
    # b is 1 from the goal, a is 2 and c is 3. Nothing leads on from d, so it counts as 4.
    rows = rows_of((0, "abx", 10), (0, "aca", 0), (0, "ad", 0))
    options = {"decay": 0.5, "goal_reward": 16, "episode_weight": 0, "divide_by_std": False}
    from_a = np.array([8, 2, 1]) - 11 / 3
    expected = [from_a[0], 0, from_a[1], 0, from_a[2]]
    assert_allclose(graphgpo_advantages(**rows, **options), expected)
    # A reward need not be a win, and a win need not be paid.
    assert not graphgpo_advantages(**rows, **options, won=[False] * 5).any()
    unpaid = {**rows, "rewards": [0] * 5, "won": [True, True, False, False, False]}
    assert_allclose(graphgpo_advantages(**unpaid, **options), expected)


def test_g2po_by_hand():
    # V(a) = (2 + 0 + 0) / 3, V(b) = (4 + 0) / 2, and V(c) = 0.
    rows = rows_of((0, "abx", 8), (0, "abx", 0), (0, "acx", 0))
    reached, value = np.array([2, 8, 2, 0, 0, 0]), np.array([2 / 3, 2, 2 / 3, 2, 2 / 3, 0])
    by_state = np.array([2 / 3, 4, 2 / 3, -4, -4 / 3, 0])
    by_gain = reached - value - (reached - value).mean()
    by_episode = np.array([8, 8, 0, 0, 0, 0]) - 8 / 3
    found = g2po_advantages(**rows, gamma=0.5, divide_by_std=False)
    assert_allclose(found, by_episode + by_state + by_gain)


@each_method
@given(st.lists(walks, min_size=1, max_size=6), st.randoms(use_true_random=False))
def test_groups_stay_apart_and_episodes_may_interleave(method, batch, rng):
    rows = rows_of(*batch)
    whole = method(**rows)
    alone = [each for each in batch if each[0] == batch[0][0]]
    assert_allclose(whole[np.array(rows["groups"]) == batch[0][0]], method(**rows_of(*alone)))
    turns = rng.sample(rows["episodes"], len(whole))
    order = np.argsort(np.argsort(turns, kind="stable"))
    mixed = {name: np.array(column)[order] for name, column in rows.items()}
    assert_allclose(method(**mixed), whole[order], atol=1e-6)


@each_method
def test_a_win_is_a_win_at_any_scale_of_reward(method):
    large, small = (rows_of((0, "abx", win), (0, "acd", 0), (0, "abd", 0)) for win in (10, 1))
    assert method(**large)[1] > 0.5
    assert_allclose(method(**small), method(**large), atol=1e-4)


@each_method
def test_groups_that_all_lose_and_no_rows_give_zeros(method):
    assert not method(**rows_of((0, "abc", 0), (0, "acb", 0))).any()
    assert method([], [], [], [], []).shape == (0,)


@each_method
@pytest.mark.parametrize("column", COLUMNS[1:])
def test_a_short_column_is_named(method, column):
    with pytest.raises(ValueError, match=f"^{column} must hold 2 ids"):
        method(**rows_of((0, "abc", 1)) | {column: ["a"]})
