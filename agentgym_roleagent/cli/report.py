"""`roleagent report`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from agentgym_roleagent.cli.errors import plain_errors
from agentgym_roleagent.display import Display
from agentgym_roleagent.report import MEGABYTES


def report(
    run: Annotated[
        Path, typer.Argument(help="A training run, an evaluation, or recorded episodes.")
    ],
    out: Annotated[
        Path | None, typer.Option(help="The HTML file to write. Default: RUN/report.html.")
    ] = None,
    megabytes: Annotated[
        float, typer.Option(min=0, help="Room for episodes. If they need more, it holds a sample.")
    ] = MEGABYTES,
    episode: Annotated[
        list[str] | None,
        typer.Option(
            help="An episode to hold in any case, such as train-00012:5. May be repeated."
        ),
    ] = None,
) -> None:
    """Say whether a run learned, and why not, and write a page with its curves and episodes."""
    from agentgym_roleagent.report.page.document import check_page_name
    from agentgym_roleagent.report.writing import write_report

    with plain_errors():
        check_page_name(out)
        write_report(run, Display(Console()), out, megabytes, episode or ())
