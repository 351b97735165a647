"""The address at which an outside agent asks. Each episode has its own, on one shared server."""

import contextlib
import functools
import json
import os
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from agentgym_roleagent.chat.routes import ROUTES, route_of

MAX_REQUEST_BYTES = 32 * 2**20
MODEL = "policy"


@dataclass(frozen=True, slots=True)
class Answer:
    body: str
    status: int = 200
    content_type: str = "application/json"

    @classmethod
    def refusal(cls, message: str, status: int = 400) -> "Answer":
        error = {"message": message, "type": "invalid_request_error", "code": None}
        return cls(json.dumps({"type": "error", "error": error}), status)


ENDED = Answer.refusal("This episode has ended.", 410)
_MODELS = Answer(json.dumps({"object": "list", "data": [{"id": MODEL, "object": "model"}]}))
_ONLY_CHAT = f"Only these are served: {', '.join(ROUTES)}."


class Endpoint:
    """`answer` gets each request's route and body, in the request's own thread."""

    def __init__(self, answer: Callable[[str, bytes], Answer]) -> None:
        self._server = _server(os.getpid())
        # Neither another user of the machine nor an agent of an earlier episode can know it.
        self._name = secrets.token_hex(16)
        self._server.episodes[self._name] = answer
        self.url = f"http://127.0.0.1:{self._server.server_port}/{self._name}/v1"

    def close(self) -> None:
        self._server.episodes.pop(self._name, None)


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.episodes: dict[str, Callable[[str, bytes], Answer]] = {}


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self._send(_MODELS if self.path.endswith("/models") else Answer.refusal(_ONLY_CHAT, 404))

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > MAX_REQUEST_BYTES:
            limit = f"A request needs a Content-Length of at most {MAX_REQUEST_BYTES:,}."
            return self._send(Answer.refusal(limit, 413))
        body = self.rfile.read(int(length))
        name, _, path = self.path.lstrip("/").partition("?")[0].partition("/")
        if (route := route_of(path.removeprefix("v1/"))) not in ROUTES:
            return self._send(Answer.refusal(_ONLY_CHAT, 404))
        answer = self.server.episodes.get(name)
        self._send(answer(route, body) if answer else ENDED)

    def _send(self, answer: Answer) -> None:
        body = answer.body.encode()
        with contextlib.suppress(ConnectionError):
            self.send_response(answer.status)
            self.send_header("Content-Type", answer.content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *arguments: Any) -> None:
        pass


@functools.cache
def _server(process: int) -> _Server:
    """A fork needs its own. Threads that race here each start one, which does no harm."""
    server = _Server()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
