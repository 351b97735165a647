"""`serve`."""

import contextlib
import functools
import socket
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from agentgym_roleagent.chat.client import LOOPBACK
from agentgym_roleagent.envs.base import check_count
from agentgym_roleagent.envs.factory import make_env
from agentgym_roleagent.envs.tasks import task_set_of
from agentgym_roleagent.integrations.openenv.remote import PROFILE
from agentgym_roleagent.proxy.access import is_from_a_web_page, is_loopback
from agentgym_roleagent.types import TextEnv


@contextlib.contextmanager
def serve(
    env: str | Mapping[str, Any] | Callable[[], TextEnv],
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    sessions: int = 256,
) -> Iterator[str]:
    """Serve a text env to OpenEnv's clients for the length of a `with` block, and give its URL.

    An action is `{"text": ...}`, and so is an observation. `info` goes in its `metadata`.

    Args:
        env: An id, a recipe's `env` table, or a function that returns a new env at each call.
        host: The address to listen on. Anyone who can reach it can play, since there are no keys.
        port: The port to listen on. With 0, a free one is taken.
        sessions: How many clients may be connected at once. Each has its own env and thread.
    """
    import uvicorn

    check_count("sessions", sessions)
    settings = _settings(env)
    if host not in LOOPBACK:
        warnings.warn(f"Anyone who can reach {host!r} can play this env.", stacklevel=3)
    family, address = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    # This env shows bad settings before a client comes, and keeps any workers alive.
    with make_env(settings) as first, socket.create_server((host, port), family=family) as listener:
        config = uvicorn.Config(
            _refusing_web_pages(_app(settings, first, sessions), host),
            log_config=None,
            # A client that is busy training may be slow to answer a ping.
            ws_ping_timeout=None,
            timeout_graceful_shutdown=5,
        )
        config.load()
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield f"http://{address}:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def _settings(env: object) -> Mapping[str, Any]:
    if isinstance(env, Mapping):
        return env
    if isinstance(env, str):
        return {"id": env}
    if callable(env):
        return {"function": env}
    raise TypeError(
        "Each session needs an env of its own, so pass an id, a dict of settings or a function "
        f"that makes one; got {env!r:.80}."
    )


def _refusing_web_pages(app: Any, host: str) -> Any:
    """Browsers let any page open a WebSocket, or post, to this machine."""

    async def guarded(scope: dict[str, Any], receive: Any, send: Any) -> None:
        headers = {name: value.decode("latin-1") for name, value in scope.get("headers", ())}
        # On a network, clients know the server by names of their own.
        named = headers.get(b"host") if is_loopback(host) else None
        if not is_from_a_web_page(named, headers.get(b"origin")):
            await app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            reason = b"The Host and any Origin must be this machine's loopback."
            await send({"type": "http.response.start", "status": 403, "headers": []})
            await send({"type": "http.response.body", "body": reason})

    return guarded


def _app(settings: Mapping[str, Any], first: TextEnv, sessions: int) -> Any:
    # OpenEnv takes seconds to import, and `RemoteEnv` does not need it.
    from fastapi import FastAPI
    from openenv.core.env_server import HTTPEnvServer

    from agentgym_roleagent.integrations.openenv.session import (
        Session,
        TextAction,
        TextObservation,
    )

    name = task_set_of(first)
    # OpenEnv's `create_app` adds web pages, which load their scripts from other hosts.
    app = FastAPI(
        title=name,
        version="1.0.0",
        docs_url=None,
        redoc_url=None,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    session = functools.partial(Session, settings)
    server = HTTPEnvServer(session, TextAction, TextObservation, sessions, env_name=name)
    server.register_routes(app)
    # Wrappers on the server have already put these into its prompts.
    is_wrapped = first.has_wrapper_attr("grows")
    names = [each for each in PROFILE if hasattr(first.unwrapped, each) and not is_wrapped]
    profile = {each: getattr(first.unwrapped, each) for each in names}
    app.get("/profile")(lambda: profile)
    return app
