"""A client for any server that speaks OpenAI's chat completions API."""

import contextlib
import email.utils
import json
import os
import random
import re
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any, Self
from urllib.parse import urlsplit

from agentgym_roleagent._threads import map_in_threads
from agentgym_roleagent.llm.interfaces import Messages, Reply
from agentgym_roleagent.llm.messages import reasoning_of, text_of, tool_calls_of

_WORTH_RETRYING = {408, 409, 425, 429}
_BAD_REQUEST = {400, 413, 422}
_FIRST_WAIT, _LONGEST_BACKOFF, _LONGEST_RETRY_AFTER = 0.5, 30.0, 300.0
_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|too long|maximum (model|prompt) length|max_model_len|"
    r"maximum number of tokens|`inputs` tokens|`inputs` must have less than",
    re.IGNORECASE,
)
LOOPBACK = {"localhost", "127.0.0.1", "::1"}


class ChatError(OSError):
    """The server gave no usable answer."""

    lasting = False
    of_this_request = False
    """Whether it refused this request in particular, for example as too long."""


class TooLongError(ChatError):
    """The server said that the prompt does not fit its model."""

    of_this_request = True


class _PassingError(ChatError):
    def __init__(self, cause: str, retry_after: float = 0.0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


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

    Args:
        base_url: What comes before `/chat/completions`. Redirects are not followed.
        model: The name under which the server has it.
        api_key: The default is `$OPENAI_API_KEY`; "" sends none.
        temperature, max_tokens, top_p: None leaves them to the server.
        concurrency: The most requests in flight, over all threads of a process.
        timeout: Seconds to wait for the server, in each try.
        retries: Further tries after a time-out, a lost connection, an unreadable answer, or a
            status of 408, 409, 425, 429 or 5xx. The waits double, and honour `Retry-After`.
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
        self._url = base_url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        self._stop = [stop] if isinstance(stop, str) else list(stop)
        self._body = {
            "model": model,
            "temperature": temperature,
            "max_tokens": max_tokens,
            "top_p": top_p,
            "stop": self._stop or None,
            **(extra_body or {}),
        }
        self._concurrency, self._timeout, self._retries = concurrency, timeout, retries
        self._connections: dict[int, tuple[Any, threading.Semaphore]] = {}

    def chat(self, conversations: Sequence[Messages], *, seed: int | None = None) -> list[Reply]:
        """Reply to each of `conversations`, in order. Raises `ChatError` if any cannot be had.

        Separate reasoning comes first, in `<think>` tags, and each tool call last, as JSON in
        `<tool_call>` tags. A `seed` is sent with each request.
        """
        return map_in_threads(
            lambda each: self._reply(each, seed), conversations, self._concurrency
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
                    max_connections=None, max_keepalive_connections=self._concurrency
                ),
                trust_env=urlsplit(self._url).hostname not in LOOPBACK,
            )
            self._connections.setdefault(
                os.getpid(), (client, threading.Semaphore(self._concurrency))
            )
        return self._connections[os.getpid()]

    def _reply(self, messages: Messages, seed: int | None) -> Reply:
        fields = {"seed": seed, **self._body, "messages": [dict(each) for each in messages]}
        body = json.dumps({key: value for key, value in fields.items() if value is not None})
        tries = 0
        while True:
            tries += 1
            try:
                client, slots = self._connection()
                with slots:
                    return self._post(client, body)
            except _PassingError as error:
                if tries > self._retries or error.retry_after > _LONGEST_RETRY_AFTER:
                    raise ChatError(f"{error} (tries: {tries})") from None
                backoff = min(_FIRST_WAIT * 2 ** (tries - 1), _LONGEST_BACKOFF)
                time.sleep(max(error.retry_after, backoff * random.uniform(0.75, 1)))

    def _post(self, client: Any, body: str) -> Reply:
        import httpx

        try:
            answer = client.post(
                self._url, content=body, headers={"Content-Type": "application/json"}
            )
        except httpx.RequestError as error:
            cause = self._quoted(f"{type(error).__name__}: {error}")
            raise _PassingError(f"No answer from {self._url}: {cause}") from None
        if not answer.is_success:
            cause = f"{self._url} answered {answer.status_code}: {self._quoted(answer.text)}"
            if answer.status_code in _WORTH_RETRYING or answer.is_server_error:
                raise _PassingError(cause, _seconds(answer.headers.get("Retry-After", "")))
            if answer.status_code in _BAD_REQUEST and _TOO_LONG.search(answer.text):
                raise TooLongError(cause)
            refusal = ChatError(cause)
            refusal.lasting = answer.status_code in (401, 403, 404)
            refusal.of_this_request = answer.status_code in _BAD_REQUEST
            raise refusal
        try:
            return _read(answer.json(), self._stop)
        except (ValueError, LookupError, TypeError, AttributeError):
            cause = self._quoted(answer.text)
            raise _PassingError(f"{self._url} sent no chat completion: {cause}") from None

    def _quoted(self, text: str) -> str:
        """Servers echo a wrong key in their errors."""
        if self._key:
            text = text.replace(self._key, "[key]").replace(self._key.replace("/", r"\/"), "[key]")
        return repr(text[:300])


def _read(answer: Mapping[str, Any], stops: Sequence[str]) -> Reply:
    choice, usage = answer["choices"][0], answer.get("usage") or {}
    message = choice["message"]
    reasoning = reasoning_of(message).replace("</think>", "")
    parts = [f"<think>{reasoning}</think>" if reasoning else ""]
    parts.append(text_of(message))
    if choice.get("finish_reason") == "stop":
        parts.append(_closing_tag(parts[-1], stops))
    for name, arguments in tool_calls_of(message):
        call = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
        parts.append(f"<tool_call>{call}</tool_call>")
    return Reply(
        "".join(parts),
        cut_off=choice.get("finish_reason") == "length",
        prompt_tokens=int(usage.get("prompt_tokens") or 0),
        reply_tokens=int(usage.get("completion_tokens") or 0),
        reasoning=reasoning,
    )


def _closing_tag(text: str, stops: Sequence[str]) -> str:
    """Servers leave out the stop that ended a reply, and an unclosed tag holds no action."""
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
