"""Passes one request to the upstream, and its answer back."""

import contextlib
import functools
import json
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import aiohttp
from aiohttp import web
from yarl import URL

from agentgym_roleagent._keys import hide
from agentgym_roleagent.chat.answers import UNREADABLE, Answer, Choice, Edits, EventStream
from agentgym_roleagent.chat.requests import Request
from agentgym_roleagent.proxy.access import Keys, passed_on
from agentgym_roleagent.proxy.judging import Judging, tools_in
from agentgym_roleagent.proxy.recorder import Recorder
from agentgym_roleagent.proxy.recording import Round
from agentgym_roleagent.types import Intervention

_QUOTED_CHARACTERS = 1000
_ONLY_OF_THE_FIRST_TRY = ("stream", "stream_options", "n", "seed")


class Relay:
    """The bytes of a request, and of an answer that is not edited, pass as they came."""

    def __init__(
        self, request: web.Request, session: aiohttp.ClientSession, url: URL, keys: Keys
    ) -> None:
        self._request, self._session, self._url = request, session, url
        self._headers = keys.for_upstream(request.headers)
        self._secrets = keys.secrets(request.headers)
        self._upstream_secrets = [each for each in self._secrets if each == keys.upstream]

    async def pass_through(self, body: bytes) -> web.StreamResponse:
        async with self._send(body) as answer:
            if answer.status >= 400:
                return await self._failure(answer)
            return await self._stream(answer, lambda piece: None)

    async def complete(
        self, asked: Request, recorder: Recorder, name: str | None, judging: Judging | None
    ) -> web.StreamResponse:
        """A turn is recorded before its client has it, and so before the client's next request."""

        def record(given: Answer, edits: Edits, intervention: Intervention | None = None) -> None:
            choice = Choice(edits[0]) if 0 in edits else given.choices[0]
            with _unless_unreadable():
                asked.note(given, edits)
                turn = (choice.message, choice.cut_off, intervention, self._secrets)
                recorder.add(name, Round(asked.as_chat["messages"], tools_in(asked.as_chat), *turn))

        def record_error(error: str) -> None:
            with _unless_unreadable():
                recorder.add_error(name, asked.as_chat["messages"], error, self._secrets)

        try:
            async with self._send(asked.for_upstream()) as answer:
                if answer.status >= 300:
                    said = self._quoted(await answer.read())
                    record_error(f"the upstream answered {answer.status}: {said}")
                    return await self._failure(answer)
                streams = answer.content_type == "text/event-stream"
                if streams and judging is None:
                    streamed = asked.stream()
                    with self._watching(asked, streamed, record, recorder, name) as watch:
                        response = await self._stream(answer, watch)
                    if not streamed.finished:
                        cause = self._quoted(streamed.error)
                        record_error(f"the stream broke off. {cause}".strip())
                    return response
                body = await answer.read()
        except aiohttp.ClientError as error:
            record_error(f"the upstream gave no answer: {cause_of(error)}")
            raise
        completion = asked.stream().fed_all(body) if streams else asked.read(body)
        if 0 not in completion.choices or completion.choices[0].failed:
            _warn("The upstream's answer held no whole turn, and passed on unjudged.")
            record_error(f"the upstream's answer held no whole turn: {self._quoted(body)}")
            return _response(answer, body)
        edits, intervention = await self._review(asked, judging, completion.choices)
        record(completion, edits, intervention)
        return _response(answer, completion.replaced(edits) if edits else body)

    @contextlib.contextmanager
    def _watching(
        self,
        asked: Request,
        streamed: EventStream,
        record: Callable[[Answer, Edits], None],
        recorder: Recorder,
        name: str | None,
    ) -> Iterator[Callable[[bytes], None]]:
        """Record the turn when its stream ends, or when its client hangs up or goes on.

        Some clients stop reading at a reason for finishing, and some servers send more after one.
        """
        recorded = False

        def record_once() -> None:
            nonlocal recorded
            recorder.streaming.pop(record_once, None)
            if streamed.finished and not recorded:
                recorded = True
                record(streamed, {})

        def watch(piece: bytes) -> None:
            streamed.feed(piece)
            if streamed.done:
                record_once()
            elif streamed.finished and not recorded and record_once not in recorder.streaming:
                with contextlib.suppress(*UNREADABLE):
                    recorder.streaming[record_once] = name, [*asked.as_chat["messages"]]

        try:
            yield watch
        finally:
            record_once()

    async def _review(
        self, asked: Request, judging: Judging | None, choices: dict[int, Choice]
    ) -> tuple[dict[int, dict[str, Any]], Intervention | None]:
        """The turns that replace some choices, and what was made of the first choice."""
        if judging is None:
            return {}, None
        try:
            again = functools.partial(self._ask_again, asked)
            results = {
                index: await judging.review(asked.as_chat, choice.message, again, self._secrets)
                for index, choice in choices.items()
            }
        except UNREADABLE as error:
            _warn(f"A request could not be read ({type(error).__name__}), and is not judged.")
            return {}, None
        edits = {
            index: result.turn
            for index, result in results.items()
            if result.intervention.outcome == "edited"
        }
        return edits, results[0].intervention

    async def _ask_again(self, asked: Request, messages: list[Any]) -> dict[str, Any] | None:
        longer = asked.followed_by(messages[len(asked.as_chat["messages"]) :])
        fields = {key: longer[key] for key in longer if key not in _ONLY_OF_THE_FIRST_TRY}
        with contextlib.suppress(aiohttp.ClientError):
            async with self._send(json.dumps(fields).encode()) as answer:
                if choices := asked.read(await answer.read()).choices:
                    return choices[0].message
        _warn("The upstream gave no further turn, so the agent's proposal stands.")
        return None

    def _quoted(self, body: bytes) -> str:
        return hide(body.decode(errors="replace"), self._secrets)[:_QUOTED_CHARACTERS]

    def _send(self, body: bytes) -> contextlib.AbstractAsyncContextManager[aiohttp.ClientResponse]:
        # A redirect would lead to an address that the user did not give.
        return self._session.request(
            self._request.method,
            self._url,
            data=body or None,
            headers=self._headers,
            allow_redirects=False,
        )

    async def _failure(self, answer: aiohttp.ClientResponse) -> web.Response:
        """The client must not learn the upstream's key from an error that quotes it."""
        text = (await answer.read()).decode("latin-1")
        return _response(answer, hide(text, self._upstream_secrets).encode("latin-1"))

    async def _stream(
        self, answer: aiohttp.ClientResponse, watch: Callable[[bytes], None]
    ) -> web.StreamResponse:
        """`watch` gets each piece before the client does, and then an empty one."""
        response = web.StreamResponse(status=answer.status, headers=passed_on(answer.headers))
        try:
            await response.prepare(self._request)
            async for piece in answer.content.iter_any():
                watch(piece)
                await response.write(piece)
            watch(b"")
        except (aiohttp.ClientError, ConnectionError):
            # The status has gone out, so only a broken connection can tell the client.
            if self._request.transport is not None:
                self._request.transport.close()
        return response


def cause_of(error: aiohttp.ClientError) -> str:
    """The error's own text may have the query, and a key in that."""
    return getattr(error, "strerror", None) or type(error).__name__


@contextlib.contextmanager
def _unless_unreadable() -> Iterator[None]:
    try:
        yield
    except UNREADABLE as error:
        _warn(f"A request could not be read ({type(error).__name__}), and is not recorded.")


def _response(answer: aiohttp.ClientResponse, body: bytes) -> web.Response:
    return web.Response(status=answer.status, headers=passed_on(answer.headers), body=body)


def _warn(text: str) -> None:
    warnings.warn(text, stacklevel=1)
