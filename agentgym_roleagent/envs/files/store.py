"""Folders that are built once and then only read, through memory maps that processes share."""

import array
import atexit
import contextlib
import json
import mmap
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agentgym_roleagent._storage import flush_to_disk, holds_anything
from agentgym_roleagent._support import digest


def cache_root() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache.absolute() / "agentgym-roleagent"


def stamp(*paths: Path) -> str:
    """Changes when any of these files does."""
    stats = (path.stat() for path in paths)
    return digest(*((each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in stats))


def cached_folder(name: str, edition: str, build: Callable[[Path], None]) -> Path:
    """`build` fills it if this edition is not there. Other editions of the name are removed."""
    parent = _writable(cache_root() / name, edition)
    if not (parent / edition).is_dir():
        build_once(parent / edition, build)
        for other in parent.iterdir():
            if other.name != edition and not other.name.startswith("."):
                shutil.rmtree(other, ignore_errors=True)
    return parent / edition


def build_once(folder: Path, build: Callable[[Path], None]) -> None:
    """The folder appears whole or not at all. Of several processes one builds; the others wait."""
    import filelock

    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_name(f".{folder.name}.lock")):
        if holds_anything(folder):
            return
        partial = folder.with_name(f".{folder.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        try:
            build(partial)
            for path in partial.rglob("*"):
                flush_to_disk(path)
            partial.replace(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)


_STAND_INS: dict[Path, Path] = {}


def _writable(parent: Path, edition: str) -> Path:
    with contextlib.suppress(OSError):
        parent.mkdir(parents=True, exist_ok=True)
    if (parent / edition).is_dir() or (parent.is_dir() and os.access(parent, os.W_OK)):
        return parent
    if parent not in _STAND_INS:
        warnings.warn(
            f"Cannot write to {parent}, so each process builds its own index. Set XDG_CACHE_HOME.",
            stacklevel=1,
        )
        _STAND_INS[parent] = Path(tempfile.mkdtemp(prefix="roleagent-index-"))
        atexit.register(shutil.rmtree, _STAND_INS[parent], ignore_errors=True)
    return _STAND_INS[parent]


def load_array(path: Path) -> NDArray[Any]:
    try:
        # Slicing a plain array is several times as fast as slicing a memmap.
        return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except PermissionError:
        # The file may be sound, so there must be no advice to delete it.
        raise
    except (OSError, ValueError, EOFError) as error:
        raise damaged(path, error) from None


def damaged(path: Path, cause: object) -> ValueError:
    return ValueError(f"{path} is damaged ({cause}). Delete {path.parent} to have it built again.")


@contextlib.contextmanager
def writing_records(stem: Path) -> Iterator[Callable[[Any], None]]:
    ends = array.array("q", [0])
    with stem.with_suffix(".jsonl").open("wb") as file:
        yield lambda record: ends.append(ends[-1] + file.write(json.dumps(record).encode() + b"\n"))
    np.save(stem.with_suffix(".npy"), np.asarray(ends))


class Records:
    """JSON values by number, as `writing_records` left them. There must be at least one."""

    def __init__(self, stem: Path) -> None:
        self._ends, path = load_array(stem.with_suffix(".npy")), stem.with_suffix(".jsonl")
        if not path.is_file() or path.stat().st_size != self._ends[-1]:
            raise damaged(path, "it is missing or has another size")
        with path.open("rb") as file:
            self._bytes = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, number: int) -> Any:
        return json.loads(self._bytes[self._ends[number] : self._ends[number + 1]])
