"""`roleagent train`."""

import time
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from agentgym_roleagent.cli.errors import plain_errors
from agentgym_roleagent.display import Display

AllowImport = Annotated[
    bool, typer.Option("--allow-import", help="Import the modules that stored settings name.")
]
Trust = Annotated[
    bool,
    typer.Option("--trust", help="Also contact their addresses, and read their key variables."),
]
RecipeAndSettings = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[RECIPE] [KEY=VALUE]...",
        help=(
            "A TOML recipe, or a built-in one such as alfworld-zero, rooms-zero, alfworld-cpu or "
            "an algorithm's name; then settings that override it, such as iterations=20."
        ),
    ),
]


def split_recipe(arguments: list[str] | None) -> tuple[Path | None, list[str]]:
    """The recipe, if one is given, and the settings."""
    if arguments and ("=" not in arguments[0] or Path(arguments[0]).is_file()):
        return Path(arguments[0]), arguments[1:]
    return None, arguments or []


def train(
    arguments: RecipeAndSettings = None,
    out: Annotated[
        Path | None, typer.Option(help="A new folder for the run. Default: runs/<time>.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the run in --out, from its checkpoint.")
    ] = False,
    allow_import: AllowImport = False,
    trust: Trust = False,
    on_iteration: Annotated[
        str | None,
        typer.Option(metavar="MODULE:NAME", help="A function to call with each line of metrics."),
    ] = None,
) -> None:
    """Train a language model by RL. With no recipe, run a small one with no download."""
    from agentgym_roleagent import api
    from agentgym_roleagent.runs.stored_settings import config_to_resume
    from agentgym_roleagent.settings.recipe import load_config

    recipe, overrides = split_recipe(arguments)
    with plain_errors():
        if resume and out is None:
            raise ValueError("--resume needs the run's folder in --out.")
        out = out or Path("runs", time.strftime("%Y%m%d-%H%M%S"))
        if resume and recipe is None:
            config = config_to_resume(out, overrides, allow_import=allow_import, trust=trust)
        else:
            config = load_config(recipe, overrides)
        api.run_training(config, out, Display(Console()), resume, on_iteration)
