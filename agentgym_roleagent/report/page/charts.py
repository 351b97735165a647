"""Chooses the curves of a training run. The page's script draws them."""

import collections
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from agentgym_roleagent.report.page.folder import STAGES, Folder
from agentgym_roleagent.report.page.survey import Facts, Survey

Series = dict[int, float]
Unit = Literal["share", "number", "seconds"]
_MOST_SERIES = 10


@dataclass(frozen=True, slots=True)
class Chart:
    title: str
    unit: Unit
    series: dict[str, Series]
    stacked: bool = False


def draw_up(run: Folder, survey: Survey) -> dict[str, list[Chart]]:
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
    success = {STAGES[stage]: curve for stage, curve in success_curves(run, survey).items()}
    groups = take("groups")

    def of_groups(key: str) -> Series:
        return {at: count / groups[at] for at, count in take(key).items() if groups.get(at)}

    signal = {"Win and loss": of_groups("groups_mixed"), "No signal": of_groups("groups_no_signal")}
    sections = {
        "learning": [
            Chart("Success", "share", success),
            Chart("Groups", "share", signal),
            lines("Entropy", "number", entropy="Entropy"),
            lines("Score", "number", score="Training"),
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
            lines("Forecasts", "share", forecast_accuracy="Tokens right"),
            lines("KL from the reference", "number", kl="KL"),
            lines("Sampler/learner gap", "number", logprob_gap="Log-prob"),
            stack("The judge's verdicts", "number", "edit_verdicts."),
        ],
        "kinds": [Chart("Training success", "share", _by_kind(survey.of_stage("train")))],
        "time": [stack("Seconds in an iteration", "seconds", "seconds_")],
        "curriculum": [
            stack("The next draw, by task kind", "share", "aiw_kind_shares."),
            stack("Failure modes", "number", "aiw_failure_types."),
            lines("Steering", "share", aiw_steered="Not uniform", aiw_max_share="Likeliest task"),
        ],
    }
    sections["other"] = [Chart(key, "number", {"Value": run.series(key)}) for key in unused]
    return {name: [*_drawable(charts)] for name, charts in sections.items()}


def success_curves(run: Folder, survey: Survey) -> dict[str, Series]:
    """By stage. The logs stand in for episodes that were deleted."""
    curves = {"train": run.series("success")}
    for stage, suffix in (("eval", ""), ("judged", "_judged")):
        before = (run.summary or {}).get(f"success_before{suffix}")
        logged = ({} if before is None else {0: before}) | run.series(f"eval_success{suffix}")
        curves[stage] = dict(sorted((_success(survey.of_stage(stage)) | logged).items()))
    return curves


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


def _drawable(charts: Iterable[Chart]) -> Iterable[Chart]:
    for chart in charts:
        if series := {name: points for name, points in chart.series.items() if points}:
            yield Chart(chart.title, chart.unit, series, chart.stacked)
