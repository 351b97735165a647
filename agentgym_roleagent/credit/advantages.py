"""The advantages of GRPO, GiGPO (Feng et al., arXiv 2505.10978) and Role-Agent."""

from collections.abc import Hashable, Iterable

from numpy.typing import ArrayLike

from agentgym_roleagent.credit.returns import modulated_returns, returns_by_episode
from agentgym_roleagent.credit.rows import Rows, normalise, numbers
from agentgym_roleagent.types import Floats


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
    rows = Rows(rewards, episodes, groups, states, penalties)
    by_episode = rows.episode_advantage(baseline, divide_by_std)
    returns = step_returns(rows, prediction_returns, gamma)
    by_state = normalise(returns, rows.state, divide_by_std)
    return episode_weight * by_episode + state_weight * by_state


def step_returns(rows: Rows, prediction_returns: ArrayLike | None, gamma: float) -> Floats:
    """G_t·(1 + R_pre), less the row's penalty."""
    earned = numbers("prediction_returns", prediction_returns, rows.count)
    returns = returns_by_episode(rows.reward, rows.episode, gamma)
    return modulated_returns(returns, earned) - rows.penalty
