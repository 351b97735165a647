"""HGPO (arXiv 2602.22817): a step against those with the same recent states, at several depths."""

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from agentgym_roleagent.credit.advantages import step_returns
from agentgym_roleagent.credit.rows import EPSILON, Rows, check_next_states, normalise, within
from agentgym_roleagent.types import Floats

_NO_GAP = 1e-9


def hgpo_advantages(
    rewards: ArrayLike,
    episodes: Iterable[Hashable],
    groups: Iterable[Hashable],
    states: Iterable[Hashable],
    next_states: Iterable[Hashable] | None = None,
    *,
    penalties: ArrayLike | None = None,
    prediction_returns: ArrayLike | None = None,
    gamma: float = 0.95,
    levels: int = 3,
    divide_by_std: bool = True,
) -> Floats:
    """Return each step's advantage: a mean over levels k, each with the weight k + 1.

    Level k normalises the return among the group's steps that have the same last k states. A level
    that gives a step 0 is left out of its mean.

    Args:
        rewards, episodes, groups, states, penalties: As in `step_advantages`.
        next_states: Not used. It is taken so that one call suits HGPO, GraphGPO and G2PO.
        prediction_returns, gamma, divide_by_std: As in `step_advantages`.
        levels: The most states to look back over, the step's own included.

    >>> hgpo_advantages([0, 1, 0], ["won", "won", "lost"], [0, 0, 0], ["a", "b", "a"]).round(2)
    array([ 1.,  0., -1.])
    """
    if levels < 1:
        raise ValueError(f"levels must be at least 1; got {levels!r}.")
    rows = Rows(rewards, episodes, groups, states, penalties)
    check_next_states(next_states, rows.count)
    returns = step_returns(rows, prediction_returns, gamma)
    total, weights = np.zeros((2, rows.count))
    earlier, cohort = np.arange(rows.count), rows.state
    for level in range(1, levels + 1):
        deep_enough = earlier >= 0
        # A row with too few states behind it gets a cohort of its own, and so 0.
        context = np.where(deep_enough, rows.state[earlier], rows.count + np.arange(rows.count))
        cohort = within(cohort, context)
        counts = np.abs(normalise(returns, cohort, divide_by_std=False)) >= _NO_GAP
        total += (level + 1) * counts * normalise(returns, cohort, divide_by_std, ddof=0)
        weights += (level + 1) * counts
        earlier = np.where(deep_enough, rows.previous[earlier], -1)
    advantages: Floats = total / (weights + EPSILON)
    return advantages
