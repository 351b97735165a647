"""An OpenAI-compatible server on the loopback address, whose answers a test scripts."""

import contextlib
import functools
import json
import os
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

# Loading certificates would take longer than a request to the loopback address.
post = functools.partial(httpx.post, verify=False, timeout=60)


def completion(content, finish_reason="stop", **fields):
    message = {"role": "assistant", "content": content, **fields}
    choices = [{"index": 0, "message": message, "finish_reason": finish_reason}]
    return {"choices": choices, "usage": {"prompt_tokens": 10, "completion_tokens": 3}}


def tool_call(name, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": "call-1", "type": "function", "function": function}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(
            {
                **request,
                "path": self.path,
                "client": self.client_address,
                "headers": dict(self.headers),
            }
        )
        answer = self.server.answer(request)
        if answer is None:
            self.close_connection = True
            return
        answer = completion(answer) if isinstance(answer, str) else answer
        status, body, headers = answer if isinstance(answer, tuple) else (200, answer, {})
        payload = (body if isinstance(body, str) else json.dumps(body)).encode()
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", **headers}.items():
                self.send_header(name, value)
            self.send_header("Content-Length", str(len(payload)))
            self.end_headers()
            self.wfile.write(payload)

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64
    block_on_close = False


@contextlib.contextmanager
def serving():
    """`answer` maps a request to text, a body, (status, body, headers), or None to hang up."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def transformers_serving(folder):
    """Yields the base URL of a real `transformers serve`."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    command = [Path(sys.executable).with_name("transformers"), "serve", folder, "--device", "cpu"]
    quiet = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    with subprocess.Popen([*command, "--host", "127.0.0.1", "--port", port], env=quiet) as process:
        try:
            while not listens(int(port)):
                assert process.poll() is None, "The server has ended."
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()
