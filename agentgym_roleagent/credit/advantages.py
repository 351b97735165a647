"""The advantages of GRPO, GiGPO (Feng et al., arXiv 2505.10978) and Role-Agent."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agentgym_roleagent._support import check_choice
from agentgym_roleagent.credit.returns import modulated_returns, returns_by_episode
from agentgym_roleagent.types import Floats

_EPSILON = 1e-6
_ROUNDING = 1e-12


def step_advantages(
    rewards: ArrayLike,
    episodes: Iterable[Hashable],
    groups: Iterable[Hashable],
    states: Iterable[Hashable],
    *,
    penalties: ArrayLike | None = None,
    prediction_returns: ArrayLike | None = None,
    gamma: float = 0.95,
    episode_weight: float = 1.0,
    state_weight: float = 1.0,
    divide_by_std: bool = True,
    baseline: str = "episodes",
) -> Floats:
    """Return each step's advantage, A = episode_weight·A_E + state_weight·A_S.

    A_E normalises an episode's total reward within its group. A_S normalises the return
    G_t·(1 + R_pre) among the group's steps that start from the same state. GRPO is
    `state_weight=0`, GiGPO is the default, and Role-Agent adds `prediction_returns`.

    Args:
        rewards: One row a step. An episode's rows are in time order; episodes may interleave.
        episodes: Each row's episode. Ids need only be unique within a group.
        groups: Each row's group: the episodes of one task.
        states: The state that each step started from. Here, as in `episodes` and `groups`,
            tensors and arrays are compared by their values.
        penalties: Positive costs, taken from that row alone after discounting.
        prediction_returns: World-In-Agent's R_pre.
        gamma: The discount of the return G_t, from 0 to 1.
        episode_weight: The weight of A_E.
        state_weight: The weight of A_S.
        divide_by_std: Whether to divide by the standard deviation, after taking off the mean.
        baseline: Take A_E's mean and std over `episodes`, as the papers do, or over `steps`, as
            verl-agent does, so that long episodes weigh more.

    >>> step_advantages([0, 1, 0], ["won", "won", "lost"], [0, 0, 0], ["a", "b", "a"]).round(2)
    array([ 1.41,  0.71, -1.41])
    """
    check_choice("baseline", baseline, ("episodes", "steps"))
    rewards = np.asarray(rewards, dtype=np.float64)
    rows = rewards.size
    reward = _numbers("rewards", rewards, rows)
    penalty = _numbers("penalties", penalties, rows)
    prediction_return = _numbers("prediction_returns", prediction_returns, rows)
    group = _codes("groups", groups, rows)
    episode = _within(group, _codes("episodes", episodes, rows))
    state = _within(group, _codes("states", states, rows))
    if rows == 0:
        return reward

    total = np.bincount(episode, reward)
    if baseline == "steps":
        by_episode = _normalise(total[episode] - penalty, group, divide_by_std)
    else:
        group_of_episode = np.empty(len(total), dtype=np.intp)
        group_of_episode[episode] = group
        outcome = total - np.bincount(episode, penalty) / np.bincount(episode)
        by_episode = _normalise(outcome, group_of_episode, divide_by_std)[episode]

    returns = returns_by_episode(reward, episode, gamma)
    returns = modulated_returns(returns, prediction_return) - penalty
    return episode_weight * by_episode + state_weight * _normalise(returns, state, divide_by_std)


def _normalise(values: NDArray[Any], cohort: NDArray[np.intp], divide_by_std: bool) -> Floats:
    """Centre, and perhaps scale, values within each cohort. Equal values give exactly 0."""
    sizes = np.bincount(cohort)
    # Measuring from one of the cohort's own values keeps rounding out of an all-equal cohort.
    origin = np.empty(len(sizes))
    origin[cohort] = values
    shifted = values - origin[cohort]
    shifted[np.abs(shifted) <= _ROUNDING * np.abs(values)] = 0
    centred: Floats = shifted - (np.bincount(cohort, shifted) / sizes)[cohort]
    if divide_by_std:
        std = np.sqrt(np.bincount(cohort, centred**2) / np.maximum(sizes - 1, 1))
        centred /= std[cohort] + _EPSILON
    return centred


def _numbers(name: str, values: ArrayLike | None, rows: int) -> Floats:
    array = np.zeros(rows) if values is None else np.asarray(values, dtype=np.float64)
    if array.shape != (rows,):
        raise ValueError(f"{name} must hold {rows} numbers, one a step; got shape {array.shape}.")
    if not np.isfinite(array).all():
        row = np.flatnonzero(~np.isfinite(array))[0]
        raise ValueError(f"{name} must be finite; row {row} is {array[row]}.")
    return array


def _codes(name: str, ids: Iterable[Hashable], rows: int) -> NDArray[np.intp]:
    plain = ids.tolist() if hasattr(ids, "tolist") else list(ids)
    # The usual ids need no call each, which would take longer than all the arithmetic.
    if not set(map(type, plain)) <= {int, str}:
        plain = map(_by_value, plain)
    numbers = defaultdict[Hashable, int](itertools.count().__next__)
    codes = np.fromiter(map(numbers.__getitem__, plain), dtype=np.intp)
    if len(codes) != rows:
        raise ValueError(f"{name} must hold {rows} ids, one a step; got {len(codes)}.")
    return codes


def _by_value(key: Any) -> Any:
    """Turn tensors, which hash by identity, and arrays, which do not hash, into plain values."""
    if hasattr(key, "tolist"):
        key = key.tolist()
    if isinstance(key, list | tuple):
        return tuple(map(_by_value, key))
    if isinstance(key, frozenset):
        return frozenset(map(_by_value, key))
    return key


def _within(group: NDArray[np.intp], codes: NDArray[np.intp]) -> NDArray[np.intp]:
    """Renumber so that equal ids in different groups are told apart."""
    return np.unique(group * len(codes) + codes, return_inverse=True)[1]
