"""An env's own engine object, which shares a worker with those of other envs."""

import contextlib
import itertools
import os
import threading
import weakref
from dataclasses import dataclass, field
from typing import Any

from agentgym_roleagent._support import digest
from agentgym_roleagent.envs.base import EpisodeError, check_count
from agentgym_roleagent.envs.workers.process import Process, WorkerDiedError

TIMEOUT = 120.0

_MOST_WORKERS_BY_DEFAULT = 8


@dataclass(eq=False)
class _Worker:
    """A place in a pool. Its process starts when needed, and is replaced when it has failed."""

    sessions: "weakref.WeakSet[Session]" = field(default_factory=weakref.WeakSet)
    process: Process | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


_POOLS: dict[tuple[int, str], list[_Worker]] = {}
_POOLS_LOCK = threading.Lock()
_NUMBERS = itertools.count()


class Session:
    """Calls the methods of an instance of `engine`, a "module:Class", with JSON values.

    When a worker fails, the session that meets the failure loses its episode. The worker's other
    sessions play theirs again in a new process, and go on if every answer is the same.
    """

    def __init__(self, engine: str, workers: int | None, timeout: float) -> None:
        if workers is None:
            workers = min(os.cpu_count() or 1, _MOST_WORKERS_BY_DEFAULT)
        check_count("workers", workers)
        if not isinstance(timeout, int | float) or not 0 < timeout <= threading.TIMEOUT_MAX:
            raise ValueError(f"timeout must be a positive number of seconds; got {timeout!r}.")
        self._engine, self._size, self._timeout = engine, workers, timeout
        self._worker: _Worker | None = None
        self._owner, self._number = os.getpid(), -1
        self._process: Process | None = None
        self._history: list[tuple[str, tuple[Any, ...], str]] = []

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def begin(self, method: str, *arguments: Any) -> Any:
        """Make a call that depends on no earlier one."""
        self._history = []
        try:
            return self._call(method, arguments)
        except WorkerDiedError:
            # It may have died while idle, which need cost no episode.
            return self._call(method, arguments)

    def call(self, method: str, *arguments: Any) -> Any:
        try:
            return self._call(method, arguments)
        except ValueError as error:
            raise EpisodeError(f"The engine failed: {error}") from None

    def close(self) -> None:
        worker, self._worker = self._worker, None
        process, self._process = self._process, None
        if worker is None or self._owner != os.getpid():
            return
        with _POOLS_LOCK:
            worker.sessions.discard(self)
            if not worker.sessions:
                if worker.process:
                    worker.process.stop()
                return
        if process and worker.lock.acquire(timeout=1):
            with contextlib.suppress(EpisodeError):
                if not process.stopped:
                    process.call((self._number, None, ()), self._timeout)
            worker.lock.release()

    def _call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        worker = self._join()
        with worker.lock:
            if self._worker is not worker:
                raise EpisodeError("The env was closed.")
            if worker.process is None or worker.process.stopped:
                worker.process = Process(self._engine)
            if self._process is not worker.process:
                self._process = worker.process
                self._replay(worker.process)
            result = worker.process.call((self._number, method, arguments), self._timeout)
        self._history.append((method, arguments, digest(result)))
        return result

    def _replay(self, process: Process) -> None:
        for method, arguments, expected in self._history:
            if digest(process.call((self._number, method, arguments), self._timeout)) != expected:
                raise EpisodeError("The engine's worker died, and the episode did not replay.")

    def _join(self) -> _Worker:
        # A forked child must not use its parent's pipes.
        if self._worker is None or self._owner != os.getpid():
            self._owner, self._number = os.getpid(), next(_NUMBERS)
            with _POOLS_LOCK:
                pool = _POOLS.setdefault((self._owner, self._engine), [])
                pool += [_Worker() for _ in range(self._size - len(pool))]
                self._worker = min(pool[: self._size], key=lambda worker: len(worker.sessions))
                self._worker.sessions.add(self)
        return self._worker
