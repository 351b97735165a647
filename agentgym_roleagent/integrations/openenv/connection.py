"""One session with an OpenEnv server.

OpenEnv's own client silently reconnects when its socket has dropped, and so would play the rest of
an episode in a new env. This one raises.
"""

import contextlib
import json
from typing import Any
from urllib.parse import urlsplit

import httpx
from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.sync.client import ClientConnection, connect

from agentgym_roleagent.chat.client import LOOPBACK
from agentgym_roleagent.envs.base import EpisodeError

_MOST_BYTES = 100 * 2**20


class DroppedError(EpisodeError):
    """The server has closed the session."""


class MalformedError(EpisodeError):
    """The server has refused a message that does not fit its schema. The session goes on."""


class Connection:
    """It is opened by the first request, and by the first after a failure."""

    def __init__(self, url: str, timeout: float) -> None:
        parts = urlsplit(url)
        has_more = "@" in parts.netloc or parts.query or parts.fragment
        if parts.scheme not in ("http", "https") or not parts.hostname or has_more:
            raise ValueError(
                "An OpenEnv server's url must look like http://127.0.0.1:8000, with no login or "
                "query, because addresses are logged."
            )
        self.url = url.rstrip("/")
        self._timeout = timeout
        self._may_use_proxy = parts.hostname not in LOOPBACK
        self._socket: ClientConnection | None = None
        self._opened = contextlib.ExitStack()

    def action_schema(self) -> dict[str, Any]:
        answer = self._get("schema")
        try:
            return dict(answer.json()["action"])
        except (ValueError, LookupError, TypeError):
            said = f"{answer.status_code} {answer.text!r:.200}"
            raise EpisodeError(self._about(f"gave no schema of its actions: {said}")) from None

    def profile(self) -> dict[str, Any]:
        """What `serve` says of its env. Other servers say nothing."""
        answer = self._get("profile")
        with contextlib.suppress(ValueError, TypeError):
            return dict(answer.json()) if answer.is_success else {}
        return {}

    def ask(self, kind: str, data: dict[str, Any]) -> dict[str, Any]:
        """Send a `reset` or a `step`, and return its observation, reward and `done`."""
        try:
            answer = self._exchange(json.dumps({"type": kind, "data": data}))
        except BaseException:
            # A late answer would be taken for that of the next request.
            self._hang_up()
            raise
        match answer:
            case {"type": "observation", "data": {"observation": dict()}}:
                return dict(answer["data"])
            case {"type": "error", "data": {"code": "VALIDATION_ERROR", "errors": list(errors)}}:
                raise MalformedError("; ".join(map(_mistake, errors)))
            case {"type": "error", "data": {"code": "EXECUTION_ERROR", "message": message}}:
                raise EpisodeError(self._about(f"failed in {kind}: {message}"))
        self._hang_up()
        match answer:
            case {"type": "error", "data": {"code": "CAPACITY_REACHED", "message": message}}:
                advice = "Each copy of the env holds one, so allow more, or play fewer at once."
                raise EpisodeError(self._about(f"has no free session: {message} {advice}"))
            case {"type": "error", "data": {"message": message}}:
                raise EpisodeError(self._about(f"ended the session: {message}"))
        raise EpisodeError(self._about(f"sent no observation: {answer!r:.200}"))

    def close(self) -> None:
        if self._socket is not None:
            # The server frees the session before it hangs up, so its place can be had at once.
            with contextlib.suppress(ConnectionClosed, TimeoutError):
                self._socket.send(json.dumps({"type": "close"}))
                self._socket.recv(timeout=1)
        self._hang_up()

    def _get(self, path: str) -> httpx.Response:
        try:
            return httpx.get(
                f"{self.url}/{path}",
                timeout=self._timeout,
                trust_env=self._may_use_proxy,
                # Loading the certificates takes longer than an episode, and plain HTTP needs none.
                verify=self.url.startswith("https"),
            )
        except httpx.RequestError as error:
            raise EpisodeError(self._about(f"cannot be reached: {error}")) from error

    def _hang_up(self) -> None:
        self._socket = None
        self._opened.close()

    def _exchange(self, message: str) -> Any:
        try:
            socket = self._socket or self._open()
            # A full server says why and hangs up, and its reason can still be read.
            with contextlib.suppress(ConnectionClosed):
                socket.send(message)
            return json.loads(socket.recv(self._timeout))
        except TimeoutError as error:
            cause = f"did not answer in {self._timeout:g} s. If it is only slow, raise timeout."
            raise EpisodeError(self._about(cause)) from error
        except ConnectionClosed as error:
            raise DroppedError(self._about(f"closed the connection: {error}")) from error
        except (OSError, WebSocketException) as error:
            raise EpisodeError(self._about(f"cannot be reached: {error}")) from error
        except json.JSONDecodeError as error:
            raise EpisodeError(self._about(f"sent no JSON: {error.doc!r:.200}")) from error

    def _open(self) -> ClientConnection:
        self._socket = self._opened.enter_context(
            connect(
                f"ws{self.url.removeprefix('http')}/ws",
                proxy=self._may_use_proxy or None,
                open_timeout=self._timeout,
                close_timeout=1,
                ping_interval=None,
                max_size=_MOST_BYTES,
            )
        )
        return self._socket

    def _about(self, cause: str) -> str:
        return f"The OpenEnv server at {self.url} {cause}"


def _mistake(error: dict[str, Any]) -> str:
    return f"{'.'.join(map(str, error.get('loc', ())))}: {error.get('msg')}"
