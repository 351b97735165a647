"""The page's headline figures and tables."""

import collections
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from agentgym_roleagent.report.caveats import caveats
from agentgym_roleagent.report.intervals import wilson
from agentgym_roleagent.report.page.charts import success_curves
from agentgym_roleagent.report.page.folder import STAGES, Folder, TaskResult
from agentgym_roleagent.report.page.survey import Facts, Survey

_MEANS = {"steps": "Steps", "score": "Score"}


@dataclass(frozen=True, slots=True)
class Cell:
    text: str
    note: str = ""
    bar: float | None = None


@dataclass(frozen=True, slots=True)
class Table:
    header: list[str]
    rows: list[tuple[str, list[Cell]]]


def headlines(run: Folder, survey: Survey) -> Iterator[tuple[str, Cell]]:
    if run.training:
        for stage, curve in success_curves(run, survey).items():
            ends = sorted({min(curve), max(curve)}) if curve else []
            if ends:
                text = " → ".join(f"{curve[end]:.1%}" for end in ends)
                note = f"success at iteration {' and '.join(map(str, ends))}"
                yield STAGES[stage], Cell(text, note)
        done, planned = max(run.metrics, default=0), run.setting("iterations", 0)
        seconds = sum(run.series("seconds").values())
        yield "Iterations", Cell(f"{done:,} of {planned:,}", f"in {_duration(seconds)}")
        errors, note = round(sum(run.series("episode_errors").values())), "episodes left out"
    else:
        for name, results in _scored(run).items():
            rate = _rate(results)
            yield name, Cell(rate.text, f"success; {rate.note}")
        messages = [each.error for each in run.results if each.error is not None]
        errors, note = len(messages), f"neither won nor lost. The first: {''.join(messages[:1])}"
    steps = sum(each.steps for each in survey.episodes)
    yield "Episodes", Cell(f"{len(survey.episodes):,}", f"with {steps:,} steps")
    if errors:
        yield "Errors", Cell(f"{errors:,}", note)
    if notes := caveats(run.path):
        yield "Cautions", Cell(str(len(notes)), " ".join(notes))


def success_by_kind(run: Folder, survey: Survey) -> list[Table]:
    if not run.training:
        return [_evaluated_by_kind(name, results) for name, results in _scored(run).items()]
    columns = {}
    for stage in ("eval", "judged"):
        episodes = survey.of_stage(stage)
        for end in sorted({each.iteration for each in episodes[:1] + episodes[-1:]}):
            title = f"{STAGES[stage]}, iteration {end}"
            columns[title] = [each for each in episodes if each.iteration == end]
    if episodes := survey.of_stage("train"):
        columns["Training, all iterations"] = episodes
    kinds = sorted({each.task.kind for column in columns.values() for each in column})
    rows = [
        (kind, [_rate(_of_kind(kind, column)) for column in columns.values()]) for kind in kinds
    ]
    return [Table(["Kind", *columns], rows)] if rows else []


def time_by_phase(run: Folder) -> list[Table]:
    seconds = collections.defaultdict[str, float](float)
    for row in run.metrics.values():
        for key, value in row.items():
            if key.startswith("seconds_"):
                seconds[key.removeprefix("seconds_")] += value
    for result in run.results:
        judging = result.figures.get("edit_seconds", 0.0)
        seconds["agent and env"] += result.figures.get("seconds", 0.0) - judging
        seconds["judge"] += judging
    spent = {phase: value for phase, value in seconds.items() if value > 0}
    total = sum(spent.values())
    rows = [
        (phase, [Cell(f"{value / total:.1%}", bar=value / total), Cell(_duration(value))])
        for phase, value in sorted(spent.items(), key=lambda pair: -pair[1])
    ]
    header = ["Phase", "Share", "Time" if run.training else "Time, summed over tasks"]
    return [Table(header, rows)] if rows else []


def _of_kind(kind: str, episodes: Sequence[Facts]) -> list[Facts]:
    return [each for each in episodes if each.task.kind == kind]


def _scored(run: Folder) -> dict[str, list[TaskResult]]:
    by_stage = collections.defaultdict(list)
    for result in run.results:
        if result.error is None:
            by_stage[STAGES.get(result.stage, result.stage)].append(result)
    return by_stage


def _evaluated_by_kind(name: str, results: Sequence[TaskResult]) -> Table:
    keys = dict.fromkeys(key for each in results for key in each.figures)
    means = {key: label for key, label in _MEANS.items() if key in keys}
    means |= {key: key.removeprefix("measures.") for key in keys if key.startswith("measures.")}

    def cells(some: Sequence[TaskResult]) -> list[Cell]:
        columns = [[each.figures[key] for each in some if key in each.figures] for key in means]
        return [
            _rate(some),
            *(Cell(f"{statistics.fmean(each):.2f}" if each else "") for each in columns),
        ]

    kinds = sorted({each.kind for each in results})
    rows = [(kind, cells([each for each in results if each.kind == kind])) for kind in kinds]
    total = [("all", cells(results))] if len(kinds) > 1 else []
    return Table([name, "Success", *means.values()], rows + total)


def _rate(outcomes: Sequence[Facts] | Sequence[TaskResult]) -> Cell:
    if not outcomes:
        return Cell("")
    wins, tries = sum(each.success for each in outcomes), len(outcomes)
    note = f"{wins:,} of {tries:,}"
    # Training episodes come in groups and from a changing model, so no interval fits them.
    if outcomes[0].stage != "train":
        low, high = wilson(wins, tries)
        note += f", 95% interval {100 * low:.0f} to {100 * high:.0f}"
    return Cell(f"{wins / tries:.1%}", note, wins / tries)


def _duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 600 else f"{seconds:.{1 + (seconds < 1)}f} s"
