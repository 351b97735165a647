"""OpenAI's Responses API."""

import collections
import contextlib
import functools
import json
import secrets
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from agentgym_roleagent.chat import dialects
from agentgym_roleagent.chat.answers import UNREADABLE, Answer, Choice, Edits
from agentgym_roleagent.chat.messages import reasoning_of, tool_calls_of
from agentgym_roleagent.chat.requests import (
    Json,
    OneTurn,
    OneTurnRequest,
    OneTurnStream,
    function_tool,
    only,
)

_PREVIOUS = "previous_response_id"
_OF_A_PROVIDER = ("conversation", "background", "prompt", "top_logprobs")
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
_REMEMBERED = 10_000


@dataclass(frozen=True, slots=True)
class _Past:
    items: tuple[str, ...]
    """As interned JSON, so that the responses of one conversation share them."""
    edited: bool


class History(collections.OrderedDict[str, _Past]):
    """The conversation up to each of the latest responses, for a client that sends only its id."""


class ResponsesRequest(OneTurnRequest):
    def __init__(self, body: bytes, history: History) -> None:
        super().__init__(body)
        self._history = history

    @functools.cached_property
    def as_chat(self) -> Json:
        fields, messages = self.fields, dialects.read_history(self._items)
        if fields.get("instructions"):
            messages.insert(0, {"role": "system", "content": fields["instructions"]})
        wanted = (fields.get("text") or {}).get("format")
        if wanted and wanted["type"] == "json_schema":
            schema = only(wanted, "name", "description", "strict", "schema")
            wanted = {"type": "json_schema", "json_schema": schema}
        return {
            "messages": messages,
            "tools": [_as_function(tool) for tool in fields.get("tools") or () if "name" in tool],
            "tool_choice": _tool_choice(fields.get("tool_choice")),
            "response_format": wanted,
            **only(fields, "parallel_tool_calls"),
        }

    def needs_a_provider(self) -> Iterator[str]:
        yield from filter(self.fields.get, _OF_A_PROVIDER)
        if self.fields.get(_PREVIOUS) and self._past is None:
            yield f"a {_PREVIOUS} that it did not give"
        for tool in self.fields.get("tools") or ():
            if tool["type"] not in ("function", "custom"):
                yield f"the tool {tool['type']}"
        if any(item.get("type") == "item_reference" for item in self._items):
            yield "item_reference"

    def for_upstream(self) -> bytes:
        with contextlib.suppress(*UNREADABLE):
            if self._past and self._past.edited:
                return json.dumps(self.followed_by([])).encode()
        return super().for_upstream()

    def followed_by(self, messages: Sequence[Json]) -> Json:
        """The upstream keeps a turn as it wrote it, so after an edit it is sent all the items."""
        if self._past and self._past.edited:
            rest = {key: value for key, value in self.fields.items() if key != _PREVIOUS}
            return rest | {"input": [*self._items, *messages]}
        return self.fields | {"input": [*self._new_items, *messages]}

    def stream(self) -> OneTurnStream:
        return _Stream(self)

    def note(self, answer: Answer, edits: Edits) -> None:
        assert isinstance(answer, OneTurn | OneTurnStream)
        whole = self.with_choice(answer.whole, Choice(edits[0])) if edits else answer.whole
        items = (sys.intern(json.dumps(item)) for item in (*self._items, *whole["output"]))
        self._history[str(whole.get("id"))] = _Past((*items,), edited=bool(edits))
        if len(self._history) > _REMEMBERED:
            self._history.popitem(last=False)

    def choice_in(self, whole: Json) -> Choice:
        ending = "error" if whole.get("status") in ("failed", "queued", "in_progress") else "stop"
        if reason := (whole.get("incomplete_details") or {}).get("reason"):
            ending = "length" if reason == "max_output_tokens" else reason
        return Choice({**dialects.read_proposal({"output": [*whole["output"]]})}, ending)

    def with_choice(self, whole: Json, choice: Choice) -> Json:
        return {key: value for key, value in whole.items() if key != "output_text"} | {
            "output": [*self._output(choice)],
            "status": "incomplete" if choice.cut_off else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if choice.cut_off else None,
        }

    def empty_answer(self, model: str, prompt_tokens: int, reply_tokens: int) -> Json:
        return {
            "id": f"resp_{secrets.token_hex(12)}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "error": None,
            "parallel_tool_calls": self.fields.get("parallel_tool_calls") is not False,
            "tool_choice": self.fields.get("tool_choice") or "auto",
            "tools": self.fields.get("tools") or [],
            "usage": {
                "input_tokens": prompt_tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": reply_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": prompt_tokens + reply_tokens,
            },
        }

    def events_of(self, whole: Json) -> Iterator[Json]:
        begun: Json = whole | {"output": [], "status": "in_progress", "usage": None}
        events: list[Json] = [
            {"type": f"response.{at}", "response": begun} for at in ("created", "in_progress")
        ]
        for index, item in enumerate(whole["output"]):
            events += [{**event, "output_index": index} for event in _events_of_item(item)]
        events.append({"type": f"response.{whole['status']}", "response": whole})
        return ({**event, "sequence_number": number} for number, event in enumerate(events))

    @functools.cached_property
    def _past(self) -> _Past | None:
        return self._history.get(self.fields.get(_PREVIOUS) or "")

    @property
    def _new_items(self) -> list[Json]:
        given = self.fields.get("input") or []
        return [{"role": "user", "content": given}] if isinstance(given, str) else [*given]

    @functools.cached_property
    def _items(self) -> list[Json]:
        return [*map(json.loads, self._past.items if self._past else ()), *self._new_items]

    def _output(self, choice: Choice) -> Iterator[Json]:
        message = choice.message
        free = {each["name"] for each in self.fields.get("tools") or () if each["type"] == "custom"}
        arguments = {call.id: call.arguments for call in tool_calls_of(message)}
        if choice.finish_reason and (reasoning := reasoning_of(message)):
            content = [{"type": "reasoning_text", "text": reasoning}]
            name = f"rs_{secrets.token_hex(12)}"
            yield {"type": "reasoning", "id": name, "summary": [], "content": content}
        for item in dialects.as_items(message):
            if item["type"] == "function_call" and item["name"] in free:
                given = arguments[item["call_id"]]
                text = given.get("input", "") if isinstance(given, dict) else given
                item = only(item, "call_id", "name") | {"type": "custom_tool_call", "input": text}
            yield item


class _Stream(OneTurnStream):
    def _add(self, event: Json) -> None:
        match event["type"]:
            case "response.output_item.done":
                self.whole.setdefault("output", []).append(event["item"])
            case "response.completed" | "response.incomplete":
                # Some servers do not repeat the items at the end.
                items = event["response"].get("output") or self.whole.get("output", [])
                self.whole = event["response"] | {"output": items}
                self._finish()
            case "response.failed" | "error":
                self.failed = True


def _as_function(tool: Json) -> Json:
    """A custom tool takes free text, which a model's template knows only as an argument."""
    parameters = _FREE_TEXT if tool.get("type") == "custom" else tool.get("parameters")
    about = only(tool, "name", "description")
    return function_tool(**about, parameters=parameters, strict=tool.get("strict"))


def _tool_choice(choice: Any) -> Any:
    if not isinstance(choice, dict):
        return choice
    if choice["type"] == "allowed_tools":
        return {"type": "allowed_tools", "allowed_tools": only(choice, "mode", "tools")}
    return function_tool(name=choice.get("name", choice["type"]))


def _events_of_item(item: Json) -> Iterator[Json]:
    """Clients build an item up from its empty form."""
    at = {"item_id": item.get("id", item.get("call_id"))}
    key = next(each for each in ("content", "arguments", "input") if each in item)
    yield {"type": "response.output_item.added", "item": item | {key: type(item[key])()}}
    if key == "content":
        [part], at["content_index"] = item["content"], 0
        name, text = f"response.{part['type']}", part["text"]
        yield {"type": "response.content_part.added", **at, "part": part | {"text": ""}}
        yield {"type": f"{name}.delta", **at, "delta": text, "logprobs": []}
        yield {"type": f"{name}.done", **at, "text": text, "logprobs": []}
        yield {"type": "response.content_part.done", **at, "part": part}
    else:
        name = f"response.{item['type']}_{key}"
        yield {"type": f"{name}.delta", **at, "delta": item[key]}
        yield {"type": f"{name}.done", **at, **only(item, "name", key)}
    yield {"type": "response.output_item.done", "item": item}
