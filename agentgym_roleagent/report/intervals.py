"""Means with 95% intervals, for the few seeds that an RL experiment has."""

import collections
import math
import statistics
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from agentgym_roleagent.types import Floats

_Task = TypeVar("_Task", bound=Hashable)
_Z = 1.959964
_Z_FOR_POWER, _MOST_SEEDS = 0.841621, 1000
_ROUNDING = 1e-12
_T_FOR_FEW_DEGREES = (12.706, 4.303, 3.182, 2.776, 2.571)


@dataclass(frozen=True, slots=True)
class Estimate:
    mean: float
    margin: float | None
    """Half the width of the 95% interval. One seed gives none."""

    @property
    def beyond_noise(self) -> bool:
        """The one test of a difference, on every page and in every table."""
        return self.margin is not None and abs(self.mean) > self.margin


def tries_of(outcomes: Iterable[tuple[_Task, bool]]) -> dict[_Task, list[bool]]:
    tries = collections.defaultdict(list)
    for task, success in outcomes:
        tries[task].append(success)
    return dict(tries)


def paired_over_tasks(gains: Sequence[float]) -> Estimate:
    """The mean of each task's change in success.

    A few tasks can all agree by luck, so their spread is taken with one made-up win and one
    made-up loss. It then takes six changed tasks to be beyond noise, as in a sign test.
    """
    tasks, mean = len(gains), float(np.mean(gains))
    if tasks < 2:
        return Estimate(mean, None)
    squares = float(((np.array([*gains, 1.0, -1.0]) - mean) ** 2).sum())
    return Estimate(mean, student_t(tasks - 1) * math.sqrt(squares / (tasks - 1) / tasks))


def over_seeds(values: Sequence[float] | Floats) -> Estimate:
    return over_seeds_and_tasks(np.asarray(values, dtype=np.float64)[:, None])


def over_seeds_and_tasks(table: Floats) -> Estimate:
    """The mean of a (seeds, tasks) table, treating both as samples.

    Seeds that share their tasks also share those tasks' luck, which the spread between seeds
    cannot show. A two-way analysis of variance estimates that part, and it is added.
    """
    return _with_margin(table.mean(axis=0), [table])


def difference_of(ours: Floats, theirs: Floats) -> Estimate:
    """Of two (seeds, tasks) tables with the same tasks. As many seeds are paired, row by row."""
    if len(ours) == len(theirs):
        return over_seeds_and_tasks(ours - theirs)
    return _with_margin(ours.mean(axis=0) - theirs.mean(axis=0), [ours, theirs])


def _with_margin(by_task: Floats, tables: Sequence[Floats]) -> Estimate:
    tasks, mean = len(by_task), float(by_task.mean())
    if min(map(len, tables)) < 2:
        return Estimate(mean, None)
    # Each part is a squared margin, since each has its own degrees of freedom.
    of_seeds = sum(
        float(table.mean(axis=1).var(ddof=1)) / len(table) * student_t(len(table) - 1) ** 2
        for table in tables
    )
    if tasks == 1:
        return Estimate(mean, math.sqrt(of_seeds))
    noise, scale = sum(map(_noise_in_a_task, tables)), student_t(tasks - 1) ** 2 / tasks
    of_tasks = max(float(by_task.var(ddof=1)) - noise, 0.0) * scale
    # A few seeds can agree by luck, more closely than the noise of single episodes allows.
    return Estimate(mean, math.sqrt(max(of_seeds, noise * scale) + of_tasks))


def seeds_needed(differences: Floats, gap: float) -> float:
    """With so many, a true difference of `gap` would be beyond noise four times in five.

    `differences` is a (seeds, tasks) table, whose spread is taken to hold. The result is infinite
    if the tasks are too few for any number of seeds.
    """
    (seeds, tasks), noise = differences.shape, _noise_in_a_task(differences)
    of_a_seed = max(float(differences.mean(axis=1).var(ddof=1)), noise * seeds / tasks)
    of_tasks = max(float(differences.mean(axis=0).var(ddof=1)) - noise, 0.0) / tasks
    for count in range(2, _MOST_SEEDS):
        of_seeds = of_a_seed / count
        margin = math.sqrt(
            of_seeds * student_t(count - 1) ** 2 + of_tasks * student_t(tasks - 1) ** 2
        )
        if margin + _Z_FOR_POWER * math.sqrt(of_seeds) <= gap:
            return count
    return math.inf


def _noise_in_a_task(table: Floats) -> float:
    """The variance of a task's mean that neither the seed nor the task explains."""
    seeds, tasks = table.shape
    residuals = table - table.mean(axis=1)[:, None] - table.mean(axis=0) + table.mean()
    return float((residuals**2).sum() / (seeds - 1) / (tasks - 1) / seeds)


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


def passes(
    estimate: Callable[[int, int, int], float], tries: Iterable[Sequence[bool]]
) -> dict[str, Any]:
    """`pass_at` or `pass_all` for each k, over the tasks that have as many tries."""
    counts, found = [(sum(each), len(each)) for each in tries], {}
    for k in range(1, max((tries for _, tries in counts), default=0) + 1):
        usable = [(wins, tries) for wins, tries in counts if tries >= k]
        shares = [estimate(k, wins, tries) for wins, tries in usable]
        interval = over_tasks(shares, sum(tries for _, tries in usable) / k)
        found[str(k)] = {
            "mean": statistics.fmean(shares),
            "interval": interval,
            "tasks": len(usable),
        }
    return found


def worth_showing(largest: int) -> list[int]:
    """The values of k for a table: the powers of two, and the largest."""
    return sorted({2**power for power in range(largest.bit_length())} | {largest})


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
