"""A chat completion, whole or streamed: reading it, writing one, and replacing its turns."""

import contextlib
import json
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
"""What reading JSON of an unexpected shape raises."""
CUT_OFF = {"length", "max_tokens", "model_length", "model_context_window_exceeded"}
FAILED = {
    *("abort", "aborted", "canceled", "cancelled", "content_filter", "error"),
    *("insufficient_system_resource", "network_error", "timeout"),
}
"""These two are reasons for finishing, as servers spell them."""
_END_OF_EVENT = re.compile(rb"\r?\n\r?\n")
_TEXTS = ("content", "refusal", "reasoning_content", "reasoning", "thinking")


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


class Whole:
    """A completion that came as one JSON object. It has no choices if it is anything else."""

    def __init__(self, body: bytes) -> None:
        self._body = body
        self.choices: dict[int, Choice] = {}
        with contextlib.suppress(*UNREADABLE):
            self.choices = {
                number: Choice({**each["message"]}, each.get("finish_reason"))
                for number, each in enumerate(json.loads(body)["choices"])
            }

    def replaced(self, edits: Mapping[int, dict[str, Any]]) -> bytes:
        answer = json.loads(self._body)
        for number, message in edits.items():
            index = answer["choices"][number].get("index", number)
            answer["choices"][number] = _new_choice(index, _finish(message), message=message)
        return json.dumps(answer).encode()


class Streamed:
    """A completion that comes as server-sent events, put together as they are fed."""

    def __init__(self) -> None:
        self.choices: dict[int, Choice] = {}
        self.failed = False
        """Whether the server reported an error, or sent a chunk that cannot be read."""
        self.error = b""
        """That chunk."""
        self.done = False
        self._body = self._rest = b""
        self._calls: dict[tuple[int, object], dict[str, Any]] = {}

    @property
    def finished(self) -> bool:
        """Whether the first choice is whole. Some servers give no reason for finishing."""
        first = self.choices.get(0)
        if first is None or first.failed or self.failed:
            return False
        return self.done or bool(first.finish_reason)

    @classmethod
    def of(cls, body: bytes) -> Self:
        """A stream that has all arrived. It has no choices if it failed."""
        streamed = cls()
        streamed._body = body
        streamed.feed(body)
        streamed.feed(b"")
        if streamed.failed:
            streamed.choices = {}
        return streamed

    def feed(self, piece: bytes) -> None:
        """An empty piece ends the stream, whose last event may lack its blank line."""
        *events, self._rest = _END_OF_EVENT.split(self._rest + (piece or b"\n\n"))
        for event in events:
            self._read(_data(event))
        self.done |= not piece

    def replaced(self, edits: Mapping[int, dict[str, Any]]) -> bytes:
        """Every chunk stays, with its usage and other fields. A new turn comes in the first."""
        return b"".join(event + b"\n\n" for event in self._rewritten(self._body, edits))

    def _rewritten(self, body: bytes, edits: Mapping[int, dict[str, Any]]) -> Iterator[bytes]:
        deltas = {index: _as_delta(message) for index, message in edits.items()}
        for event in filter(None, _END_OF_EVENT.split(body)):
            if _data(event) in (b"", b"[DONE]"):
                yield event
                continue
            chunk = json.loads(_data(event))
            for place, choice in enumerate(chunk.get("choices") or ()):
                if (index := choice.get("index") or 0) in edits:
                    finish = _finish(edits[index]) if choice.get("finish_reason") else None
                    new = _new_choice(index, finish, delta=deltas.pop(index, {}))
                    usage = {"usage": choice["usage"]} if "usage" in choice else {}
                    chunk["choices"][place] = new | usage
            yield b"data: " + json.dumps(chunk).encode()

    def _read(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.done = True
        elif data:
            try:
                chunk = json.loads(data)
                self.failed |= bool(chunk.get("error"))
                for choice in chunk.get("choices") or ():
                    self._add(choice)
            except UNREADABLE:
                self.failed = True
            if self.failed:
                self.error = self.error or data

    def _add(self, part: Mapping[str, Any]) -> None:
        index, delta = part.get("index") or 0, part.get("delta") or {}
        choice = self.choices.setdefault(index, Choice())
        choice.finish_reason = part.get("finish_reason") or choice.finish_reason
        message = choice.message
        for key in _TEXTS:
            if text := delta.get(key):
                message[key] = _joined(message.get(key), text)
        if delta.get("function_call"):
            _extend(message.setdefault("function_call", {}), delta["function_call"])
        for piece in delta.get("tool_calls") or ():
            call = self._call_for(index, piece, message.setdefault("tool_calls", []))
            for kind in ("function", "custom"):
                if piece.get(kind):
                    _extend(call.setdefault(kind, {}), piece[kind])
                    call["type"] = kind

    def _call_for(
        self, index: int, piece: Mapping[str, Any], calls: list[dict[str, Any]]
    ) -> dict[str, Any]:
        """Some servers number every call 0, or none, so a new id begins a new call too."""
        place, call_id = (index, piece.get("index")), piece.get("id")
        call = self._calls.get(place)
        if call is None or (call_id and call["id"] and call_id != call["id"]):
            call = self._calls[place] = {"id": None}
            calls.append(call)
        call["id"] = call["id"] or call_id
        return call


def write_completion(
    model: str, message: dict[str, Any], finish_reason: str, usage: Mapping[str, int]
) -> str:
    choices = [{"index": 0, "message": message, "finish_reason": finish_reason}]
    return json.dumps(_head(model, "chat.completion") | {"choices": choices, "usage": usage})


def write_stream(
    model: str, message: dict[str, Any], finish_reason: str, usage: Mapping[str, int] | None
) -> str:
    chunks: list[dict[str, Any]] = [
        {"choices": [{"index": 0, "delta": _as_delta(message), "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}]},
        *([{"choices": [], "usage": usage}] if usage else []),
    ]
    events = [json.dumps(_head(model, "chat.completion.chunk") | each) for each in chunks]
    return "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])


def _head(model: str, kind: str) -> dict[str, Any]:
    return {"id": f"chatcmpl-{model}", "object": kind, "created": int(time.time()), "model": model}


def _data(event: bytes) -> bytes:
    lines = (line[5:].strip() for line in event.splitlines() if line.startswith(b"data:"))
    return b"\n".join(lines)


def _joined(before: Any, piece: Any) -> Any:
    """Content may come as lists of parts, and as text after those."""
    if not before:
        return piece
    if isinstance(before, str) and isinstance(piece, str):
        return before + piece
    parts = [[each] if isinstance(each, str) else each for each in (before, piece)]
    if isinstance(piece, str) and isinstance(parts[0][-1], str):
        return [*parts[0][:-1], parts[0][-1] + piece]
    return parts[0] + parts[1]


def _extend(function: dict[str, Any], piece: Mapping[str, Any]) -> None:
    for key in ("name", "arguments", "input"):
        # Some servers repeat the name in every chunk.
        is_repeated = key == "name" and piece.get(key) == function.get(key)
        if piece.get(key) and not is_repeated:
            function[key] = _joined(function.get(key), piece[key])


def _new_choice(index: int, finish_reason: str | None, **turn: Any) -> dict[str, Any]:
    """The old choice's other fields, such as its log-probs, describe the turn that is gone."""
    return {"index": index, **turn, "logprobs": None, "finish_reason": finish_reason}


def _finish(message: Mapping[str, Any]) -> str:
    return next((key for key in ("tool_calls", "function_call") if message.get(key)), "stop")


def _as_delta(message: dict[str, Any]) -> dict[str, Any]:
    calls = [{**call, "index": place} for place, call in enumerate(message.get("tool_calls") or ())]
    return {**message, "tool_calls": calls} if calls else message
