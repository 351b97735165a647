"""A client for any server that speaks OpenAI's chat completions API."""

import contextlib
import email.utils
import json
import os
import random
import re
import threading
import time
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any, Self
from urllib.parse import urlsplit

from agentgym_roleagent import _keys
from agentgym_roleagent._support import well_formed
from agentgym_roleagent._threads import map_in_threads
from agentgym_roleagent.chat import refusals
from agentgym_roleagent.chat.answers import CUT_OFF, FAILED
from agentgym_roleagent.chat.messages import REASONING_KEYS, read_message
from agentgym_roleagent.conversation import Message, Messages
from agentgym_roleagent.response.parsing import answer_in_reasoning
from agentgym_roleagent.response.reasoning import split_reasoning
from agentgym_roleagent.response.reply import Reply
from agentgym_roleagent.response.tool_replies import with_calls_read
from agentgym_roleagent.response.tool_schemas import Tools, definitions

_WORTH_RETRYING = {408, 409, 425, 429}
_FIRST_WAIT, _LONGEST_BACKOFF, _LONGEST_RETRY_AFTER = 0.5, 30.0, 300.0
_IDLE_SECONDS = 5.0
"""How long a connection is kept for the next request. Many servers keep theirs no longer."""
# The fields that OpenAI's reasoning models refuse, and what doing without each one means.
_WITHOUT = {
    "max_tokens": "the limit is sent as max_completion_tokens, and counts hidden reasoning too",
    "temperature": "it samples at its own default, and its replies may differ from run to run",
    "top_p": "it samples with its own default",
    "stop": "its replies run on to their end",
}
_adapting = threading.Lock()
LOOPBACK = {"localhost", "127.0.0.1", "::1"}


class ChatError(OSError):
    """The server gave no usable answer.

    Attributes:
        of_this_request: Whether it refused this request in particular, for example as too long.
        lasting: Whether every request would be refused so, as for a wrong key, model or parameter.
    """

    of_this_request = False
    lasting = False


class TooLongError(ChatError):
    """The server said that the prompt does not fit its model."""

    of_this_request = True


class _PassingError(ChatError):
    def __init__(self, cause: str, retry_after: float = 0.0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class _UnsupportedError(ChatError):
    def __init__(self, field: str) -> None:
        super().__init__(field)
        self.field = field


def check_base_url(base_url: str) -> None:
    """The address is not quoted, since a mistaken one may hold a key."""
    parts = urlsplit(base_url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("The server's address must look like http://127.0.0.1:8000/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError(
            "The server's address cannot hold a login or a query, because addresses are logged. "
            "Put a key in OPENAI_API_KEY."
        )


class OpenAIChat:
    """A `ChatModel` on a server. Threads may share one.

    If the model does not support `max_tokens`, `temperature`, `top_p` or `stop`, as OpenAI's
    reasoning models do not, this warns once and goes on without.

    Args:
        base_url: What comes before `/chat/completions`. Redirects are not followed.
        model: The name under which the server has it.
        api_key: The default is `$OPENAI_API_KEY`; "" sends none.
        temperature, max_tokens, top_p: None leaves them to the server.
        concurrency: The most requests in flight, over all threads of a process.
        timeout: Seconds to wait for the whole reply, in each try.
        retries: Further tries after a time-out, a lost connection, an unreadable answer, one that
            the server aborted, or a status of 408, 409, 425, 429 or 5xx. The waits double, and
            honour `Retry-After`.
        extra_body: More fields for each request. A value of None removes that field.
        stop: Texts that end a reply. One that closes a tag, such as `</action>`, is put back.
    """

    def __init__(
        self,
        base_url: str,
        model: str,
        *,
        api_key: str | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        concurrency: int = 8,
        timeout: float = 120.0,
        retries: int = 4,
        extra_body: Mapping[str, Any] | None = None,
        top_p: float | None = None,
        stop: Sequence[str] = (),
    ) -> None:
        check_base_url(base_url)
        if concurrency < 1 or retries < 0 or not timeout > 0:
            raise ValueError(
                "concurrency and timeout must be positive, and retries at least 0; got "
                f"{concurrency!r}, {timeout!r} and {retries!r}."
            )
        self._key = (os.environ.get("OPENAI_API_KEY", "") if api_key is None else api_key).strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ValueError("The API key holds a character that a header cannot carry.")
        _keys.remember(self._key)
        _keys.remember_those_in(extra_body)
        self._url = base_url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        self._stop = [stop] if isinstance(stop, str) else list(stop)
        self._body = {
            "model": model,
            "temperature": temperature,
            "max_tokens": max_tokens,
            "top_p": top_p,
            **(extra_body or {}),
        }
        self._concurrency, self._timeout, self._retries = concurrency, timeout, retries
        self._reasoning_key = REASONING_KEYS[0]
        self._connections: dict[int, tuple[Any, threading.Semaphore]] = {}

    def chat(
        self,
        conversations: Sequence[Messages],
        *,
        seed: int | None = None,
        tools: Sequence[Mapping[str, Any]] = (),
        **fields: Any,
    ) -> list[Reply]:
        """Reply to each of `conversations`, in order. Raises `ChatError` if any cannot be had.

        Separate reasoning comes first, in `<think>` tags, and each tool call last, as JSON in
        `<tool_call>` tags. A `seed`, the definitions of any `tools`, and further `fields` such as
        `response_format` are sent with each request.
        """
        stop = [*self._stop, *fields.get("stop", ())]
        fields |= {"seed": seed, "tools": [*tools] or None, "stop": stop or None}
        return map_in_threads(
            lambda each: self._reply(each, fields), conversations, self._concurrency
        )

    def close(self) -> None:
        """Close this process's connections. Another request opens new ones."""
        if connection := self._connections.pop(os.getpid(), None):
            connection[0].close()

    def __repr__(self) -> str:
        return f"OpenAIChat({self._url!r}, {self._body['model']!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_connections": {}}

    def _connection(self) -> tuple[Any, threading.Semaphore]:
        """One for each process: a fork must not read from its parent's sockets."""
        # Imported here, since it would double the time to import the package.
        import httpx

        if os.getpid() not in self._connections:
            client = httpx.Client(
                headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
                timeout=self._timeout,
                limits=httpx.Limits(
                    max_connections=None,
                    max_keepalive_connections=self._concurrency,
                    keepalive_expiry=_IDLE_SECONDS,
                ),
                trust_env=urlsplit(self._url).hostname not in LOOPBACK,
            )
            self._connections.setdefault(
                os.getpid(), (client, threading.Semaphore(self._concurrency))
            )
        return self._connections[os.getpid()]

    def _reply(self, messages: Messages, own: Mapping[str, Any]) -> Reply:
        tries = 0
        while True:
            try:
                client, slots = self._connection()
                with slots:
                    fields = {**own, **self._body, "messages": [*map(self._as_sent, messages)]}
                    return self._ask(client, {k: v for k, v in fields.items() if v is not None})
            except _UnsupportedError as error:
                self._do_without(error.field, fields[error.field])
            except _PassingError as error:
                tries += 1
                if tries > self._retries or error.retry_after > _LONGEST_RETRY_AFTER:
                    failure = ChatError(f"{error} (tries: {tries})")
                    failure.of_this_request = error.of_this_request
                    raise failure from None
                backoff = min(_FIRST_WAIT * 2 ** (tries - 1), _LONGEST_BACKOFF)
                time.sleep(max(error.retry_after, backoff * random.uniform(0.75, 1)))

    def _as_sent(self, message: Mapping[str, Any]) -> dict[str, Any]:
        """Earlier reasoning goes back under the name that this server gives it."""
        renamed = {REASONING_KEYS[0]: self._reasoning_key}
        return {renamed.get(key, key): value for key, value in message.items()}

    def _do_without(self, field: str, value: object) -> None:
        with _adapting:
            body = dict(self._body)
            if field in body and body[field] is None:
                return  # Another thread was refused first.
            if field == "max_tokens":
                body.setdefault("max_completion_tokens", value)
            self._body = body | {field: None}
        model = body["model"]
        warnings.warn(f"{model} refuses {field}={value!r}, so {_WITHOUT[field]}.", stacklevel=1)

    def _ask(self, client: Any, request: Mapping[str, Any]) -> Reply:
        import httpx

        body = well_formed(json.dumps(request, ensure_ascii=False))
        try:
            answer, text = _post(client, self._url, body, self._timeout)
        except (httpx.RequestError, TimeoutError) as error:
            cause = self._quoted(f"{type(error).__name__}: {error}")
            raise _PassingError(f"No answer from {self._url}: {cause}") from None
        if answer.is_success:
            offered = () if request.get("tool_choice") == "none" else request.get("tools", ())
            return self._completion(text, definitions(offered))
        words = refusals.words_of(text)
        if refusals.is_out_of_tokens(words):
            return Reply("", cut_off=True)
        status = answer.status_code
        cause = f"{self._url} answered {status}: {self._quoted(text)}"
        # With 429, tokens are too many for the minute, and not for the model.
        if status != 429 and refusals.is_too_long(words):
            raise TooLongError(cause)
        if status in refusals.BAD_REQUEST:
            for field in _WITHOUT:
                if field in request and refusals.is_unsupported(field, words):
                    raise _UnsupportedError(field)
        lasting = refusals.is_lasting(status, words)
        if not lasting and (status in _WORTH_RETRYING or answer.is_server_error):
            raise _PassingError(cause, _seconds(answer.headers.get("Retry-After", "")))
        refusal = ChatError(cause)
        refusal.lasting = lasting
        refusal.of_this_request = status in refusals.BAD_REQUEST and not lasting
        raise refusal

    def _completion(self, text: str, tools: Tools) -> Reply:
        """A server that sends its status before it generates can tell of a failure only here."""
        try:
            answer = json.loads(text)
            failure = _failure(answer)
            if not failure:
                message = answer["choices"][0]["message"]
                named = (key for key in REASONING_KEYS if message.get(key))
                self._reasoning_key = next(named, self._reasoning_key)
                return _read(answer, self._stop, tools)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            failure, cause = text, f"{self._url} sent no chat completion: {self._quoted(text)}"
        else:
            cause = f"{self._url} did not finish its reply: {self._quoted(failure)}"
        if refusals.is_too_long(refusals.words_of(failure)):
            raise TooLongError(cause)
        error = _PassingError(cause)
        error.of_this_request = "content_filter" in failure
        raise error

    def _quoted(self, text: str) -> str:
        """Servers echo a wrong key in their errors."""
        return repr(_keys.hide(text, filter(None, [self._key]))[:300])


def _post(client: Any, url: str, body: str, timeout: float) -> tuple[Any, str]:
    """Return the response and its text, or raise `TimeoutError`.

    httpx limits only the wait for each next byte, so the request runs in a thread that can be left.
    """
    result, abandoned = Future[tuple[Any, str]](), threading.Event()

    def post() -> None:
        headers, pieces = {"Content-Type": "application/json"}, []
        try:
            with client.stream("POST", url, content=body, headers=headers) as answer:
                for piece in answer.iter_text():
                    if abandoned.is_set():
                        return  # Hanging up lets the server stop generating.
                    pieces.append(piece)
            result.set_result((answer, "".join(pieces)))
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=post, daemon=True).start()
    try:
        return result.result(min(timeout, threading.TIMEOUT_MAX))
    except TimeoutError:
        raise TimeoutError(f"The reply was not whole after {timeout:g} s.") from None
    finally:
        abandoned.set()


def _failure(answer: Mapping[str, Any]) -> str:
    """How an answer with a status of success says that it is none, or ""."""
    error = answer.get("error") or answer["choices"][0].get("error")
    if error:
        return json.dumps(error)
    choice = answer["choices"][0]
    finish = _finish_of(choice)
    if finish in FAILED or not (finish or read_message(choice["message"]).text):
        return f"finish_reason is {finish or 'missing'}"
    return ""


def _finish_of(choice: Mapping[str, Any]) -> str:
    return str(choice.get("finish_reason") or "").lower()


def _read(answer: Mapping[str, Any], stops: Sequence[str], tools: Tools) -> Reply:
    choice, usage = answer["choices"][0], answer.get("usage") or {}
    sent, finish = read_message(choice["message"]), _finish_of(choice)
    if finish not in ("stop", "stop_sequence"):
        stops = ()
    if sent.reasoning and not (sent.content.strip() or sent.calls or finish in CUT_OFF):
        # A stop also ends reasoning that only mentions the tag.
        closing = _closing_tag(sent.reasoning, stops)
        if not sent.reasoning.rpartition("\n")[2].lstrip().startswith(closing.replace("/", "")):
            closing = ""
        message = Message("assistant", answer_in_reasoning(sent.reasoning + closing))
    else:
        content = sent.content + _closing_tag(sent.content, stops)
        message = Message("assistant", content, sent.reasoning, sent.calls)
    reply = Reply(
        message.text,
        cut_off=finish in CUT_OFF,
        prompt_tokens=int(usage.get("prompt_tokens") or 0),
        reply_tokens=int(usage.get("completion_tokens") or 0),
        reasoning=sent.reasoning,
    )
    # A server that has no parser for its model leaves the calls in the content.
    reply.message = with_calls_read(message, tools)
    return reply


def _closing_tag(text: str, stops: Sequence[str]) -> str:
    """Servers leave out the stop that ended a reply, and an unclosed tag holds no action."""
    if not stops:
        return ""
    parts = split_reasoning(text)
    # A tag that was opened in unfinished reasoning was only considered.
    text = "" if parts.unfinished else parts.answer
    closing = [stop for stop in stops if re.fullmatch(r"</\w+>", stop) and stop not in text]
    opened = {text.rfind(stop.replace("/", "")): stop for stop in closing}
    last = max(opened, default=-1)
    return opened[last] if last >= 0 else ""


def _seconds(retry_after: str) -> float:
    """The header holds either a number of seconds or a date."""
    with contextlib.suppress(ValueError):
        return max(0.0, float(retry_after))
    with contextlib.suppress(ValueError):
        return max(0.0, email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time())
    return 0.0
