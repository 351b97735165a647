"""G2PO (arXiv 2606.22995): a step is as good as the group found the state that it reaches."""

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from agentgym_roleagent.credit.returns import returns_by_episode
from agentgym_roleagent.credit.rows import Rows, check_next_states, means, normalise
from agentgym_roleagent.types import Floats


def g2po_advantages(
    rewards: ArrayLike,
    episodes: Iterable[Hashable],
    groups: Iterable[Hashable],
    states: Iterable[Hashable],
    next_states: Iterable[Hashable] | None = None,
    *,
    penalties: ArrayLike | None = None,
    gamma: float = 0.95,
    episode_weight: float = 1.0,
    state_weight: float = 1.0,
    divide_by_std: bool = True,
    baseline: str = "steps",
) -> Floats:
    """Return each step's advantage, A = episode_weight·A_E + state_weight·(A_S + A_G).

    A state's value V is the mean, over the group's steps from it, of their episode's total reward
    discounted by the steps left. V' is the value of the next row's state, or the total reward on a
    last row. A_S normalises V' among the steps from the same state, and A_G normalises V' - V over
    the group.

    Args:
        rewards, episodes, groups, states, penalties: As in `step_advantages`.
        next_states: Not used. It is taken so that one call suits HGPO, GraphGPO and G2PO.
        gamma, episode_weight, state_weight, divide_by_std, baseline: As in `step_advantages`.

    Both episodes reach the same state, so their first steps are equally good:

    >>> g2po_advantages([0, 1, 0, 0], [0, 0, 1, 1], [0] * 4, "abab", episode_weight=0).round(2)
    array([-0.  ,  1.93, -0.  , -1.93])
    """
    rows = Rows(rewards, episodes, groups, states, penalties)
    check_next_states(next_states, rows.count)
    last = rows.following < 0
    discounted = gamma * returns_by_episode(np.where(last, rows.total, 0), rows.episode, gamma)
    value = means(discounted, rows.state)
    reached = np.where(last, rows.total, value[rows.following])
    by_state = normalise(reached - rows.penalty, rows.state, divide_by_std)
    by_gain = normalise(reached - value, rows.group, divide_by_std)
    by_episode = rows.episode_advantage(baseline, divide_by_std)
    return episode_weight * by_episode + state_weight * (by_state + by_gain)
