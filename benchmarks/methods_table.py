"""The table of `methods.py`, from the results that it stores."""

import itertools
import statistics
from typing import NamedTuple

import numpy as np

from agentgym_roleagent.report.intervals import over_seeds_and_tasks
from agentgym_roleagent.report.table import markdown, points


class Result(NamedTuple):
    arm: str
    rate: float
    seed: int
    settings: list[str]
    episodes: list[int]
    """Played before each evaluation."""
    curve: list[float]
    """Success on `valid_seen` at each evaluation."""
    seconds: int | None
    """CPU time of the whole run, unless it was resumed."""
    seen: str
    """A 1 or a 0 for each game, in the order of their ids. So are the next two."""
    tuning: str
    unseen: str


def table(results: list[Result], level: float) -> str:
    """The first arm is the baseline. Differences are paired by seed and game."""
    arms: dict[str, dict[int, Result]] = {}
    for each in results:
        arms.setdefault(each.arm, {})[each.seed] = each
    baseline = arms[results[0].arm]
    rows = []
    for arm, runs in arms.items():
        row = [arm, str(len(runs)), f"{next(iter(runs.values())).rate:g}"]
        paired = sorted(runs.keys() & baseline.keys())
        for split in ("tuning", "seen", "unseen"):
            row += [f"{100 * _wins(runs, [*runs], split).mean():.1f}", ""]
            if paired and runs is not baseline:
                gaps = _wins(runs, paired, split) - _wins(baseline, paired, split)
                gap = over_seeds_and_tasks(gaps)
                row[-1] = points(gap.mean, gap.margin, "+")
        rows.append([*row, *_cost([*runs.values()], level)])
    splits = ["train/tuning", "Δ", "valid_seen", "Δ", "valid_unseen", "Δ"]
    header = ["Method", "Seeds", "Rate", *splits, f"Episodes to {level:.0%}", "Seconds"]
    return markdown(header, rows)


def search_table(results: list[Result]) -> str:
    """Success on `train/tuning` at each rate that was tried."""
    rates = sorted({each.rate for each in results})
    cells: dict[str, dict[float, str]] = {}
    for each in results:
        success = 100 * each.tuning.count("1") / len(each.tuning)
        cells.setdefault(each.arm, {})[each.rate] = f"{success:.1f}"
    rows = [[arm, *(own.get(rate, "") for rate in rates)] for arm, own in cells.items()]
    return markdown(["train/tuning by rate", *(f"{rate:g}" for rate in rates)], rows)


def _wins(runs: dict[int, Result], seeds: list[int], split: str) -> np.ndarray:
    return np.array([[int(won) for won in getattr(runs[seed], split)] for seed in seeds], float)


def _cost(runs: list[Result], level: float) -> list[str]:
    """Where the mean curve, in straight lines, reaches the level. Seconds are at the mean pace."""
    played = np.mean([run.episodes for run in runs], axis=0)
    curve = np.mean([run.curve for run in runs], axis=0)
    paces = [run.seconds / run.episodes[-1] for run in runs if run.seconds is not None]
    for (start, low), (end, high) in itertools.pairwise(zip(played, curve, strict=True)):
        if max(low, high) >= level:
            episodes = start if low >= level else np.interp(level, [low, high], [start, end])
            return [
                f"{episodes:,.0f}",
                f"{episodes * statistics.fmean(paces):.0f}" if paces else "",
            ]
    return ["not reached", ""]
