"""Lets Ctrl-C, or a scheduler's SIGTERM, stop a run only where it can be resumed."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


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
    """The first interrupt waits for the end of this block. A second does not."""
    waiting = False

    def hold(number: int, frame: Any) -> None:
        nonlocal waiting
        if waiting:
            raise KeyboardInterrupt
        waiting = True
        # print() is not safe in a signal handler.
        with contextlib.suppress(OSError):
            os.write(2, b"\nStopping when this step is done. Ctrl-C again stops at once.\n")

    with _handling(signal.SIGINT, hold), _handling(signal.SIGTERM, hold):
        yield
    if waiting:
        raise KeyboardInterrupt
