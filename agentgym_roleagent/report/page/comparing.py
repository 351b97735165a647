"""Fills in the page that compares arms of runs, or evaluations."""

import collections
import os
import urllib.parse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentgym_roleagent.report import table
from agentgym_roleagent.report.arms import setting_text
from agentgym_roleagent.report.comparison import Arm, Comparison
from agentgym_roleagent.report.evaluations import Paired
from agentgym_roleagent.report.intervals import Estimate, wilson
from agentgym_roleagent.report.page.archive import pack
from agentgym_roleagent.report.page.cells import Cell, Table
from agentgym_roleagent.report.page.document import fill_page
from agentgym_roleagent.report.runs import Run, points_of_all
from agentgym_roleagent.runs.reader import stage_name


@dataclass(frozen=True, slots=True)
class _Side:
    """An arm, or an evaluation under one condition."""

    name: str
    judge: str
    settings: Sequence[Mapping[str, Any]]
    folders: Sequence[Path]
    tries: Mapping[tuple[str, str], Sequence[bool]]
    """By the task's id and description."""
    filters: Mapping[str, str | int]
    """Those of a report's page that leave just the episodes of these tries."""


def runs_page(comparison: Comparison, warnings: Sequence[str], out: Path) -> str:
    # An env may word a task differently under another seed, so all arms take the same words.
    runs = [run for arm in comparison.arms for run in arm.runs]
    descriptions = {task: text for run in runs for task, text in run.descriptions.items()}
    sides = [
        _Side(
            arm.name,
            "off",
            [run.settings for run in arm.runs],
            [run.path for run in arm.runs],
            _last_tries(arm.runs, descriptions),
            {
                "stage": stage_name("eval", judged=False),
                "iteration": points_of_all(arm.runs)[-1] // arm.runs[0].episodes_an_iteration,
            },
        )
        for arm in comparison.arms
    ]
    chart = {
        "title": "Held-out success, judge off",
        "unit": "share",
        "axis": "training episodes",
        "series": [_curve(arm, comparison.tasks) for arm in comparison.arms],
    }
    summary = table.of_runs(comparison)
    differences = {arm.name: arm.difference for arm in comparison.arms}
    return _page(sides, comparison.baseline, summary, differences, [chart], warnings, out)


def evaluations_page(paired: Paired, warnings: Sequence[str], out: Path) -> str:
    sides = [
        _Side(
            row.name,
            "on" if row.judged else "off",
            [row.settings],
            [row.folder],
            row.tries,
            {"stage": stage_name("judge-on" if row.judged else "judge-off", row.judged)},
        )
        for row in paired.rows
    ]
    differences = {row.name: row.difference for row in paired.rows}
    return _page(
        sides, paired.baseline, table.of_evaluations(paired), differences, [], warnings, out
    )


def _page(
    sides: Sequence[_Side],
    baseline: str,
    summary: table.Summary,
    differences: Mapping[str, Estimate | None],
    charts: Sequence[Mapping[str, Any]],
    warnings: Sequence[str],
    out: Path,
) -> str:
    tasks = sorted(set.intersection(*({*side.tries} for side in sides)))
    data = {
        "charts": charts,
        "baseline": baseline,
        "tasks": tasks,
        "arms": [
            {
                "name": side.name,
                "judge": side.judge,
                "filters": side.filters,
                "wins": [(sum(side.tries[task]), len(side.tries[task])) for task in tasks],
                "reports": _reports(side.folders, out),
            }
            for side in sides
        ],
    }
    rows = []
    for side, (name, *texts) in zip(sides, summary.rows, strict=True):
        cells = [
            Cell(
                text or ("baseline" if side.name == baseline and title != "Overhead" else "missing")
            )
            for title, text in zip(summary.header[1:], texts, strict=True)
        ]
        rows.append((name, [Cell(side.judge), *cells]))
    return fill_page(
        "comparison.html",
        ["comparison.js"],
        [],
        verdicts=[
            _against(baseline, side, differences[side.name])
            for side in sides
            if side.name != baseline
        ],
        summary=Table([summary.header[0], "Judge", *summary.header[1:]], rows),
        notes=summary.notes,
        warnings=warnings,
        curves=bool(charts),
        settings=_differing_settings(sides),
        data=pack(data),
    )


def _against(baseline: str, side: _Side, difference: Estimate | None) -> str:
    subject = f"{side.name}, with the judge {side.judge},"
    if difference is None:
        return f"{subject} has no end to set against {baseline}'s on the same tasks."
    gap = f"{abs(100 * difference.mean):.1f} points {'above' if difference.mean > 0 else 'below'}"
    if difference.margin is None:
        noise = "which may be noise"
    else:
        side_of = "beyond" if difference.beyond_noise else "within"
        noise = f"{side_of} noise (± {100 * difference.margin:.1f})"
    return f"{subject} is {gap if difference.mean else 'level with'} {baseline}, {noise}."


def _last_tries(
    runs: Sequence[Run], descriptions: Mapping[str, str]
) -> dict[tuple[str, str], list[bool]]:
    last = points_of_all(runs)[-1]
    tries = collections.defaultdict[tuple[str, str], list[bool]](list)
    for run in runs:
        for task, own in run.outcomes[last].items():
            tries[task, descriptions[task]] += own
    return dict(tries)


def _curve(arm: Arm, shared_tasks: int) -> dict[str, Any]:
    tasks = shared_tasks or len(arm.runs[0].descriptions)
    band = []
    for episodes, each in arm.curve.items():
        if each.margin is None:
            low, high = wilson(each.mean * tasks, tasks)
        else:
            low, high = max(each.mean - each.margin, 0), min(each.mean + each.margin, 1)
        band.append((episodes, low, high))
    points = [(episodes, each.mean) for episodes, each in arm.curve.items()]
    return {"name": arm.name, "points": points, "band": band}


def _differing_settings(sides: Sequence[_Side]) -> Table:
    keys = sorted({key for side in sides for settings in side.settings for key in settings})
    rows = []
    for key in keys:
        values = [
            sorted({setting_text(settings.get(key, "unset")) for settings in side.settings})
            for side in sides
        ]
        if any(each != values[0] for each in values):
            rows.append((key, [Cell(", ".join(each)) for each in values]))
    return Table(["Setting", *(side.name for side in sides)], rows)


def _reports(folders: Sequence[Path], out: Path) -> list[tuple[str, str]]:
    """The name of each folder that has a report, and its address from the page at `out`."""
    links = []
    for folder in folders:
        if (report := folder.resolve() / "report.html").is_file():
            relative = Path(os.path.relpath(report, out.resolve().parent))
            links.append((report.parent.name, urllib.parse.quote(os.fsencode(relative.as_posix()))))
    return links
