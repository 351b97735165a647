"""What a sweep ends with: a row for each run, and the comparison of its arms."""

import collections
import csv
import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from agentgym_roleagent._storage import write_atomically
from agentgym_roleagent.display import Display
from agentgym_roleagent.report.caveats import caveats_of_each
from agentgym_roleagent.report.comparison import compare_arms, seeds_to_tell
from agentgym_roleagent.report.page.comparing import runs_page
from agentgym_roleagent.report.page.document import write_page
from agentgym_roleagent.report.plot import plot_curves
from agentgym_roleagent.report.runs import Run, read_run
from agentgym_roleagent.report.table import of_runs, printable
from agentgym_roleagent.runs.run_folder import RunFolder
from agentgym_roleagent.sweeps.grid import Job

Row = dict[str, Any]

_FIGURES = (
    *("success_before", "success_after", "score_before", "score_after"),
    *("reward_before", "reward_after", "eval_episodes", "eval_errors"),
    *("iterations", "seconds", "task_set"),
)
_STARTS_A_FORMULA = ("=", "+", "-", "@")


def write_rows(jobs: Sequence[Job], errors: Mapping[Path, str], out: Path) -> list[Row]:
    rows = [_row(job, errors.get(job.folder)) for job in jobs]
    text = io.StringIO()
    writer = csv.DictWriter(text, [*rows[0]])
    writer.writerow({key: _cell(key) for key in rows[0]})
    writer.writerows({key: _cell(value) for key, value in row.items()} for row in rows)
    write_atomically(out / "results.csv", text.getvalue())
    return rows


def _row(job: Job, error: str | None) -> Row:
    summary = {} if error else RunFolder(job.folder).summary() or {}
    figures = {key: summary.get(key) for key in _FIGURES}
    which = {"arm": job.arm.name, **job.arm.shown_values, "seed": job.config.seed}
    return {**which, **figures, "folder": job.folder.name, "error": error} | which


def _cell(value: Any) -> Any:
    """A spreadsheet must show text, and never run it."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_STARTS_A_FORMULA) else text


def write_comparison(
    finished: Sequence[Job], baseline: str | None, points: float, out: Path, display: Display
) -> None:
    arms = collections.defaultdict[str, list[Run]](list)
    for job in finished:
        arms[job.arm.name].append(read_run(job.folder))
    seeds = {job.arm.name: job.arm.seeds for job in finished}
    comparison = compare_arms(arms, baseline if baseline in arms else next(iter(arms)), None, seeds)
    warnings = [*comparison.warnings, *caveats_of_each(job.folder for job in finished)]
    display.say(of_runs(comparison).as_text())
    for warning in warnings:
        display.say(printable(f"Warning: {warning}"))
    if len(arms) > 1:
        needed = seeds_to_tell(comparison, points / 100)
        display.say(printable(_about_seeds(needed, comparison.baseline, points)))
    page = out / "compare.html"
    write_page(page, runs_page(comparison, warnings, page), "compare RUN...")
    plot_curves(comparison, out / "compare.png")
    display.say(printable(f"The page is in {page}, with compare.png and results.csv beside it."))


def _about_seeds(needed: Mapping[str, float], baseline: str, points: float) -> str:
    if not needed:
        return "It takes two seeds of each arm to say how many seeds a difference would need."
    counts = [
        f"{count} for {name}" if count < math.inf else f"more held-out tasks for {name}"
        for name, count in needed.items()
    ]
    return (
        f"Seeds needed to tell a difference of {points:g} points from {baseline}, four times in "
        f"five: {'; '.join(counts)}."
    )
