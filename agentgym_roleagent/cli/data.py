"""`roleagent data`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.progress import DownloadColumn, Progress

from agentgym_roleagent._support import check_choice
from agentgym_roleagent.cli.errors import plain_errors
from agentgym_roleagent.envs.alfworld import dataset
from agentgym_roleagent.envs.alfworld.download import RELEASE_URL, download_games

app = typer.Typer(help="Get benchmark data.", no_args_is_help=True)


@app.command()
def download(
    name: Annotated[str, typer.Argument(help="The benchmark: alfworld.")],
    data_dir: Annotated[
        Path | None, typer.Option(help="Default: $ALFWORLD_DATA, or else ~/.cache/alfworld.")
    ] = None,
    url: Annotated[str, typer.Option(help="Where to get the archive.")] = RELEASE_URL,
) -> None:
    """Download a benchmark's official release."""
    with plain_errors():
        check_choice("The benchmark", name, ("alfworld",))
        folder = (data_dir or dataset.default_data_dir()).expanduser()
        if dataset.installed_splits(folder) == dataset.SPLITS:
            typer.echo(f"{folder} already holds ALFWorld games; nothing was changed.")
            return
        with Progress(*Progress.get_default_columns(), DownloadColumn()) as progress:
            bar = progress.add_task("ALFWorld", total=None)
            download_games(
                folder, url, lambda done, total: progress.update(bar, completed=done, total=total)
            )
        typer.echo(f"ALFWorld is in {folder}.")
        if folder != dataset.default_data_dir():
            typer.echo("To use it, pass that folder as data_dir, or set ALFWORLD_DATA to it.")
