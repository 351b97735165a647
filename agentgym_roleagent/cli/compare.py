"""`roleagent compare`."""

from pathlib import Path
from typing import Annotated

import typer

from agentgym_roleagent.cli.errors import plain_errors
from agentgym_roleagent.report import comparison
from agentgym_roleagent.report.plot import plot_curves
from agentgym_roleagent.report.runs import read_run
from agentgym_roleagent.report.table import as_text, printable


def compare(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Folders of training runs.")],
    baseline: Annotated[
        str | None,
        typer.Option(help="The method to measure from. Default: grpo, or else the first."),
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
    """Compare methods over their seeds, in a table and a plot of learning curves."""
    with plain_errors():
        # A pattern such as runs/* also matches logs and plots.
        folders = [path for path in runs if not path.is_file()] or runs
        result = comparison.compare([read_run(path) for path in folders], baseline, target)
        typer.echo(as_text(result))
        for warning in result.warnings:
            typer.echo(f"Warning: {printable(warning)}", err=True)
        plot = plot or _unused_name()
        plot_curves(result, plot)
        typer.echo(f"The curves are in {plot}.")


def _unused_name() -> Path:
    path, number = Path("compare.png"), 1
    while path.exists():
        number += 1
        path = Path(f"compare-{number}.png")
    return path
