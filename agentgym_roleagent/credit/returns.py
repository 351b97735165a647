"""Discounted returns, and World-In-Agent's multiplier (Wang et al., arXiv 2606.10917)."""

from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from agentgym_roleagent.types import Floats


def check_gamma(gamma: float) -> None:
    if not 0 <= gamma <= 1:
        raise ValueError(f"gamma must be in [0, 1]; got {gamma!r}.")


def discounted_returns(
    rewards: ArrayLike, episodes: Sequence[Hashable] | None = None, *, gamma: float = 0.95
) -> Floats:
    """G_t = r_t + gamma·G_{t+1}, with nothing after an episode's last row.

    `episodes` names each row's episode; they may interleave. Without it there is one episode.

    >>> discounted_returns([0, 0, 1], gamma=0.5)
    array([0.25, 0.5 , 1.  ])
    """
    check_gamma(gamma)
    returns = np.asarray(rewards, dtype=np.float64).tolist()
    owners = [None] * len(returns) if episodes is None else list(episodes)
    if len(owners) != len(returns):
        raise ValueError(f"episodes has {len(owners)} rows, and rewards has {len(returns)}.")
    following: dict[Hashable, float] = {}
    for row in reversed(range(len(returns))):
        owner = owners[row]
        returns[row] = following[owner] = returns[row] + gamma * following.get(owner, 0.0)
    return np.array(returns, dtype=np.float64)


def prediction_returns(scores: ArrayLike, *, gamma: float = 0.95, rescale: bool = True) -> Floats:
    """R_pre = sum over h of gamma^(h-1)·scores[t, h], from (T, H) scores to (T,).

    NaN marks a horizon that does not exist. The paper's sum leaves those out, which pays an agent
    for winning later; `rescale` scales the other terms up to the full weight.

    >>> prediction_returns([[1, 1], [1, np.nan]], gamma=0.5)
    array([1.5, 1.5])
    >>> prediction_returns([[1, 1], [1, np.nan]], gamma=0.5, rescale=False)
    array([1.5, 1. ])
    """
    check_gamma(gamma)
    table = np.asarray(scores, dtype=np.float64)
    if table.ndim != 2:
        raise ValueError(f"scores must have the shape (steps, horizon); got {table.shape}.")
    weights = float(gamma) ** np.arange(table.shape[1])
    total: Floats = np.nan_to_num(table) @ weights
    if rescale:
        present = ~np.isnan(table) @ weights
        total *= weights.sum() / np.where(present > 0, present, 1.0)
    return total


def modulated_returns(returns: Floats, prediction_returns: Floats) -> Floats:
    """R_t = G_t·(1 + R_pre). A negative G_t is left alone, or accuracy would be punished."""
    return np.where(returns > 0, returns * (1 + prediction_returns), returns)
