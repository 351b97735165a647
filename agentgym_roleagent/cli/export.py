"""`roleagent export`."""

from pathlib import Path
from typing import Annotated

import typer

from agentgym_roleagent._support import require_extra
from agentgym_roleagent.cli.errors import plain_errors
from agentgym_roleagent.display import for_terminal


def export(
    run: Annotated[Path, typer.Argument(help="A training run's folder.")],
    out: Annotated[Path, typer.Option(help="A new folder for the model.")],
    adapter: Annotated[
        bool, typer.Option("--adapter", help="Only a LoRA adapter, on the run's first model.")
    ] = False,
    trust: Annotated[
        bool, typer.Option("--trust", help="Download that model, if it is not in the cache.")
    ] = False,
) -> None:
    """Write a run's model as a folder that stands alone, with a model card."""
    with plain_errors():
        require_extra("train", "torch", "transformers")
        from agentgym_roleagent.exporting import export

        export.export(run, out, adapter=adapter, trust=trust)
    megabytes = sum(each.stat().st_size for each in out.iterdir()) / 1e6
    typer.echo(for_terminal(f"{out} has the model and its card, in {megabytes:,.1f} MB."))
