"""Lets Ctrl-C, or a scheduler's SIGTERM, stop a run only where it can be resumed."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from agentgym_roleagent.trainers.learning.ranks import Ranks


@contextlib.contextmanager
def _handling(number: int, handler: Callable[[int, Any], Any]) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(number) in (signal.SIG_IGN, None):
        yield
        return
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


def sigterm_as_ctrl_c() -> contextlib.AbstractContextManager[None]:
    return _handling(signal.SIGTERM, signal.default_int_handler)


@contextlib.contextmanager
def held_back() -> Iterator[None]:
    """An interrupt waits for the end of this block. Ctrl-C again does not."""
    waiting = False

    def hold(number: int, frame: Any) -> None:
        nonlocal waiting
        # A scheduler and torchrun may each send SIGTERM.
        if waiting and number == signal.SIGINT:
            raise KeyboardInterrupt
        waiting = True
        # print() is not safe in a signal handler.
        with contextlib.suppress(OSError):
            os.write(2, b"\nStopping when this step is done. Ctrl-C again stops at once.\n")

    if _request.get() is not None:
        yield
        return
    with _handling(signal.SIGINT, hold), _handling(signal.SIGTERM, hold):
        yield
    if waiting:
        raise KeyboardInterrupt


class AgreedStop(KeyboardInterrupt):
    """Every rank is stopping at the same place, so they can still gather sharded weights."""


@dataclass(slots=True)
class _Request:
    ranks: Ranks
    made: bool = False
    at_once: bool = False

    def make(self, number: int, frame: Any) -> None:
        again, self.made = self.made and number == signal.SIGINT, True
        if again or self.at_once:
            self.at_once = False
            raise KeyboardInterrupt


_request = ContextVar[_Request | None]("request", default=None)


@contextlib.contextmanager
def stopping_together(ranks: Ranks) -> Iterator[None]:
    """Within this block, an interrupt to any rank waits for the next `stop_if_asked`."""
    request = _Request(ranks)
    outside = _request.set(request)
    try:
        with _handling(signal.SIGINT, request.make), _handling(signal.SIGTERM, request.make):
            yield
    finally:
        _request.reset(outside)


def stop_if_asked() -> None:
    """Every rank must call this."""
    request = _request.get()
    if request is not None and any(request.ranks.gather(request.made)):
        raise AgreedStop


@contextlib.contextmanager
def alone() -> Iterator[None]:
    """For long work that needs no other rank, which an interrupt may therefore cut short."""
    if (request := _request.get()) is None:
        yield
        return
    with contextlib.suppress(KeyboardInterrupt):
        try:
            request.at_once = True
            yield
        finally:
            request.at_once = False
    stop_if_asked()
