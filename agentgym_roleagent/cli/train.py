"""`roleagent train`."""

import time
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from agentgym_roleagent.cli.errors import plain_errors
from agentgym_roleagent.cli.report import write_report
from agentgym_roleagent.display import Display
from agentgym_roleagent.report.table import printable

RecipeAndSettings = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[RECIPE] [KEY=VALUE]...",
        help=(
            "A TOML recipe, or one of grpo, gigpo, role-agent, cope and all; then settings "
            "that override it, such as seed=1."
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
) -> None:
    """Train a language model by RL. With no recipe, run the demo, which needs no download."""
    recipe, overrides = split_recipe(arguments)
    with plain_errors():
        if resume and out is None:
            raise ValueError("--resume needs the run's folder in --out.")
        out = out or Path("runs", time.strftime("%Y%m%d-%H%M%S"))
        # torch takes seconds to import, so a bad recipe is reported first.
        from agentgym_roleagent.trainers.recipe import load_config
        from agentgym_roleagent.trainers.run_folder import RunFolder

        if resume:
            folder = RunFolder(out)
            folder.refuse_missing()
            recipe = recipe or folder.config
        config = load_config(recipe, overrides)

        from agentgym_roleagent.trainers import trainer

        display = Display(Console())
        summary = trainer.train(config, out, display, resume=resume)
    if summary is None:
        return
    display.say(
        f"Held-out success went from {summary['success_before']:.1%} to "
        f"{summary['success_after']:.1%} in {summary['seconds']:.0f} s. The run is in {out}."
    )
    if "success_after_judged" in summary:
        display.say(
            f"With the judge on, it went from {summary['success_before_judged']:.1%} to "
            f"{summary['success_after_judged']:.1%}."
        )
    try:
        write_report(out)
    except Exception as error:
        # The run is whole without its report.
        typer.echo(printable(f"Warning: the report was not written: {error}"), err=True)
