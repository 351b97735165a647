"""Keeps the management of memory from slowing a run on a CPU."""

import contextlib
import ctypes
import gc
import platform
from collections.abc import Iterator

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def keep_freed_memory() -> None:
    """Each pass frees gigabytes, and if glibc gave them back, faulting them in would be slow."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)


@contextlib.contextmanager
def sparing_the_collector() -> Iterator[None]:
    """Otherwise it walks all of torch and transformers again, about once an iteration.

    It also runs less often, since a rollout makes many objects and almost no cycles.
    """
    thresholds = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.unfreeze()
