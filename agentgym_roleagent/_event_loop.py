"""The one event loop on which all of a user's `async` code runs.

Clients, connections and semaphores belong to the loop that first used them, so it lasts as long as
the process. It has a thread of its own, since a notebook's thread already runs another loop.
"""

import asyncio
import concurrent.futures
import inspect
import os
import threading
from collections.abc import Awaitable, Callable
from typing import Any

_SECONDS_BETWEEN_LOOKS = 0.2
_loops: dict[int, tuple[asyncio.AbstractEventLoop, threading.Thread]] = {}
_starting = threading.Lock()


def finished(result: Any) -> Any:
    """What a function gave, or will give if it is `async`."""
    return outcome_of(started(result)) if inspect.isawaitable(result) else result


def started(result: Awaitable[Any]) -> concurrent.futures.Future[Any]:
    loop, thread = _shared_loop()
    if threading.current_thread() is thread:
        raise RuntimeError(
            "An async function cannot wait for an env that has async tools, since they share one "
            "event loop. Call the env through asyncio.to_thread."
        )
    return asyncio.run_coroutine_threadsafe(_outcome(result), loop)


def outcome_of(future: concurrent.futures.Future[Any]) -> Any:
    """Wait for what was `started`."""
    try:
        # A thread notices that its episode was abandoned only between waits.
        while not concurrent.futures.wait([future], _SECONDS_BETWEEN_LOOKS).done:
            pass
    finally:
        future.cancel()
    value, error = future.result()
    if error is not None:
        raise error
    return value


async def _outcome(result: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    """A `SystemExit` that left its task would end the loop for everyone."""
    try:
        return await result, None
    except BaseException as error:
        return None, error


class _ThreadPerJob(concurrent.futures.ThreadPoolExecutor):
    """For `asyncio.to_thread`. The usual pool has a few threads, and hundreds of episodes wait."""

    def submit(
        self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any
    ) -> concurrent.futures.Future[Any]:
        future = concurrent.futures.Future[Any]()

        def work() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*arguments, **keywords))
                except BaseException as error:
                    future.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return future


def _shared_loop() -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    """A fork needs its own."""
    with _starting:
        if os.getpid() not in _loops:
            loop = asyncio.new_event_loop()
            loop.set_default_executor(_ThreadPerJob())
            thread = threading.Thread(target=loop.run_forever, daemon=True)
            thread.start()
            _loops[os.getpid()] = loop, thread
        return _loops[os.getpid()]
