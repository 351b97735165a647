"""Shows a user's mistake as a message, not a traceback."""

import contextlib
import os
from collections.abc import Iterator

import typer


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, ImportError, FloatingPointError) as error:
        if os.environ.get("ROLEAGENT_TRACEBACK"):
            raise
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
