"""What the benchmarks share: fresh processes, memory and time."""

import contextlib
import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def folder_megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


class Memory:
    """The process's peaks within a block, on Linux. `private` leaves out mapped files' pages."""

    def __enter__(self):
        self.megabytes = {"resident": 0.0, "private": 0.0}
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        process, last = psutil.Process(), False
        while not last:
            last, now = self._done.wait(0.05), process.memory_info()
            for name, size in (("resident", now.rss), ("private", now.rss - now.shared)):
                self.megabytes[name] = max(self.megabytes[name], size / 1e6)


@contextlib.contextmanager
def peak_memory():
    """Afterwards the dict has the peak of the GPU's memory if one is in use, or else the CPU's."""
    import torch

    found = {}
    with Memory() as memory:
        yield found
    found["peak_megabytes"] = memory.megabytes["resident"]
    if torch.cuda.is_initialized():
        # torch's allocator keeps what it has freed, so its reserve is an upper bound.
        found["peak_megabytes"] = torch.cuda.max_memory_allocated() / 1e6
        found["reserved_megabytes"] = torch.cuda.max_memory_reserved() / 1e6


class Phases:
    """`with phases(name):` records a block's seconds, once the GPU has caught up."""

    def __init__(self) -> None:
        self.seconds = {}

    @contextlib.contextmanager
    def __call__(self, name):
        started = self._now()
        yield
        self.seconds[name] = self._now() - started

    @staticmethod
    def _now() -> float:
        import torch

        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return time.perf_counter()
