"""`roleagent report`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from agentgym_roleagent.cli.errors import plain_errors
from agentgym_roleagent.display import Display
from agentgym_roleagent.report import MEGABYTES


def report(
    run: Annotated[Path, typer.Argument(help="The folder of a training run or an evaluation.")],
    out: Annotated[
        Path | None, typer.Option(help="The HTML file to write. Default: RUN/report.html.")
    ] = None,
    megabytes: Annotated[
        float, typer.Option(min=0, help="Room for episodes. If they need more, it holds a sample.")
    ] = MEGABYTES,
) -> None:
    """Say why a run is or is not learning, and write a page with its curves and episodes."""
    from agentgym_roleagent.report.writing import write_report

    with plain_errors():
        if out is not None and (out.suffix.lower() not in (".html", ".htm") or out.is_dir()):
            raise ValueError(f"--out must name an .html file; got {out}.")
        write_report(run, Display(Console()), out, megabytes)
