"""A comparison as text. The table is Markdown, aligned to read well in a terminal."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from agentgym_roleagent.report.intervals import Estimate

if TYPE_CHECKING:
    from agentgym_roleagent.report.comparison import Arm, Comparison
    from agentgym_roleagent.report.evaluations import Paired


@dataclass(frozen=True, slots=True)
class Summary:
    header: list[str]
    rows: list[list[str]]
    notes: list[str]

    def as_text(self) -> str:
        return "\n".join([markdown(self.header, self.rows), "", *map(printable, self.notes)])


def of_runs(comparison: "Comparison") -> Summary:
    header = ["Method", "Seeds", "Start", "End", "Δ end", "Δ curve", "Episodes", "Overhead"]
    [baseline] = [arm for arm in comparison.arms if arm.name == comparison.baseline]
    tasks = f"{comparison.tasks} tasks" if comparison.tasks else "each run's own tasks"
    notes = [
        f"Start, End: % success on {tasks} of {', '.join(comparison.task_sets)}, judge off.",
        f"Δ: points above {baseline.name}, paired by seed and task; at the end, and averaged over "
        "the curve at equal episodes. ±: 95% interval.",
        f"Episodes: training episodes until the mean curve reaches {comparison.target:.1%}, and "
        f"their ratio to {baseline.name}'s.",
        "Overhead: time in the method's own phases, over the rest of an iteration.",
    ]
    if any(arm.control_seeds != baseline.seeds for arm in comparison.arms):
        notes.append(
            f"Seeds: Δ counts {baseline.name} on a row's own seeds, so it is not the gap in End."
        )
    return Summary(header, [_row(arm, baseline) for arm in comparison.arms], notes)


def of_evaluations(paired: "Paired") -> Summary:
    header = ["Evaluation", "Agent", "Success %", "95% interval", "Δ", "Better", "Worse"]
    rows = []
    for row in paired.rows:
        low, high = row.interval
        counts = [str(row.better), str(row.worse)] if row.difference else ["", ""]
        figures = [f"{100 * row.success:.1f}", f"{100 * low:.1f} to {100 * high:.1f}"]
        rows.append([row.name, row.agent, *figures, _points(row.difference, "+"), *counts])
    note = (
        f"Δ: points above {paired.baseline}, paired over {paired.tasks} tasks. ±: 95% interval. "
        "Better, Worse: counts of tasks."
    )
    return Summary(header, rows, [note])


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = [[printable(cell).replace("|", "?") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *cells, strict=True)]
    return "\n".join(
        "| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |"
        for row in (header, ["-" * width for width in widths], *cells)
    )


def printable(text: str) -> str:
    """For a cell or a label: as `display.for_terminal`, but on one line, with nothing unseen."""
    return "".join(each if each.isprintable() else "?" for each in text)


def points(mean: float, margin: float | None, sign: str) -> str:
    return f"{100 * mean:{sign}.1f}" + ("" if margin is None else f" ± {100 * margin:.1f}")


def _row(arm: "Arm", baseline: "Arm") -> list[str]:
    curve, reached = list(arm.curve.values()), arm.episodes_to_target
    episodes = "not reached" if reached is None else f"{reached:,.0f}"
    if reached is not None and baseline.episodes_to_target:
        episodes += f" ({reached / baseline.episodes_to_target:.2f})"
    return [
        arm.name,
        str(len(arm.seeds)),
        f"{100 * curve[0].mean:.1f}",
        _points(arm.end, "-"),
        _points(arm.difference, "+"),
        _points(arm.curve_difference, "+"),
        episodes,
        "" if arm.overhead is None else f"{arm.overhead:.1%}",
    ]


def _points(estimate: Estimate | None, sign: str) -> str:
    return "" if estimate is None else points(estimate.mean, estimate.margin, sign)
