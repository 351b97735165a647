"""`roleagent train`."""

import time
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from agentgym_roleagent.cli.errors import plain_errors


def train(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RECIPE] [KEY=VALUE]...",
            help="A TOML recipe, and settings that override it, such as seed=1.",
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A new folder for the run. Default: runs/<time>.")
    ] = None,
) -> None:
    """Train a language model by RL. With no recipe, run the demo, which needs no download."""
    overrides = list(arguments or [])
    recipe = None
    if overrides and ("=" not in overrides[0] or Path(overrides[0]).is_file()):
        recipe = Path(overrides.pop(0))
    out = out or Path("runs", time.strftime("%Y%m%d-%H%M%S"))
    with plain_errors():
        # torch takes seconds to import, so a bad recipe is reported first.
        from agentgym_roleagent.trainers.recipe import load_config

        config = load_config(recipe, overrides)

        import transformers

        from agentgym_roleagent.trainers import trainer
        from agentgym_roleagent.trainers.display import Display

        transformers.logging.disable_progress_bar()
        display = Display(Console())
        summary = trainer.train(config, out, display)
    display.say(
        f"Held-out success went from {summary['success_before']:.1%} to "
        f"{summary['success_after']:.1%} in {summary['seconds']:.0f} s. The run is in {out}."
    )
