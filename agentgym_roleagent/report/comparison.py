"""Compares arms of runs on the held-out tasks that all of them played."""

import collections
import itertools
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from agentgym_roleagent._support import check_choice
from agentgym_roleagent.report.arms import into_arms
from agentgym_roleagent.report.intervals import Estimate, over_seeds, over_seeds_and_tasks
from agentgym_roleagent.report.runs import Run
from agentgym_roleagent.types import Floats

_ROUNDING = 1e-9


@dataclass(frozen=True, slots=True)
class Arm:
    name: str
    seeds: tuple[int, ...]
    curve: dict[int, Estimate]
    """Held-out success after each count of training episodes at which every seed has it."""
    difference: Estimate | None
    """Final success less the baseline's, paired by seed and task."""
    curve_difference: Estimate | None
    """The same for the mean of the evaluations after the start, which is less noisy."""
    episodes_to_target: float | None
    overhead: float | None
    """Time in prediction, the curriculum and forecasting, as a share of the rest."""
    runs: tuple[Run, ...]


@dataclass(frozen=True, slots=True)
class Comparison:
    task_sets: tuple[str, ...]
    tasks: int
    """How many tasks every run played. With none, each run is scored on its own."""
    baseline: str
    target: float
    arms: tuple[Arm, ...]
    warnings: tuple[str, ...]


def compare(runs: Sequence[Run], baseline: str | None, target: float | None) -> Comparison:
    """The baseline defaults to grpo or else the first arm, and the target to its final success."""
    if target is not None and not 0 < target <= 1:
        raise ValueError(f"The target is a fraction above 0 and at most 1; got {target!r}.")
    arms = into_arms(runs)
    baseline = baseline or min(arms, key=lambda name: (name != "grpo", name.split()[0] != "grpo"))
    check_choice("The baseline", baseline, arms)
    played = [{*outcomes} for run in runs for outcomes in run.outcomes.values()]
    tasks = sorted(set.intersection(*played))
    curves = {name: _curve(name, members, tasks) for name, members in arms.items()}
    target = target or curves[baseline][max(curves[baseline])].mean

    summaries = []
    for name, members in arms.items():
        ours, theirs = [*curves[name]], [*curves[baseline]]
        shared = [point for point in ours if point and point in theirs]
        final = average = None
        if tasks and name != baseline:
            pairs = _pairs(members, arms[baseline])
            final = _difference(pairs, [(ours[-1], theirs[-1])], tasks)
            average = _difference(pairs, [(point, point) for point in shared], tasks)
        extra = sum(run.method_seconds for run in members)
        rest = sum(run.seconds for run in members) - extra
        seeds = tuple(sorted(run.seed for run in members))
        curve = {
            round(statistics.fmean(run.played[point] for run in members)): estimate
            for point, estimate in curves[name].items()
        }
        reached = _first_reaching(target, curve)
        overhead = extra / rest if rest else None
        summaries.append(Arm(name, seeds, curve, final, average, reached, overhead, (*members,)))
    task_sets = tuple(dict.fromkeys(run.eval_set for run in runs))
    warnings = tuple(_warnings(runs, arms, len(tasks)))
    return Comparison(task_sets, len(tasks), baseline, target, tuple(summaries), warnings)


def _wins(run: Run, point: int, tasks: Sequence[str]) -> Floats:
    outcomes = run.outcomes[point]
    return np.array([outcomes[task] for task in tasks or outcomes], dtype=np.float64)


def _curve(name: str, runs: Sequence[Run], tasks: Sequence[str]) -> dict[int, Estimate]:
    points = sorted(set.intersection(*({*run.outcomes} for run in runs)))
    if not points:
        raise ValueError(f"The runs of {name} were never evaluated at the same iteration.")
    return {
        point: over_seeds([_wins(run, point, tasks).mean() for run in runs]) for point in points
    }


def _pairs(runs: Sequence[Run], baselines: Sequence[Run]) -> list[tuple[Run, Run]]:
    """Equal seeds go together, and any others in order."""
    shared = {run.seed for run in runs} & {run.seed for run in baselines}
    ours, theirs = (
        sorted(each, key=lambda run: (run.seed not in shared, run.seed))
        for each in (runs, baselines)
    )
    return list(zip(ours, theirs, strict=False))


def _difference(
    pairs: Sequence[tuple[Run, Run]], points: Sequence[tuple[int, int]], tasks: Sequence[str]
) -> Estimate | None:
    table = [
        [_wins(run, ours, tasks) - _wins(other, theirs, tasks) for ours, theirs in points]
        for run, other in pairs
    ]
    return over_seeds_and_tasks(np.mean(table, axis=1)) if points else None


def _first_reaching(target: float, curve: Mapping[int, Estimate]) -> float | None:
    """Where the mean curve, drawn with straight lines, first reaches `target`."""
    points = [(episodes, estimate.mean) for episodes, estimate in curve.items()]
    if points[0][1] >= target - _ROUNDING:
        return points[0][0]
    for (start, low), (end, high) in itertools.pairwise(points):
        if high >= target - _ROUNDING:
            return start + (end - start) * (target - low) / (high - low)
    return None


def _warnings(runs: Sequence[Run], arms: Mapping[str, Sequence[Run]], shared: int) -> Iterator[str]:
    aspects: dict[str, Callable[[Run], object]] = {
        "held-out task set": lambda run: f"{len(run.outcomes[run.budget])} of {run.eval_set}",
        "training task set": _training_tasks,
        "budget of training episodes": lambda run: run.budget,
        "evaluation's step limit": lambda run: run.settings.get(
            "eval.env.max_episode_steps", run.settings.get("env.max_episode_steps", "the env's")
        ),
        "evaluation's temperature": lambda run: run.settings.get("eval.temperature"),
    }
    for aspect, read in aspects.items():
        by_value = collections.defaultdict(list)
        for run in runs:
            if (value := read(run)) is not None:
                by_value[str(value)].append(str(run.path))
        if len(by_value) > 1:
            sides = [f"{value} in {_some(paths)}" for value, paths in by_value.items()]
            yield f"The runs differ in {aspect}: {'; '.join(sides)}."
    if len(arms) > 1 and any(run.played[run.budget] > run.budget for run in runs):
        yield "Dynamic sampling played further episodes, and Δ compares equal iterations."
    if not shared:
        yield "No held-out task is in every run, so the arms cannot be paired."
    elif any(len(outcomes) > shared for run in runs for outcomes in run.outcomes.values()):
        yield f"Only the {shared} held-out tasks that every run played are counted."
    if unfinished := [str(run.path) for run in runs if not run.finished]:
        yield f"Not finished: {_some(unfinished)}."
    if len({frozenset(run.seed for run in members) for members in arms.values()}) > 1:
        yield "The arms differ in their seeds, and a difference uses only runs that pair up."
    if single := [name for name, members in arms.items() if len(members) < 2]:
        yield f"One seed gives no interval: {_some(single)}."


def _training_tasks(run: Run) -> str | None:
    games = run.settings.get("env.games")
    return f"{games} of {run.train_set}" if games and run.train_set else run.train_set


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
