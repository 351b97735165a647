"""Compares arms of runs on the held-out tasks that all of them played."""

import collections
import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from agentgym_roleagent._support import check_choice
from agentgym_roleagent.report.arms import into_arms
from agentgym_roleagent.report.intervals import Estimate, difference_of, over_seeds, seeds_needed
from agentgym_roleagent.report.runs import Run, points_of_all
from agentgym_roleagent.types import Floats

_ROUNDING = 1e-9
# Dynamic sampling decides as it goes how much to play, so its budget can be matched only so well.
_ABOUT_AS_MANY = 1.05


@dataclass(frozen=True, slots=True)
class Arm:
    name: str
    seeds: tuple[int, ...]
    control_seeds: tuple[int, ...]
    """Those of the baseline's runs that it is measured against."""
    curve: dict[int, Estimate]
    """Held-out success after each count of training episodes at which every seed has it."""
    difference: Estimate | None
    """Final success less the baseline's, paired by seed and task."""
    curve_difference: Estimate | None
    """The same for the mean of the curve at equal episodes, which is less noisy."""
    episodes_to_target: float | None
    overhead: float | None
    """Time in the method's own phases, as a share of the rest."""
    runs: tuple[Run, ...]

    @property
    def end(self) -> Estimate | None:
        return [*self.curve.values()][-1] if _has_an_end(self.runs) else None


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
    return compare_arms(into_arms(runs), baseline, target, {})


def compare_arms(
    named: Mapping[str, Sequence[Run]],
    baseline: str | None,
    target: float | None,
    planned_seeds: Mapping[str, Sequence[int]],
) -> Comparison:
    """An arm in `planned_seeds` is measured against the baseline's runs with those seeds."""
    if target is not None and not 0 < target <= 1:
        raise ValueError(f"The target is a fraction above 0 and at most 1; got {target!r}.")
    every_run = [run for own in named.values() for run in own]
    arms = {name: _furthest(own) for name, own in named.items()}
    counted = {run.path for own in arms.values() for run in own}
    runs = [run for run in every_run if run.path in counted]
    baseline = baseline or min(arms, key=lambda name: (name != "grpo", name.split()[0] != "grpo"))
    check_choice("The baseline", baseline, arms)
    played = [{*outcomes} for run in runs for outcomes in run.outcomes.values()]
    tasks = sorted(set.intersection(*played))
    curves = {name: _curve(name, members, tasks) for name, members in arms.items()}
    target = target or curves[baseline][max(curves[baseline])].mean

    summaries = []
    for name, members in arms.items():
        controls = [run for run in arms[baseline] if run.seed in planned_seeds.get(name, ())]
        controls = controls or arms[baseline]
        final = average = None
        if tasks and name != baseline and _has_an_end(members) and _has_an_end(controls):
            own, others = _in_pairs(members, controls)
            final = difference_of(_ends(own, tasks), _ends(others, tasks))
            if shared := _where_both_reach([*curves[name]], [*curves[baseline]]):
                average = difference_of(_means(own, shared, tasks), _means(others, shared, tasks))
        extra = sum(run.method_seconds for run in members)
        rest = sum(run.seconds for run in members) - extra
        seeds, control_seeds = _seeds(members), _seeds(controls)
        curve = curves[name]
        reached = _first_reaching(target, curve)
        overhead = extra / rest if rest else None
        summaries.append(
            Arm(name, seeds, control_seeds, curve, final, average, reached, overhead, (*members,))
        )
    task_sets = tuple(dict.fromkeys(run.eval_set for run in runs))
    warnings = tuple(_warnings(runs, summaries, len(tasks)))
    if left_out := [str(run.path) for run in every_run if run.path not in counted]:
        warnings += (f"Not finished, and so left out: {_some(left_out)}.",)
    return Comparison(task_sets, len(tasks), baseline, target, tuple(summaries), warnings)


def seeds_to_tell(comparison: Comparison, gap: float) -> dict[str, float]:
    """For each arm that has a spread: `seeds_needed` to tell it from the baseline."""
    arms = {arm.name: arm.runs for arm in comparison.arms}
    baseline, needed = arms.pop(comparison.baseline), {}
    for name, runs in arms.items():
        shared = {run.seed for run in runs} & {run.seed for run in baseline}
        pairs = [each[: len(shared)] for each in _in_pairs(runs, baseline)]
        played = [{*run.outcomes[run.budget]} for each in pairs for run in each]
        if len(shared) > 1 and len(tasks := sorted(set.intersection(*played))) > 1:
            ours, theirs = (np.array([_wins(r, r.budget, tasks) for r in each]) for each in pairs)
            needed[name] = seeds_needed(ours - theirs, gap)
    return needed


def _seeds(runs: Sequence[Run]) -> tuple[int, ...]:
    return tuple(sorted(run.seed for run in runs))


def _wins(run: Run, point: int, tasks: Sequence[str]) -> Floats:
    outcomes = run.outcomes[point]
    return np.array([statistics.fmean(outcomes[task]) for task in tasks or outcomes])


def _curve(name: str, runs: Sequence[Run], tasks: Sequence[str]) -> dict[int, Estimate]:
    if not (points := points_of_all(runs)):
        raise ValueError(f"The runs of {name} were never evaluated at the same iteration.")
    curve = {}
    for point in points:
        played = round(statistics.fmean(run.played[point] for run in runs))
        curve[played] = over_seeds([_wins(run, point, tasks).mean() for run in runs])
    return curve


def _furthest(runs: Sequence[Run]) -> list[Run]:
    """A seed that is behind would hold the whole arm's end back to where it is."""
    finished, begun = [run for run in runs if run.finished], [run for run in runs if run.budget]
    return finished or begun or [*runs]


def _has_an_end(runs: Sequence[Run]) -> bool:
    return runs[0].finished or any(points_of_all(runs))


def _in_pairs(runs: Sequence[Run], baselines: Sequence[Run]) -> list[list[Run]]:
    """Equal seeds first, and then any others in order."""
    shared = {run.seed for run in runs} & {run.seed for run in baselines}
    return [
        sorted(each, key=lambda run: (run.seed not in shared, run.seed))
        for each in (runs, baselines)
    ]


def _ends(runs: Sequence[Run], tasks: Sequence[str]) -> Floats:
    """(seeds, tasks)."""
    last = points_of_all(runs)[-1]
    return np.array([_wins(run, last, tasks) for run in runs])


def _where_both_reach(ours: Sequence[int], theirs: Sequence[int]) -> list[int]:
    """The counts of episodes of the sparser curve, which a straight line would wrong the more."""
    reach = _ABOUT_AS_MANY * min(ours[-1], theirs[-1])
    within = ([count for count in curve if 0 < count <= reach] for curve in (theirs, ours))
    return min(within, key=len)


def _means(runs: Sequence[Run], counts: Sequence[int], tasks: Sequence[str]) -> Floats:
    """(seeds, tasks): the mean over these counts of episodes."""
    curves = ([_wins_after(run, count, tasks) for count in counts] for run in runs)
    return np.array([np.mean(curve, axis=0) for curve in curves])


def _wins_after(run: Run, episodes: int, tasks: Sequence[str]) -> Floats:
    """On the straight line between the evaluations on either side."""
    points = sorted(run.outcomes)
    place = float(np.interp(episodes, [run.played[each] for each in points], range(len(points))))
    before, after = (_wins(run, points[side(place)], tasks) for side in (math.floor, math.ceil))
    return before + (after - before) * (place % 1)


def _first_reaching(target: float, curve: Mapping[int, Estimate]) -> float | None:
    """Where the mean curve, drawn with straight lines, first reaches `target`."""
    points = [(episodes, estimate.mean) for episodes, estimate in curve.items()]
    if points[0][1] >= target - _ROUNDING:
        return points[0][0]
    for (start, low), (end, high) in itertools.pairwise(points):
        if high >= target - _ROUNDING:
            return start + (end - start) * (target - low) / (high - low)
    return None


def _warnings(runs: Sequence[Run], arms: Sequence[Arm], shared: int) -> Iterator[str]:
    aspects: dict[str, Callable[[Run], object]] = {
        "held-out task set": lambda run: f"{len(run.outcomes[run.budget])} of {run.eval_set}",
        "training task set": _training_tasks,
        "evaluation's step limit": lambda run: run.settings.get(
            "eval.env.max_episode_steps", run.settings.get("env.max_episode_steps", "the env's")
        ),
        "evaluation's temperature": lambda run: run.settings.get("eval.temperature"),
    }
    played = [run.played[run.budget] for run in runs]
    fixed = {run.budget for run in runs if run.played[run.budget] == run.budget}
    if len(fixed) > 1 or max(played) > _ABOUT_AS_MANY * min(played):
        aspects["budget of training episodes"] = lambda run: run.played[run.budget]
    for aspect, read in aspects.items():
        by_value = collections.defaultdict(list)
        for run in runs:
            if (value := read(run)) is not None:
                by_value[str(value)].append(str(run.path))
        if len(by_value) > 1:
            sides = [f"{value} in {_some(paths)}" for value, paths in by_value.items()]
            yield f"The runs differ in {aspect}: {'; '.join(sides)}."
    yield from _unequal_starts(runs)
    if idle := [str(run.path) for run in runs if run.predictions_missing > 0.5]:
        yield (
            "WIA had little to score, since most predictions were missing to the end: "
            f"{_some(idle)}. Teach them to every arm, with warm_start.steps and warm_start.horizon."
        )
    if not shared:
        yield "No held-out task is in every run, so the arms cannot be paired."
    elif any(len(outcomes) > shared for run in runs for outcomes in run.outcomes.values()):
        yield f"Only the {shared} held-out tasks that every run played are counted."
    if unfinished := [str(run.path) for run in runs if not run.finished]:
        yield f"Not finished: {_some(unfinished)}."
    if any(arm.seeds != arm.control_seeds for arm in arms):
        yield "The arms differ in their seeds, so a difference has more noise."
    if single := [arm.name for arm in arms if len(arm.seeds) < 2]:
        yield f"One seed gives no interval: {_some(single)}."


def _unequal_starts(runs: Sequence[Run]) -> Iterator[str]:
    """A method would be credited with whatever its start had."""
    keys = sorted({key for run in runs for key in run.settings if key.startswith("warm_start.")})
    imitate = any(run.settings.get("warm_start.steps") for run in runs)
    differing = [key for key in keys if len({str(run.settings.get(key)) for run in runs}) > 1]
    if imitate and differing:
        yield f"The runs differ in their warm start, and so Δ includes that: {_some(differing)}."
        return
    starts = collections.defaultdict(set)
    for run in runs:
        if 0 in run.outcomes:
            starts[run.seed, run.eval_set].add(round(float(_wins(run, 0, ()).mean()), 3))
    for (seed, _), found in sorted(starts.items()):
        if len(found) > 1:
            yield (
                f"With seed {seed}, the runs began at {min(found):.1%} to {max(found):.1%}. Their "
                "warm start, model or prompt differs, and Δ includes that."
            )
            return


def _training_tasks(run: Run) -> str | None:
    games = run.settings.get("env.games")
    return f"{games} of {run.train_set}" if games and run.train_set else run.train_set


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
