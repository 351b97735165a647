"""Threads that, unlike a `ThreadPoolExecutor`'s, cannot hold up the exit after Ctrl-C."""

import collections
import concurrent.futures
import contextlib
import ctypes
import queue
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")
_LONG_TURN_SECONDS = 0.1


class OwnThread:
    """Runs jobs in order, all in one thread, until it is closed."""

    def __init__(self) -> None:
        self._jobs = queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]()
        self._latest: Future[Any] | None = None
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    @property
    def busy(self) -> bool:
        return self._latest is not None and not self._latest.done()

    def submit(self, job: Callable[[], _R]) -> Future[_R]:
        self._latest = future = Future[_R]()
        self._jobs.put((job, future))
        return future

    def wait(self, seconds: float) -> None:
        """For the jobs so far, but no longer than this."""
        if self._latest is not None:
            concurrent.futures.wait([self._latest], max(seconds, 0))

    def stack(self) -> traceback.StackSummary:
        return traceback.extract_stack(sys._current_frames()[self._thread.ident or 0])

    def interrupt(self, error: type[BaseException]) -> None:
        """Raise `error` in the thread, as soon as it runs any Python. A busy loop ends so."""
        thread = ctypes.c_ulong(self._thread.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(error))

    def close(self) -> None:
        """A job under way is not waited for."""
        self._jobs.put(None)
        if not self.busy:
            self._thread.join()

    def _work(self) -> None:
        for job, future in iter(self._jobs.get, None):
            try:
                future.set_result(job())
            except BaseException as error:
                future.set_exception(error)


def map_in_threads(function: Callable[[_T], _R], items: Sequence[_T], count: int) -> list[_R]:
    if len(items) < 2:
        return list(map(function, items))
    left, results, errors = collections.deque(enumerate(items)), {}, list[Exception]()

    def work() -> None:
        while not errors:
            try:
                place, item = left.popleft()
            except IndexError:
                return
            try:
                results[place] = function(item)
            except Exception as error:
                errors.append(error)

    threads = [threading.Thread(target=work, daemon=True) for _ in range(min(count, len(items)))]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        left.clear()
    if errors:
        raise errors[0]
    return [results[place] for place in range(len(items))]


@contextlib.contextmanager
def taking_long_turns() -> Iterator[None]:
    """Each thread that waits for Python's lock wakes every 5 ms to ask, which slows hundreds."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(max(usual, _LONG_TURN_SECONDS))
    try:
        yield
    finally:
        sys.setswitchinterval(usual)
