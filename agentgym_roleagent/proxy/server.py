"""The proxy's routes, and its life from the first request to the last episode written."""

import asyncio
import contextlib
import logging
import signal
import traceback
import warnings
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field

import aiohttp
import pydantic
from aiohttp import web
from aiohttp.typedefs import Handler
from yarl import URL

from agentgym_roleagent._keys import hide
from agentgym_roleagent.chat.client import check_base_url
from agentgym_roleagent.chat.responses import History
from agentgym_roleagent.chat.routes import ROUTES, request_for, route_of
from agentgym_roleagent.proxy.access import EPISODE_HEADER, Keys
from agentgym_roleagent.proxy.judging import Judging
from agentgym_roleagent.proxy.recorder import Recorder
from agentgym_roleagent.proxy.recording import Ending
from agentgym_roleagent.proxy.relay import Relay, cause_of

_SECONDS_TO_CONNECT = 30.0
# Less than the 5 s of many servers, so that none closes a connection just as it is used again.
_SECONDS_KEPT_ALIVE = 2.0
_SECONDS_TO_FINISH = 1.0
_SECONDS_BETWEEN_SWEEPS = 1.0


@dataclass
class Proxy:
    upstream: str
    recorder: Recorder
    keys: Keys = field(default_factory=Keys)
    judging: Judging | None = None
    megabytes: float = 32
    idle_seconds: float = 3600

    def __post_init__(self) -> None:
        check_base_url(self.upstream)
        self.upstream, self._history = str(URL(self.upstream)).rstrip("/"), History()
        for route in ROUTES:
            self.upstream = self.upstream.removesuffix(f"/{route}")

    def run(self, host: str, port: int, on_ready: Callable[[str], None]) -> None:
        """Serve until Ctrl-C, SIGTERM or a closed terminal."""

        async def serve() -> None:
            stopped, loop = asyncio.Event(), asyncio.get_running_loop()
            with _on_signals(lambda: loop.call_soon_threadsafe(stopped.set)):
                async with self.serving(host, port) as address:
                    on_ready(address)
                    await stopped.wait()

        asyncio.run(serve())

    @contextlib.asynccontextmanager
    async def serving(self, host: str, port: int) -> AsyncIterator[str]:
        """Yield the proxy's address. Afterwards, every open conversation is written."""
        self.keys.check_host(host)
        async with contextlib.AsyncExitStack() as stack:
            recording = stack.enter_context(contextlib.ExitStack())
            self._session = await stack.enter_async_context(_session())
            runner = web.AppRunner(
                self._application(),
                # A client that hangs up should stop the upstream's work too.
                handler_cancellation=True,
                shutdown_timeout=_SECONDS_TO_FINISH,
                access_log=None,
                # aiohttp's account of a malformed request quotes its headers, and so its key.
                logger=logging.Logger("silent", logging.CRITICAL + 1),
            )
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, host, port, backlog=1024).start()
            recording.enter_context(self.recorder.recording())
            stack.callback(asyncio.create_task(self._sweep()).cancel)
            yield str(URL.build(scheme="http", host=host, port=runner.addresses[0][1]))

    def _application(self) -> web.Application:
        size = int(self.megabytes * 1e6)
        application = web.Application(client_max_size=size, middlewares=[self._guard])
        application.router.add_post("/episodes/{name}/end", self._end)
        for prefix in ("/episodes/{name}/v1", "/v1"):
            application.router.add_route("*", prefix + "/{path:.*}", self._relay)
        return application

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if refusal := self.keys.refusal(request.headers):
            return _error(*refusal)
        try:
            return await handler(request)
        except web.HTTPRequestEntityTooLarge:
            return _error(413, f"The body is over the proxy's limit of {self.megabytes:g} MB.")
        except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as error:
            routes = "/v1/..., /episodes/NAME/v1/... and POST /episodes/NAME/end"
            return _error(error.status, f"The proxy serves {routes}.")
        except web.RequestPayloadError:
            return _error(400, "The body does not have the encoding that its headers state.")
        except aiohttp.ClientError as error:
            return _error(502, f"The proxy got no answer from {self.upstream}: {cause_of(error)}")
        except Exception as error:
            secrets = self.keys.secrets(request.headers)
            warnings.warn(hide(traceback.format_exc(), secrets), stacklevel=1)
            return _error(500, hide(f"The proxy failed: {type(error).__name__}: {error}", secrets))

    async def _relay(self, request: web.Request) -> web.StreamResponse:
        path = route_of(request.match_info["path"])
        if ".." in path.replace("\\", "/").split("/"):
            return _error(400, "A path cannot lead out of the upstream's address.")
        url = URL(self.upstream) / path
        if query := request.rel_url.raw_query_string:
            url = URL(f"{url}?{query}", encoded=True)
        body = await request.read()
        relay = Relay(request, self._session, url, self.keys)
        if request.method == "POST" and path in ROUTES:
            name = request.match_info.get("name") or request.headers.get(EPISODE_HEADER) or None
            asked = request_for(path, body, self._history)
            return await relay.complete(asked, self.recorder, name, self.judging)
        if path == "completions":
            warnings.warn("/v1/completions passes through unjudged and unrecorded.", stacklevel=1)
        return await relay.pass_through(body)

    async def _end(self, request: web.Request) -> web.Response:
        text = (await request.read()).decode(errors="replace")
        try:
            ending = Ending.model_validate_json(
                hide(text, self.keys.secrets(request.headers)) or "{}"
            )
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"])) or "The body"
            fields = ", ".join(Ending.model_fields)
            return _error(400, f"{where}: {first['msg']}. The fields are {fields}.")
        name = request.match_info["name"]
        if name not in self.recorder:
            return _error(404, f"No episode {name!r} is open: it has had no turn, or has ended.")
        episode = self.recorder.end(name, ending)
        return web.json_response({"steps": len(episode.steps), "success": episode.success})

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(min(_SECONDS_BETWEEN_SWEEPS, self.idle_seconds))
            try:
                self.recorder.end_idle(self.idle_seconds)
            except OSError as error:
                warnings.warn(f"Episodes are held until they can be written: {error}", stacklevel=1)


@contextlib.contextmanager
def _on_signals(stop: Callable[[], object]) -> Iterator[None]:
    """A second signal does no more than the first, so it cannot cut the writing short."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    # Under nohup, a closed terminal is to be ignored.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    with contextlib.ExitStack() as stack:
        for number in numbers:
            stack.callback(signal.signal, number, signal.signal(number, lambda *_: stop()))
        yield


def _session() -> aiohttp.ClientSession:
    """It shares no cookies between clients, and leaves it to each how long to wait."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_SECONDS_KEPT_ALIVE),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=_SECONDS_TO_CONNECT),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


def _error(status: int, message: str) -> web.Response:
    """In OpenAI's form, which clients know how to show."""
    error = {"message": message, "type": "proxy_error", "param": None, "code": None}
    return web.json_response({"error": error}, status=status)
