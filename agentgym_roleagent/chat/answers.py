"""What a server's answers have in common, whatever its API: choices, and streams of events."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
"""What reading JSON of an unexpected shape raises."""
CUT_OFF = {"length", "max_tokens", "model_length", "model_context_window_exceeded"}
FAILED = {
    *("abort", "aborted", "canceled", "cancelled", "content_filter", "error"),
    *("insufficient_system_resource", "network_error", "timeout"),
}
"""These two are reasons for finishing, as servers spell them."""
_END_OF_EVENT = re.compile(rb"\r?\n\r?\n")

Edits = Mapping[int, dict[str, Any]]
"""Chat messages, by the number of the choice that each replaces."""


@dataclass(slots=True)
class Choice:
    message: dict[str, Any] = field(default_factory=lambda: {"role": "assistant"})
    finish_reason: str | None = None

    @property
    def cut_off(self) -> bool:
        return str(self.finish_reason).lower() in CUT_OFF

    @property
    def failed(self) -> bool:
        return str(self.finish_reason).lower() in FAILED


class Answer(Protocol):
    choices: dict[int, Choice]
    """Their messages are in the form of chat completions. There are none if it failed."""

    def replaced(self, edits: Edits) -> bytes: ...


class EventStream:
    """An answer that comes as server-sent events, put together as they are fed."""

    def __init__(self) -> None:
        self.choices: dict[int, Choice] = {}
        self.failed = False
        """Whether the server reported an error, or sent an event that cannot be read."""
        self.error = b""
        """That event."""
        self.done = False
        self._body = self._rest = b""

    @property
    def finished(self) -> bool:
        """Whether the first choice is whole. Some servers give no reason for finishing."""
        first = self.choices.get(0)
        if first is None or first.failed or self.failed:
            return False
        return self.done or bool(first.finish_reason)

    def fed_all(self, body: bytes) -> Self:
        self._body = body
        self.feed(body)
        self.feed(b"")
        if self.failed:
            self.choices = {}
        return self

    def feed(self, piece: bytes) -> None:
        """An empty piece ends the stream, whose last event may lack its blank line."""
        *events, self._rest = _END_OF_EVENT.split(self._rest + (piece or b"\n\n"))
        for data in filter(None, map(data_of, events)):
            self._read(data)
        self.done |= not piece

    def replaced(self, edits: Edits) -> bytes:
        """It must have been `fed_all`."""
        raise NotImplementedError

    def _add(self, event: dict[str, Any]) -> None:
        raise NotImplementedError

    def _events(self) -> Iterator[bytes]:
        return filter(None, _END_OF_EVENT.split(self._body))

    def _read(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.done = True
            return
        try:
            event = json.loads(data)
            self.failed |= bool(event.get("error"))
            self._add(event)
        except UNREADABLE:
            self.failed = True
        if self.failed:
            self.error = self.error or data


def data_of(event: bytes) -> bytes:
    lines = (line[5:].strip() for line in event.splitlines() if line.startswith(b"data:"))
    return b"\n".join(lines)
