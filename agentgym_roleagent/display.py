"""Progress bars and plain lines, for the commands."""

import contextlib
import datetime
import re
import threading
import time
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

# Control codes other than tab and newline, the marks that reorder a line, and lone surrogates.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_SECONDS_OF_SILENCE = 20.0
_WORKING = "Still at work."


def for_terminal(text: str) -> str:
    """Put "?" for each character that would act on a terminal. Newlines and tabs stay.

    Text from files, envs and servers could otherwise rewrite the screen or set the clipboard.
    """
    return _UNSAFE.sub("?", text.replace("\r\n", "\n"))


class Pace:
    """Estimates the time left from the time so far."""

    def __init__(self, total: int, done: int = 0) -> None:
        self._total, self._done_before, self._began = total, done, time.monotonic()

    def time_left(self, done: int) -> str:
        """To put at the end of a line. It is "" at the end of the work."""
        if not self._done_before < done < self._total:
            return ""
        each = (time.monotonic() - self._began) / (done - self._done_before)
        return f"  {datetime.timedelta(seconds=round(each * (self._total - done)))} left"


class Display:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._last_said, self._doing = time.monotonic(), _WORKING

    def hush(self) -> None:
        self._console = Console(quiet=True, force_terminal=False)

    def say(self, text: str) -> None:
        self._last_said = time.monotonic()
        self._console.print(
            for_terminal(text), markup=False, highlight=False, emoji=False, soft_wrap=True
        )

    @contextlib.contextmanager
    def never_silent(self) -> Iterator[None]:
        """A log has no bars, so a line says what is going on whenever nothing else has."""
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(_SECONDS_OF_SILENCE / 10):
                if time.monotonic() - self._last_said > _SECONDS_OF_SILENCE:
                    self.say(f"  {self._doing}")

        if not (self._console.is_terminal or self._console.quiet):
            threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            ended.set()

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
            task, done = progress.add_task(for_terminal(title), total=total), 0

            def advance(count: int = 1) -> None:
                nonlocal done
                done += count
                self._doing = f"{title}: {done}/{total}"
                progress.advance(task, count)

            advance(0)
            try:
                yield advance
            finally:
                self._doing = _WORKING
