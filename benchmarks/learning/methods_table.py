"""The tables of `methods.py` and `methods_why.py`, from the results that they store."""

import itertools
import statistics
from typing import NamedTuple

import numpy as np

from agentgym_roleagent.report.intervals import over_seeds_and_tasks
from agentgym_roleagent.report.table import markdown, points

_FIGURES = ["Seeds", "Rate", "train/tuning", "Δ", "valid_seen", "Δ", "valid_unseen", "Δ"]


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
    arms = _by_arm(results)
    baseline = arms[results[0].arm]
    rows = [
        [arm, *_figures(runs, baseline), *_cost([*runs.values()], level)]
        for arm, runs in arms.items()
    ]
    return markdown(["Method", *_FIGURES, f"Episodes to {level:.0%}", "Seconds"], rows)


def against_baselines(results: list[Result], baselines: dict[str, str]) -> str:
    """A row for each arm that has been run, against its own baseline."""
    arms = _by_arm(results)
    rows = [
        [arm, baseline, *_figures(arms[arm], arms[baseline])]
        for arm, baseline in baselines.items()
        if arm in arms and baseline in arms
    ]
    return markdown(["Method", "Against", *_FIGURES], rows)


def search_table(results: list[Result]) -> str:
    """Success on `train/tuning` at each rate that was tried."""
    rates = sorted({each.rate for each in results})
    cells: dict[str, dict[float, str]] = {}
    for each in results:
        success = 100 * each.tuning.count("1") / len(each.tuning)
        cells.setdefault(each.arm, {})[each.rate] = f"{success:.1f}"
    rows = [[arm, *(own.get(rate, "") for rate in rates)] for arm, own in cells.items()]
    return markdown(["train/tuning by rate", *(f"{rate:g}" for rate in rates)], rows)


def _by_arm(results: list[Result]) -> dict[str, dict[int, Result]]:
    arms: dict[str, dict[int, Result]] = {}
    for each in results:
        arms.setdefault(each.arm, {})[each.seed] = each
    return arms


def _figures(runs: dict[int, Result], baseline: dict[int, Result]) -> list[str]:
    row = [str(len(runs)), f"{next(iter(runs.values())).rate:g}"]
    paired = sorted(runs.keys() & baseline.keys())
    for split in ("tuning", "seen", "unseen"):
        row += [f"{100 * _wins(runs, [*runs], split).mean():.1f}", ""]
        if paired and runs is not baseline:
            gap = over_seeds_and_tasks(_wins(runs, paired, split) - _wins(baseline, paired, split))
            row[-1] = points(gap.mean, gap.margin, "+")
    return row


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
