"""Discounted returns, and World-In-Agent's multiplier (Wang et al., arXiv 2606.10917)."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agentgym_roleagent.types import Floats


def check_gamma(gamma: float) -> None:
    if not 0 <= gamma <= 1:
        raise ValueError(f"gamma must be in [0, 1]; got {gamma!r}.")


def discounted_returns(rewards: ArrayLike, *, gamma: float = 0.95) -> Floats:
    """Return G_t = r_t + gamma·G_{t+1} for each step of one episode, with nothing after the last.

    Args:
        rewards: One number a step, in time order.
        gamma: The discount, from 0 to 1.

    >>> discounted_returns([0, 0, 1], gamma=0.5)
    array([0.25, 0.5 , 1.  ])
    """
    values = np.asarray(rewards, dtype=np.float64)
    if values.ndim != 1:
        raise ValueError(f"rewards must hold one number a step; got shape {values.shape}.")
    return returns_by_episode(values, np.zeros(len(values), dtype=np.intp), gamma)


def returns_by_episode(rewards: Floats, episode: NDArray[np.intp], gamma: float) -> Floats:
    """`discounted_returns` for the rows of many episodes, which may interleave."""
    check_gamma(gamma)
    order = np.argsort(episode, kind="stable")
    sums, owner = rewards[order], episode[order]
    # Each pass doubles the number of later rewards that a row's sum covers.
    span = 1
    while (same_episode := owner[:-span] == owner[span:]).any():
        sums[:-span] += np.where(same_episode, gamma**span * sums[span:], 0.0)
        span *= 2
    returns = np.empty_like(sums)
    returns[order] = sums
    return returns


def prediction_returns(scores: ArrayLike, *, gamma: float = 0.95, rescale: bool = True) -> Floats:
    """Return each step's R_pre = sum over h of gamma^(h-1)·scores[t, h], with the shape (T,).

    Args:
        scores: (T, H) how well step t predicted the observation h steps ahead. NaN marks a horizon
            that does not exist.
        gamma: The discount of further horizons, from 0 to 1.
        rescale: Scale a row with NaNs up to the full weight. The paper's sum just leaves them out,
            which pays an agent for winning later.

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
