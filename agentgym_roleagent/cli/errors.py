"""Shows errors and warnings as plain messages, without tracebacks or source lines."""

import contextlib
import os
import warnings
from collections.abc import Iterator

import typer


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    usual_format = warnings.formatwarning
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        yield
    except (ValueError, OSError, ImportError, FloatingPointError) as error:
        if os.environ.get("ROLEAGENT_TRACEBACK"):
            raise
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1) from None
    finally:
        warnings.formatwarning = usual_format
