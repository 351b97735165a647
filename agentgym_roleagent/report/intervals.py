"""Means with 95% intervals, for the few seeds that an RL experiment has."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from agentgym_roleagent.types import Floats

_Z = 1.959964
_ROUNDING = 1e-12
_T_FOR_FEW_DEGREES = (12.706, 4.303, 3.182, 2.776, 2.571)


@dataclass(frozen=True, slots=True)
class Estimate:
    mean: float
    margin: float | None
    """Half the width of the 95% interval. One seed gives none."""


def over_seeds(values: Sequence[float] | Floats) -> Estimate:
    return over_seeds_and_tasks(np.asarray(values, dtype=np.float64)[:, None])


def over_seeds_and_tasks(table: Floats) -> Estimate:
    """The mean of a (seeds, tasks) table, treating both as samples.

    Seeds that share their tasks also share those tasks' luck, which the spread between seeds
    cannot show. A two-way analysis of variance estimates that part, and it is added.
    """
    seeds, tasks = table.shape
    mean = float(table.mean())
    if seeds < 2:
        return Estimate(mean, None)
    by_seed, by_task = table.mean(axis=1), table.mean(axis=0)
    # Each part is a squared margin, since each has its own degrees of freedom.
    of_seeds = float(by_seed.var(ddof=1)) / seeds * student_t(seeds - 1) ** 2
    if tasks == 1:
        return Estimate(mean, math.sqrt(of_seeds))
    residual = float(((table - by_seed[:, None] - by_task + mean) ** 2).sum())
    noise = residual / (seeds - 1) / (tasks - 1) / seeds
    scale = student_t(tasks - 1) ** 2 / tasks
    of_tasks = max(float(by_task.var(ddof=1)) - noise, 0.0) * scale
    # A few seeds can agree by luck, more closely than the noise of single episodes allows.
    return Estimate(mean, math.sqrt(max(of_seeds, noise * scale) + of_tasks))


def wilson(wins: float, tries: float) -> tuple[float, float]:
    """Wilson's score interval for a success rate, which holds up near 0 and 1."""
    rate, spread = wins / tries, _Z**2 / tries
    margin = math.sqrt(spread * rate * (1 - rate) + spread**2 / 4)
    low, high = ((rate + spread / 2 + side * margin) / (1 + spread) for side in (-1, 1))
    return max(low, 0.0), min(high, 1.0)


def over_tasks(shares: Sequence[float], most_tries: float) -> tuple[float, float]:
    """The interval for a mean of shares, one for each task, from `most_tries` tries in all.

    Tries at one task are alike, so this is Wilson's for as many tries as would have the spread that
    the shares show (Kish's effective sample size).
    """
    tasks, mean = len(shares), float(np.mean(shares))
    variance = float(np.var(shares, ddof=1)) if tasks > 1 else 0.0
    tries = float(tasks)
    if variance > _ROUNDING:
        # That spread is itself an estimate, which Student's t allows for.
        tries = tasks * mean * (1 - mean) / variance * (_Z / student_t(tasks - 1)) ** 2
    tries = min(max(tries, tasks), most_tries)
    return wilson(mean * tries, tries)


def sign_test(better: int, worse: int) -> float:
    """The chance of a split as uneven as this, either way, if each task's change were a coin's.

    For one try at each task, it is McNemar's exact test.
    """
    changed, ways, tail = better + worse, 1, 0
    for count in range(min(better, worse) + 1):
        tail += ways
        ways = ways * (changed - count) // (count + 1)
    return min(2 * tail / (1 << changed), 1.0)


def pass_at(k: int, wins: int, tries: int) -> float:
    """The chance that any of k tries wins, without bias (Chen et al., arXiv 2107.03374)."""
    return 1 - math.comb(tries - wins, k) / math.comb(tries, k)


def pass_all(k: int, wins: int, tries: int) -> float:
    """pass^k, the chance that all of k tries win (Yao et al., arXiv 2406.12045)."""
    return math.comb(wins, k) / math.comb(tries, k)


def student_t(degrees: int) -> float:
    """The 97.5% quantile: tabled, and then by its expansion in 1/degrees."""
    if degrees <= len(_T_FOR_FEW_DEGREES):
        return _T_FOR_FEW_DEGREES[degrees - 1]
    return _Z + 2.3723 / degrees + 2.8225 / degrees**2 + 2.5558 / degrees**3
