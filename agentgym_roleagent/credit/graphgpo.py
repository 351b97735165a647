"""GraphGPO (arXiv 2605.26684): a step is as good as the state that it reaches is near a win."""

from collections.abc import Hashable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from agentgym_roleagent.credit.rows import (
    Codes,
    Rows,
    check_next_states,
    codes,
    listed,
    normalise,
    numbers,
    within,
)
from agentgym_roleagent.types import Floats


def graphgpo_advantages(
    rewards: ArrayLike,
    episodes: Iterable[Hashable],
    groups: Iterable[Hashable],
    states: Iterable[Hashable],
    next_states: Iterable[Hashable],
    *,
    penalties: ArrayLike | None = None,
    won: ArrayLike | None = None,
    decay: float = 0.1,
    goal_reward: float = 10.0,
    episode_weight: float = 1.0,
    state_weight: float = 1.0,
    divide_by_std: bool = True,
    baseline: str = "steps",
) -> Floats:
    """Return each step's advantage, A = episode_weight·A_E + state_weight·A_S.

    A group's steps are the edges of a graph, in which every win ends at one goal. A step scores
    goal_reward·decay^d, where d is the fewest steps from its next state to the goal, and A_S
    normalises that among the steps from the same state. Ids that merge different states invent
    shortcuts, so give the finest that you have.

    Args:
        rewards, episodes, groups, states, penalties: As in `step_advantages`.
        next_states: The state that each step led to.
        won: For each row, whether its episode was won. By default, a total reward above 0 is a win.
        decay: What each further step from the goal multiplies the score by. The authors take 0.2
            for WebShop.
        goal_reward: The score of a winning step.
        episode_weight, state_weight, divide_by_std, baseline: As in `step_advantages`.

    The loser's first step reached a state that the winner won from, so only its second is blamed:

    >>> steps = [0, 1, 0, 0], [0, 0, 1, 1], [0] * 4, "abab", ["b", "won", "b", "c"]
    >>> graphgpo_advantages(*steps, episode_weight=0).round(2)
    array([ 0.  ,  0.71,  0.  , -0.71])
    """
    if not 0 < decay < 1:
        raise ValueError(f"decay must be between 0 and 1; got {decay!r}.")
    states, next_states = listed(states), listed(next_states)
    rows = Rows(rewards, episodes, groups, states, penalties)
    check_next_states(next_states, rows.count)
    nodes = within(np.tile(rows.group, 2), codes("states", states + next_states, 2 * rows.count))
    winner = rows.total > 0 if won is None else numbers("won", won, rows.count) != 0
    start, end = np.split(nodes, 2)
    distance = _distances(start, end, rows.group, winner & (rows.following < 0))
    by_state = normalise(goal_reward * decay**distance - rows.penalty, rows.state, divide_by_std)
    by_episode = rows.episode_advantage(baseline, divide_by_std)
    return episode_weight * by_episode + state_weight * by_state


def _distances(start: Codes, end: Codes, group: Codes, wins: ArrayLike) -> Floats:
    """From each edge's end to the goal. With no path, 1 more than the group's farthest node."""
    goal = 2 * len(start)
    end = np.where(wins, goal, end)
    sources: dict[int, list[int]] = {}
    for source, target in zip(start.tolist(), end.tolist(), strict=True):
        sources.setdefault(target, []).append(source)
    found, queue = {goal: 0}, [goal]
    for node in queue:
        for source in sources.get(node, ()):
            if source not in found:
                found[source] = found[node] + 1
                queue.append(source)
    distance = np.full(goal + 1, -1.0)
    distance[[*found]] = [*found.values()]
    farthest = np.zeros(len(start))
    np.maximum.at(farthest, group, distance[start])
    return np.where(distance[end] < 0, farthest[group] + 1, distance[end])
