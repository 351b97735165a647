"""A request for the assistant's next turn, in any of the APIs that agents speak.

Everything else knows only chat completions. Each other API is translated here, on the way in and
on the way out.
"""

import contextlib
import functools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from agentgym_roleagent.chat.answers import UNREADABLE, Answer, Choice, Edits, EventStream

Json = dict[str, Any]


class Request:
    """Nothing is parsed until it is needed. What cannot be read raises one of `UNREADABLE`."""

    def __init__(self, body: bytes) -> None:
        self._body = body

    @functools.cached_property
    def fields(self) -> Json:
        return {**json.loads(self._body)}

    @functools.cached_property
    def as_chat(self) -> Json:
        """The request of chat completions that means the same."""
        raise NotImplementedError

    def needs_a_provider(self) -> Iterator[str]:
        """The names of what it asks for, that a bare model cannot do."""
        raise NotImplementedError

    def for_upstream(self) -> bytes:
        return self._body

    def followed_by(self, messages: Sequence[Json]) -> Json:
        """Its fields, with further messages of the user's."""
        return self.fields | {"messages": [*self.fields["messages"], *messages]}

    def read(self, body: bytes) -> Answer:
        raise NotImplementedError

    def stream(self) -> EventStream:
        raise NotImplementedError

    def note(self, answer: Answer, edits: Edits) -> None:
        """Its client was given this answer."""

    def write(self, choice: Choice, model: str, prompt_tokens: int, reply_tokens: int) -> str:
        """The body of an answer, streamed if that was asked for."""
        raise NotImplementedError

    def echo(self, message: Json) -> Mapping[str, Any]:
        """The assistant's `message`, as `as_chat` will have it when the client sends it back."""
        return message


class OneTurnRequest(Request):
    """Of an API whose answer is one turn, and whose stream adds up to that same answer."""

    def choice_in(self, whole: Json) -> Choice:
        raise NotImplementedError

    def with_choice(self, whole: Json, choice: Choice) -> Json:
        """A choice with no `finish_reason` is an edit of an upstream's turn.

        Its reasoning is left out, since an upstream takes back only reasoning of its own.
        """
        raise NotImplementedError

    def empty_answer(self, model: str, prompt_tokens: int, reply_tokens: int) -> Json:
        raise NotImplementedError

    def events_of(self, whole: Json) -> Iterable[Json]:
        raise NotImplementedError

    def read(self, body: bytes) -> Answer:
        return OneTurn(self, body)

    def write(self, choice: Choice, model: str, prompt_tokens: int, reply_tokens: int) -> str:
        whole = self.with_choice(self.empty_answer(model, prompt_tokens, reply_tokens), choice)
        body = json.dumps(whole)
        self.note(self.read(body.encode()), {})
        return self.as_stream(whole) if self.fields.get("stream") else body

    def echo(self, message: Json) -> Mapping[str, Any]:
        return self.choice_in(self.with_choice({}, Choice(message, "stop"))).message

    def as_stream(self, whole: Json) -> str:
        events = self.events_of(whole)
        return "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events)


class OneTurn:
    def __init__(self, request: OneTurnRequest, body: bytes) -> None:
        self._request, self.whole, self.choices = request, Json(), dict[int, Choice]()
        with contextlib.suppress(*UNREADABLE):
            self.whole = json.loads(body)
            self.choices = {0: request.choice_in(self.whole)}

    def replaced(self, edits: Edits) -> bytes:
        return json.dumps(self._request.with_choice(self.whole, Choice(edits[0]))).encode()


class OneTurnStream(EventStream):
    """`_add` builds up `whole`, and calls `_finish` at the last event."""

    def __init__(self, request: OneTurnRequest) -> None:
        super().__init__()
        self._request, self.whole = request, Json()

    def replaced(self, edits: Edits) -> bytes:
        edited = self._request.with_choice(self.whole, Choice(edits[0]))
        return self._request.as_stream(edited).encode()

    def _finish(self) -> None:
        self.choices, self.done = {0: self._request.choice_in(self.whole)}, True


def only(source: Mapping[str, Any], *keys: str) -> Json:
    return {key: source[key] for key in keys if source.get(key) is not None}


def function_tool(**definition: Any) -> Json:
    return {"type": "function", "function": only(definition, *definition)}
