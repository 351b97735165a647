"""`roleagent plan`."""

import math
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.table import Table

from agentgym_roleagent.cli.errors import plain_errors
from agentgym_roleagent.cli.train import RecipeAndSettings, split_recipe
from agentgym_roleagent.display import for_terminal
from agentgym_roleagent.report.table import printable

if TYPE_CHECKING:
    from agentgym_roleagent.trainers.memory import Parts


def plan(
    arguments: RecipeAndSettings = None,
    gpu_memory: Annotated[
        float | None,
        typer.Option(metavar="GB", help="Of each GPU. Default: this machine's GPU, or its CPU."),
    ] = None,
    gpus: Annotated[int, typer.Option(min=1, help="The ranks that torchrun will start.")] = 1,
    prompt_tokens: Annotated[int, typer.Option(min=1, help="The longest prompt.")] = 2048,
) -> None:
    """Estimate a run's memory without loading any weights. Exit with 1 if it would not fit."""
    from agentgym_roleagent.settings.recipe import load_config

    with plain_errors():
        if gpu_memory is not None and not 0 < gpu_memory < math.inf:
            raise ValueError(f"--gpu-memory must be a positive number of GB; got {gpu_memory}.")
        config = load_config(*split_recipe(arguments))

        from agentgym_roleagent.trainers import planning
        from agentgym_roleagent.trainers.memory import Estimate

        hardware = planning.find_hardware(config, gpu_memory, gpus)
        estimate = Estimate(config, planning.find_shape(config), hardware, prompt_tokens)
    device = "GPU" if hardware.kind == "cuda" else "CPU"
    typer.echo(
        f"{printable(config.model.name)} has {estimate.shape.weights:,} weights. Estimated GB on "
        f"each {device}, with prompts of up to {prompt_tokens:,} tokens:"
    )
    Console().print(_table(estimate.phases()))
    for note in planning.caveats(estimate):
        typer.echo(printable(note))
    verdict = "fits" if estimate.fits() else "does not fit"
    needed, given = map(planning.gigabytes, (estimate.peak()[1], hardware.memory))
    typer.echo(f"It needs {needed}, so it {verdict} {gpus} {device}{'s' * (gpus > 1)} of {given}.")
    if not estimate.fits():
        typer.echo(for_terminal(planning.advice(estimate)))
        raise typer.Exit(1)


def _table(phases: dict[str, "Parts"]) -> Table:
    table = Table("", box=None)
    for phase in phases:
        table.add_column(phase, justify="right")
    names = dict.fromkeys(name for parts in phases.values() for name in parts if parts[name])
    for name in sorted(names, key=lambda name: name == "overhead"):
        sizes = (parts.get(name) for parts in phases.values())
        table.add_row(name, *(f"{size / 1e9:.1f}" if size else "" for size in sizes))
    table.add_row("all", *(f"{sum(parts.values()) / 1e9:.1f}" for parts in phases.values()))
    return table
