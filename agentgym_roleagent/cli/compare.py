"""`roleagent compare`."""

from pathlib import Path
from typing import Annotated

import typer

from agentgym_roleagent.cli.errors import plain_errors
from agentgym_roleagent.report.table import as_text, paired_as_text, printable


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
) -> None:
    """Compare methods over their seeds, with a plot of their curves; or evaluations, by task."""
    from agentgym_roleagent.report import comparison
    from agentgym_roleagent.report.evaluations import compare_evaluations
    from agentgym_roleagent.report.plot import plot_curves
    from agentgym_roleagent.report.runs import read_run
    from agentgym_roleagent.runs.evaluation_folder import EvaluationFolder

    with plain_errors():
        # A pattern such as runs/* also matches logs and plots.
        folders = [path for path in runs if not path.is_file()] or runs
        evaluations = [path for path in folders if EvaluationFolder(path).exists()]
        if evaluations:
            if other := next((path for path in folders if path not in evaluations), None):
                raise ValueError(f"{evaluations[0]} is an evaluation, and {other} is not.")
            if target is not None or plot is not None:
                raise ValueError("--target and --plot are for the curves of training runs.")
            paired = compare_evaluations(evaluations, baseline)
            return _show(paired_as_text(paired), paired.warnings, folders)
        result = comparison.compare([read_run(path) for path in folders], baseline, target)
        _show(as_text(result), result.warnings, folders)
        plot = plot or _unused_name()
        plot_curves(result, plot)
        typer.echo(printable(f"The curves are in {plot}."))


def _show(table: str, warnings: tuple[str, ...], folders: list[Path]) -> None:
    from agentgym_roleagent.report.caveats import caveats

    typer.echo(table)
    of_each = [f"{path}: {caveat}" for path in folders for caveat in caveats(path)]
    for warning in (*warnings, *of_each):
        typer.echo(f"Warning: {printable(warning)}", err=True)


def _unused_name() -> Path:
    path, number = Path("compare.png"), 1
    while path.exists():
        number += 1
        path = Path(f"compare-{number}.png")
    return path
