"""Shows errors and warnings as plain messages, without tracebacks or source lines."""

import contextlib
import os
import sys
import traceback
import warnings
from collections.abc import Iterator

import typer

from agentgym_roleagent.display import for_terminal

_EXPECTED = (ValueError, OSError, ImportError, FloatingPointError)


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    usual_format = warnings.formatwarning
    warnings.formatwarning = lambda message, *_, **__: for_terminal(f"Warning: {message}\n")
    try:
        yield
    except Exception as error:
        if not isinstance(error, _EXPECTED) or os.environ.get("ROLEAGENT_TRACEBACK"):
            # A traceback quotes outside text too.
            sys.excepthook = _show_traceback
            raise
        typer.echo(for_terminal(f"Error: {error}"), err=True)
        raise typer.Exit(1) from None
    finally:
        warnings.formatwarning = usual_format


def _show_traceback(_kind: object, error: BaseException, _frames: object) -> None:
    typer.echo(for_terminal("".join(traceback.format_exception(error))), err=True, nl=False)
