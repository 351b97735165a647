"""OpenAI's chat completions, whole or streamed: reading one, writing one, and editing one."""

import contextlib
import functools
import json
import time
from collections.abc import Iterator, Mapping
from typing import Any

from agentgym_roleagent.chat.answers import UNREADABLE, Choice, Edits, EventStream, data_of
from agentgym_roleagent.chat.requests import Request

_TEXTS = ("content", "refusal", "reasoning_content", "reasoning", "thinking")
_OF_A_PROVIDER = (
    *("functions", "function_call", "logprobs", "logit_bias"),
    *("audio", "web_search_options"),
)


class ChatRequest(Request):
    @functools.cached_property
    def as_chat(self) -> dict[str, Any]:
        return self.fields

    def needs_a_provider(self) -> Iterator[str]:
        return filter(self.fields.get, _OF_A_PROVIDER)

    def read(self, body: bytes) -> "Whole":
        return Whole(body)

    def stream(self) -> "Streamed":
        return Streamed()

    def write(self, choice: Choice, model: str, prompt_tokens: int, reply_tokens: int) -> str:
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": reply_tokens}
        usage["total_tokens"] = prompt_tokens + reply_tokens
        message = choice.message
        if message.get("tool_calls"):
            message = message | {"content": message["content"] or None}
        if not self.fields.get("stream"):
            choices = [{"index": 0, "message": message, "finish_reason": choice.finish_reason}]
            head = _head(model, "chat.completion")
            return json.dumps(head | {"choices": choices, "usage": usage})
        wants_usage = (self.fields.get("stream_options") or {}).get("include_usage")
        chunks: list[dict[str, Any]] = [
            {"choices": [{"index": 0, "delta": _as_delta(message), "finish_reason": None}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": choice.finish_reason}]},
            *([{"choices": [], "usage": usage}] if wants_usage else []),
        ]
        events = [json.dumps(_head(model, "chat.completion.chunk") | each) for each in chunks]
        return "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])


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

    def replaced(self, edits: Edits) -> bytes:
        answer = json.loads(self._body)
        for number, message in edits.items():
            index = answer["choices"][number].get("index", number)
            answer["choices"][number] = _new_choice(index, _finish(message), message=message)
        return json.dumps(answer).encode()


class Streamed(EventStream):
    def __init__(self) -> None:
        super().__init__()
        self._calls: dict[tuple[int, object], dict[str, Any]] = {}

    def replaced(self, edits: Edits) -> bytes:
        """Every chunk stays, with its usage and other fields. A new turn comes in the first."""
        return b"".join(event + b"\n\n" for event in self._rewritten(edits))

    def _rewritten(self, edits: Edits) -> Iterator[bytes]:
        deltas = {index: _as_delta(message) for index, message in edits.items()}
        for event in self._events():
            if data_of(event) in (b"", b"[DONE]"):
                yield event
                continue
            chunk = json.loads(data_of(event))
            for place, choice in enumerate(chunk.get("choices") or ()):
                if (index := choice.get("index") or 0) in edits:
                    finish = _finish(edits[index]) if choice.get("finish_reason") else None
                    new = _new_choice(index, finish, delta=deltas.pop(index, {}))
                    usage = {"usage": choice["usage"]} if "usage" in choice else {}
                    chunk["choices"][place] = new | usage
            yield b"data: " + json.dumps(chunk).encode()

    def _add(self, event: dict[str, Any]) -> None:
        for part in event.get("choices") or ():
            self._add_to_a_choice(part)

    def _add_to_a_choice(self, part: Mapping[str, Any]) -> None:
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


def _head(model: str, kind: str) -> dict[str, Any]:
    return {"id": f"chatcmpl-{model}", "object": kind, "created": int(time.time()), "model": model}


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
