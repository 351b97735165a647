"""The `roleagent` command. Each subcommand imports the settings itself, so that help is quick."""

import importlib.metadata
from typing import Annotated

import typer

from agentgym_roleagent.cli import (
    compare,
    data,
    evaluate,
    export,
    judge,
    plan,
    play,
    proxy,
    report,
    sweep,
    train,
)

app = typer.Typer(
    help="Train and evaluate LLM agents in text environments.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"roleagent {importlib.metadata.version('agentgym-roleagent')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    pass


app.command()(train.train)
app.command()(sweep.sweep)
app.command()(plan.plan)
app.command("eval")(evaluate.evaluate)
app.command()(report.report)
app.command()(compare.compare)
app.command()(export.export)
app.command()(play.play)
app.command()(proxy.proxy)
app.add_typer(judge.app, name="judge")
app.add_typer(data.app, name="data")
