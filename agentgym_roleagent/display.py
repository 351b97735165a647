"""Progress bars and plain lines, for the commands."""

import contextlib
import re
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

# Control codes other than tab and newline, the marks that reorder a line, and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def for_terminal(text: str) -> str:
    """Put "?" for each character that would act on a terminal. Newlines and tabs stay.

    Text from files, envs and servers could otherwise rewrite the screen or set the clipboard.
    """
    return _UNSAFE.sub("?", text.replace("\r\n", "\n"))


class Display:
    def __init__(self, console: Console) -> None:
        self._console = console

    def say(self, text: str) -> None:
        self._console.print(
            for_terminal(text), markup=False, highlight=False, emoji=False, soft_wrap=True
        )

    @contextlib.contextmanager
    def bar(self, title: str, total: int) -> Iterator[Callable[..., None]]:
        """Yield a function that advances the bar. It shows in a terminal only."""
        with Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
        ) as progress:
            task = progress.add_task(for_terminal(title), total=total)
            yield lambda count=1: progress.advance(task, count)
