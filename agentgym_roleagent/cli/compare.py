"""`roleagent compare`."""

from pathlib import Path
from typing import Annotated

import typer

from agentgym_roleagent.cli.errors import plain_errors
from agentgym_roleagent.report.table import Summary, of_evaluations, of_runs, printable


def compare(
    runs: Annotated[
        list[Path],
        typer.Argument(metavar="RUN...", help="Folders of training runs, or of evaluations."),
    ],
    baseline: Annotated[
        str | None,
        typer.Option(help="The method or evaluation to measure from. Default: grpo, or the first."),
    ] = None,
    target: Annotated[
        float | None,
        typer.Option(help="The success to reach, such as 0.7. Default: the baseline's at its end."),
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(help="A PNG, SVG or PDF for the curves. Default: a new compare.png."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="The HTML page to write. Default: a new compare.html, beside the plot."),
    ] = None,
) -> None:
    """Compare methods over their seeds, or evaluations by task, in a table and a page."""
    from agentgym_roleagent.report import comparison
    from agentgym_roleagent.report.evaluations import compare_evaluations
    from agentgym_roleagent.report.page.comparing import evaluations_page, runs_page
    from agentgym_roleagent.report.page.document import check_page_name
    from agentgym_roleagent.report.plot import plot_curves
    from agentgym_roleagent.report.runs import read_run
    from agentgym_roleagent.runs.evaluation_folder import EvaluationFolder

    with plain_errors():
        check_page_name(out)
        out = out or _unused_name(plot.parent if plot else Path(), ".html")
        # A pattern such as runs/* also matches logs and plots.
        folders = [path for path in runs if not path.is_file()] or runs
        evaluations = [path for path in folders if EvaluationFolder(path).exists()]
        if evaluations:
            if other := next((path for path in folders if path not in evaluations), None):
                raise ValueError(f"{evaluations[0]} is an evaluation, and {other} is not.")
            if target is not None or plot is not None:
                raise ValueError("--target and --plot are for the curves of training runs.")
            paired = compare_evaluations(evaluations, baseline)
            warnings = _show(of_evaluations(paired), paired.warnings, folders)
            return _write(out, evaluations_page(paired, warnings, out))
        result = comparison.compare([read_run(path) for path in folders], baseline, target)
        warnings = _show(of_runs(result), result.warnings, folders)
        _write(out, runs_page(result, warnings, out))
        plot = plot or _unused_name(Path(), ".png")
        plot_curves(result, plot)
        typer.echo(printable(f"The curves are in {plot}."))


def _show(summary: Summary, shared: tuple[str, ...], folders: list[Path]) -> list[str]:
    """Return the warnings: those that are `shared`, and each folder's."""
    from agentgym_roleagent.report.caveats import caveats_of_each

    typer.echo(summary.as_text())
    warnings = [*shared, *caveats_of_each(folders)]
    for warning in warnings:
        typer.echo(f"Warning: {printable(warning)}", err=True)
    return warnings


def _write(out: Path, page: str) -> None:
    from agentgym_roleagent.report.page.document import write_page

    write_page(out, page, "compare RUN...")
    typer.echo(printable(f"The page is in {out}."))


def _unused_name(folder: Path, suffix: str) -> Path:
    path, number = folder / f"compare{suffix}", 1
    while path.exists():
        number += 1
        path = folder / f"compare-{number}{suffix}"
    return path
