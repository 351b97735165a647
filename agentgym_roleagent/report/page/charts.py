"""Chooses the curves of a training run. The page's script draws them."""

import collections
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from agentgym_roleagent.report.page.survey import Facts, Survey
from agentgym_roleagent.runs.reader import StoredRun

Series = dict[int, float]
Unit = Literal["share", "number", "seconds"]
_MOST_SERIES = 10


@dataclass(frozen=True, slots=True)
class Chart:
    title: str
    unit: Unit
    series: dict[str, Series]
    stacked: bool = False
    note: str = ""
    """Which episodes it is of, unless each series says so."""
    gaps: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """For each series, the iterations that were logged without it."""
    axis: str = "iteration"

    def drawn(self) -> dict[str, Any]:
        """As the page's script takes it. A missing value is None."""
        series = [
            {"name": name, "points": sorted((dict.fromkeys(self.gaps.get(name, ())) | own).items())}
            for name, own in self.series.items()
        ]
        shown = {"title": self.title, "unit": self.unit, "stacked": self.stacked, "note": self.note}
        return {**shown, "axis": self.axis, "series": series}


def draw_up(run: StoredRun, survey: Survey) -> dict[str, list[Chart]]:
    """By section of the page. A metric that no chart asks for gets one of its own."""
    if not run.training:
        return {}
    unused = dict.fromkeys(key for row in run.metrics.values() for key in row)

    def take(key: str) -> Series:
        unused.pop(key, None)
        return run.series(key)

    def lines(title: str, unit: Unit, **labels: str) -> Chart:
        return Chart(title, unit, {label: take(key) for key, label in labels.items()})

    def stack(title: str, unit: Unit, prefix: str) -> Chart:
        parts = {key.removeprefix(prefix): take(key) for key in [*unused] if key.startswith(prefix)}
        return Chart(title, unit, _largest(parts), stacked=True)

    for key in ("success", "eval_success", "eval_success_judged", "seconds"):
        take(key)
    success = {run.stage_name(stage): curve for stage, curve in success_curves(run, survey).items()}
    groups, training = take("groups"), run.stage_name("train")

    def of_groups(key: str) -> Series:
        return {at: count / groups[at] for at, count in take(key).items() if groups.get(at)}

    signal = {"Win and loss": of_groups("groups_mixed"), "No signal": of_groups("groups_no_signal")}
    by_env = {
        key.removeprefix("by_env.").removesuffix(".success"): take(key)
        for key in [*unused]
        if key.startswith("by_env.") and key.endswith(".success")
    }
    sections = {
        "learning": [
            Chart("Success by env", "share", by_env),
            Chart("Groups", "share", signal),
            lines("Entropy", "number", entropy="Entropy"),
            lines("Score and reward", "number", score="Score", reward="Reward"),
            *(
                Chart(key.removeprefix("info."), "number", {"Mean": take(key)})
                for key in [*unused]
                if key.startswith("info.")
            ),
            lines("Steps in an episode", "number", episode_length="Mean"),
            lines(
                "Wasted steps",
                "share",
                invalid="Invalid",
                unparseable="No action",
                cut_off="Cut off",
            ),
            lines("State groups of one", "share", state_group_singletons="Steps"),
            lines(
                "Prediction score",
                "number",
                prediction_score="Model",
                copy_score="Copying",
                prediction_score_failed="Model, failed episodes",
                copy_score_failed="Copying, failed episodes",
            ),
            lines("Relabelled in hindsight", "number", hindsight_episodes="Episodes"),
            lines("Forecasts", "share", forecast_accuracy="Tokens right"),
            lines("KL from the reference", "number", kl="KL"),
            lines("Sampler/learner gap", "number", logprob_gap="Log-prob"),
            stack("The judge's verdicts", "number", "edit_verdicts."),
        ],
        "kinds": [Chart("Success by kind", "share", _by_kind(survey.of_stage("train")))],
        "time": [stack("Seconds in an iteration", "seconds", "seconds_")],
        "curriculum": [
            stack("The next draw, by task kind", "share", "aiw_kind_shares."),
            stack("Failure modes", "number", "aiw_failure_types."),
            lines("Steering", "share", aiw_steered="Not uniform", aiw_max_share="Likeliest task"),
        ],
    }
    sections["other"] = [Chart(key, "number", {"Value": run.series(key)}) for key in unused]
    drawn = {name: [*_drawable(run, charts)] for name, charts in sections.items()}
    if curves := {name: curve for name, curve in success.items() if curve}:
        gaps = {training: [*run.metrics]}
        drawn["learning"].insert(0, Chart("Success", "share", curves, gaps=gaps))
    if losses := _warm_start_losses(run):
        drawn["learning"].append(Chart("Warm start: loss", "number", losses, axis="batch"))
    return drawn


def _warm_start_losses(run: StoredRun) -> dict[str, Series]:
    losses = {
        label: {batch: row[key] for batch, row in run.warm_start.items() if key in row}
        for key, label in (("loss", "Imitated"), ("held_out_loss", "Held out"))
    }
    return {label: series for label, series in losses.items() if series}


def success_curves(run: StoredRun, survey: Survey) -> dict[str, Series]:
    """By stage. The logs stand in for episodes that were deleted."""
    curves = {}
    for stage, suffix in (("eval", ""), ("judged", "_judged")):
        before = (run.summary or {}).get(f"success_before{suffix}")
        logged = ({} if before is None else {0: before}) | run.series(f"eval_success{suffix}")
        curves[stage] = dict(sorted((_success(survey.of_stage(stage)) | logged).items()))
    return {**curves, "train": run.series("success")}


def _success(episodes: Iterable[Facts]) -> Series:
    wins = collections.defaultdict(list)
    for each in episodes:
        wins[each.iteration].append(each.success)
    return {iteration: statistics.fmean(outcomes) for iteration, outcomes in wins.items()}


def _by_kind(episodes: list[Facts]) -> dict[str, Series]:
    commonest = collections.Counter(each.task.kind for each in episodes).most_common(_MOST_SERIES)
    return {
        kind: _success(each for each in episodes if each.task.kind == kind)
        for kind, _ in sorted(commonest)
    }


def _largest(parts: Mapping[str, Series]) -> dict[str, Series]:
    """There are only so many colours, so the smallest parts are summed."""
    totals = {name: sum(series.values()) for name, series in parts.items()}
    names = sorted(filter(totals.get, parts), key=totals.__getitem__, reverse=True)
    small = names[_MOST_SERIES - 1 :] if len(names) > _MOST_SERIES else []
    rest = collections.defaultdict[int, float](float)
    for name in small:
        for iteration, value in parts[name].items():
            rest[iteration] += value
    # In order of name, a task kind has the same colour in each chart.
    kept = {name: parts[name] for name in sorted(names) if name not in small}
    return kept | {f"{len(small)} others": dict(rest)}


def _drawable(run: StoredRun, charts: Iterable[Chart]) -> Iterable[Chart]:
    """Those with any points, each with its stage and its gaps."""
    for chart in charts:
        if not (series := {name: points for name, points in chart.series.items() if points}):
            continue
        stage = _stage_of(chart.title)
        # Held-out tasks are not played in every iteration, and a stack's absent part is zero.
        gaps = {name: [*run.metrics] for name in series if stage == "train" and not chart.stacked}
        yield replace(chart, series=series, note=run.stage_name(stage), gaps=gaps)


def _stage_of(metric: str) -> str:
    name = metric.partition(".")[0]
    if not name.startswith("eval_"):
        return "train"
    return "judged" if name.endswith("_judged") else "eval"
