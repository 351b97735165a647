"""Where the time of a run or an evaluation went, as the clock ran."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from agentgym_roleagent._storage import build, write_atomically
from agentgym_roleagent.runs.folder import read_log, to_text

_FILE = "clock.jsonl"


@dataclass(frozen=True, slots=True)
class Span:
    phase: str
    """`loading`, `warm_start`, `saving`, or the stage of the episodes that it played."""
    iteration: int
    began: float
    """Seconds from the start. The clock stands still between a stop and resuming."""
    seconds: float

    @property
    def ended(self) -> float:
        return self.began + self.seconds


def read_spans(folder: Path) -> list[Span]:
    return read_log(folder / _FILE, "a span of time", lambda record: build(Span, record, "it"))


class Clock:
    """It runs from when it is made, and writes nothing until `begin_log`."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._started, self._writes = folder, time.perf_counter(), False
        self._earlier = 0.0

    def seconds(self) -> float:
        return self._earlier + time.perf_counter() - self._started

    def begin_log(self, resumed_at: float | None = None) -> None:
        """Go on from that many seconds, or else from the log's end. What came later is dropped."""
        spans = read_spans(self._folder)
        if resumed_at is None:
            resumed_at = spans[-1].ended if spans else 0.0
        self._earlier, self._writes = resumed_at, True
        kept = [span for span in spans if span.ended <= resumed_at]
        loading = Span("loading", 0, resumed_at, self.seconds() - resumed_at)
        write_atomically(self._folder / _FILE, "".join(map(_line, [*kept, loading])))

    @contextlib.contextmanager
    def timing(self, phase: str, iteration: int = 0) -> Iterator[None]:
        began = self.seconds()
        try:
            yield
        finally:
            if self._writes:
                self._log(Span(phase, iteration, began, self.seconds() - began))

    def _log(self, span: Span) -> None:
        try:
            with (self._folder / _FILE).open("a") as file:
                file.write(_line(span))
        except OSError:
            # This must not hide the error that ended the span, and only a last line may be torn.
            self._writes = False


def _line(span: Span) -> str:
    return to_text(dataclasses.asdict(span))
