"""Where the time went: as the clock ran, and within the iterations or the episodes."""

import collections
from collections.abc import Mapping
from dataclasses import dataclass

from agentgym_roleagent.report.page.cells import Cell, Table, percent
from agentgym_roleagent.runs.reader import STAGES, StoredRun, judge_words

_OTHER_PHASES = {"loading": "Loading", "warm_start": "Warm start", "saving": "Saving"}


@dataclass(frozen=True, slots=True)
class Stretch:
    """Of the timeline. Its place is in shares of the whole."""

    phase: str
    title: str
    start: float
    width: float


def clock_seconds(run: StoredRun) -> float | None:
    logged = run.spans[-1].ended if run.spans else None
    return (run.summary or {}).get("seconds", logged)


def timeline(run: StoredRun) -> list[Stretch]:
    if not (total := clock_seconds(run)):
        return []
    stretches = []
    for span in run.spans:
        phase = _phase_name(run, span.phase)
        when = f", iteration {span.iteration}" if run.training and span.phase in STAGES else ""
        title = f"{phase}{when}: {duration(span.seconds)}"
        stretches.append(Stretch(phase, title, span.began / total, span.seconds / total))
    return stretches


def time_tables(run: StoredRun) -> list[Table]:
    return [table for table in (_by_the_clock(run), _within(run)) if table.rows]


def duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:.1f} h"
    if 0 < seconds < 0.01:
        return "under 0.01 s"
    return f"{seconds / 60:.0f} min" if seconds >= 600 else f"{seconds:.{1 + (seconds < 1)}f} s"


def _phase_name(run: StoredRun, phase: str) -> str:
    if phase not in STAGES:
        return _OTHER_PHASES.get(phase, phase)
    return f"{'Training' if phase == 'train' else 'Evaluation'}, {judge_words(run.judged(phase))}"


def _by_the_clock(run: StoredRun) -> Table:
    header = ["As the clock ran", "Share", "Time"]
    if not (total := clock_seconds(run)):
        return Table(header, [])
    seconds = collections.defaultdict[str, float](float)
    for span in run.spans:
        seconds[_phase_name(run, span.phase)] += span.seconds
    rest = "Other"
    if not run.spans:
        seconds[_phase_name(run, "train")] = sum(run.series("seconds").values())
        rest = "Loading, warm start, evaluations and saving, which this folder did not time apart"
    seconds[rest] = max(total - sum(seconds.values()), 0.0)
    return Table(header, [*_shares(seconds), ("In all", [Cell(""), Cell(duration(total))])])


def _within(run: StoredRun) -> Table:
    seconds = collections.defaultdict(float, run.seconds_by_phase())
    for result in run.results:
        judged, judging = run.judged(result.stage), result.figures.get("edit_seconds", 0.0)
        playing = result.figures.get("seconds", 0.0) - judging
        seconds[f"Agent and env, {judge_words(judged)}"] += playing
        if judged:
            seconds["The judge"] += judging
    title = "Summed over episodes, which overlap"
    if run.training:
        title = f"Within training, {judge_words(run.judged('train'))}"
    longest_first = dict(sorted(seconds.items(), key=lambda pair: -pair[1]))
    return Table([title, "Share", "Time"], _shares(longest_first))


def _shares(seconds: Mapping[str, float]) -> list[tuple[str, list[Cell]]]:
    if (total := sum(seconds.values())) <= 0:
        return []
    return [
        (phase, [Cell(percent(value / total), bar=value / total), Cell(duration(value))])
        for phase, value in seconds.items()
    ]
