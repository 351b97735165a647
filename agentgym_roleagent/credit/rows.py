"""What the credit methods share: a checked table with a row a step, and means within cohorts."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agentgym_roleagent._support import check_choice
from agentgym_roleagent.types import Floats

Codes: TypeAlias = NDArray[np.intp]

EPSILON = 1e-6
_ROUNDING = 1e-12


class Rows:
    """`episode` and `state` number those of all groups together, from 0 and with no gaps."""

    def __init__(
        self,
        rewards: ArrayLike,
        episodes: Iterable[Hashable],
        groups: Iterable[Hashable],
        states: Iterable[Hashable],
        penalties: ArrayLike | None,
    ) -> None:
        rewards = np.asarray(rewards, dtype=np.float64)
        self.count = rewards.size
        self.reward = numbers("rewards", rewards, self.count)
        self.penalty = numbers("penalties", penalties, self.count)
        self.group = codes("groups", groups, self.count)
        self.episode = within(self.group, codes("episodes", episodes, self.count))
        self.state = within(self.group, codes("states", states, self.count))

    @functools.cached_property
    def total(self) -> Floats:
        """The total reward of each row's episode."""
        return np.bincount(self.episode, self.reward)[self.episode].astype(np.float64)

    @functools.cached_property
    def previous(self) -> Codes:
        """The row before each in its episode, or -1."""
        order, previous = np.argsort(self.episode, kind="stable"), np.full(self.count, -1)
        follows = self.episode[order[1:]] == self.episode[order[:-1]]
        previous[order[1:][follows]] = order[:-1][follows]
        return previous

    @functools.cached_property
    def following(self) -> Codes:
        """The row after each in its episode, or -1."""
        following, later = np.full(self.count, -1), np.flatnonzero(self.previous >= 0)
        following[self.previous[later]] = later
        return following

    def episode_advantage(self, baseline: str, divide_by_std: bool) -> Floats:
        """A_E: the total reward, normalised over the group's `episodes` or its `steps`."""
        check_choice("baseline", baseline, ("episodes", "steps"))
        if baseline == "steps":
            return normalise(self.total - self.penalty, self.group, divide_by_std)
        first = np.unique(self.episode, return_index=True)[1]
        penalty = np.bincount(self.episode, self.penalty) / np.bincount(self.episode)
        outcome = self.total[first] - penalty
        return normalise(outcome, self.group[first], divide_by_std)[self.episode]


def normalise(values: NDArray[Any], cohort: Codes, divide_by_std: bool, ddof: int = 1) -> Floats:
    """Centre, and perhaps scale, values within each cohort. Equal values give exactly 0."""
    sizes = np.bincount(cohort)
    # Measuring from one of the cohort's own values keeps rounding out of an all-equal cohort.
    origin = np.empty(len(sizes))
    origin[cohort] = values
    shifted = values - origin[cohort]
    shifted[np.abs(shifted) <= _ROUNDING * np.abs(values)] = 0
    centred: Floats = shifted - means(shifted, cohort)
    if divide_by_std:
        std = np.sqrt(np.bincount(cohort, centred**2) / np.maximum(sizes - ddof, 1))
        centred /= std[cohort] + EPSILON
    return centred


def means(values: Floats, cohort: Codes) -> Floats:
    """The mean of each row's cohort."""
    return np.bincount(cohort, values)[cohort] / np.bincount(cohort)[cohort]


def check_next_states(next_states: Iterable[Hashable] | None, rows: int) -> None:
    if next_states is not None and (count := len(list(next_states))) != rows:
        raise ValueError(f"next_states must hold {rows} ids, one a step; got {count}.")


def numbers(name: str, values: ArrayLike | None, rows: int) -> Floats:
    array = np.zeros(rows) if values is None else np.asarray(values, dtype=np.float64)
    if array.shape != (rows,):
        raise ValueError(f"{name} must hold {rows} numbers, one a step; got shape {array.shape}.")
    if not np.isfinite(array).all():
        row = np.flatnonzero(~np.isfinite(array))[0]
        raise ValueError(f"{name} must be finite; row {row} is {array[row]}.")
    return array


def listed(ids: Iterable[Hashable]) -> list[Hashable]:
    return ids.tolist() if hasattr(ids, "tolist") else list(ids)


def codes(name: str, ids: Iterable[Hashable], rows: int) -> Codes:
    plain = listed(ids)
    # The usual ids need no call each, which would take longer than all the arithmetic.
    if not set(map(type, plain)) <= {int, str}:
        plain = [*map(_by_value, plain)]
    known = defaultdict[Hashable, int](itertools.count().__next__)
    found = np.fromiter(map(known.__getitem__, plain), dtype=np.intp)
    if len(found) != rows:
        raise ValueError(f"{name} must hold {rows} ids, one a step; got {len(found)}.")
    return found


def _by_value(key: Any) -> Any:
    """Turn tensors, which hash by identity, and arrays, which do not hash, into plain values."""
    if hasattr(key, "tolist"):
        key = key.tolist()
    if isinstance(key, list | tuple):
        return tuple(map(_by_value, key))
    if isinstance(key, frozenset):
        return frozenset(map(_by_value, key))
    return key


def within(group: Codes, ids: Codes) -> Codes:
    """Renumber so that equal ids in different groups are told apart."""
    return np.unique(group * (ids.max(initial=0) + 1) + ids, return_inverse=True)[1]
