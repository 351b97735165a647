"""Checkpoints: folders of JSON and safetensors, which appear whole or not at all."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from agentgym_roleagent._storage import flush_to_disk, from_json, reading, to_json

_VERSION = 1


@dataclass(frozen=True, slots=True)
class TaskSet:
    name: str
    size: int
    digest: str


@dataclass(frozen=True, slots=True)
class Progress:
    """How far a run has come.

    Every random generator is seeded afresh from the run's seed and the iteration, so `iteration`
    is the state of them all.
    """

    iteration: int
    seconds: float
    task_sets: dict[str, TaskSet]
    metrics: dict[str, object]
    """The iteration's line of the log, which may not have been written yet."""


class Checkpoints:
    """Keeps the latest checkpoint only, and the reference model, which never changes."""

    def __init__(self, run: Path) -> None:
        self._root = run / "checkpoints"
        self.reference = self._root / "reference"

    def latest(self) -> Path | None:
        numbered = [path for path in self._root.glob("*") if path.name.isdecimal()]
        return max(numbered, key=lambda path: int(path.name), default=None)

    def save(self, progress: Progress, write: Callable[[Path], None]) -> None:
        def write_all(folder: Path) -> None:
            write(folder)
            (folder / "progress.json").write_text(to_json(progress, _VERSION))

        folder = self._root / f"{progress.iteration:05}"
        if not folder.exists():
            replace_folder(folder, write_all)
        for path in self._root.glob("[0-9]*"):
            if path != folder and path.stem.isdecimal():
                shutil.rmtree(path)


def read_progress(checkpoint: Path) -> Progress:
    path = checkpoint / "progress.json"
    with reading(path, "a checkpoint's progress"):
        return from_json(Progress, path.read_bytes(), _VERSION)


def replace_folder(folder: Path, write: Callable[[Path], None]) -> None:
    """At every moment, `folder` or `folder.previous` holds all that one `write` wrote."""
    partial, previous = (folder.with_suffix(suffix) for suffix in (".partial", ".previous"))
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        write(partial)
    except BaseException:
        shutil.rmtree(partial, ignore_errors=True)
        raise
    for path in (*partial.rglob("*"), partial):
        flush_to_disk(path)
    if folder.exists():
        shutil.rmtree(previous, ignore_errors=True)
        folder.rename(previous)
    partial.rename(folder)
    flush_to_disk(folder.parent)
    shutil.rmtree(previous, ignore_errors=True)
