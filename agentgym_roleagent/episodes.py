"""Episodes on disk: JSON Lines, one episode a line, each line with its format version."""

import contextlib
import dataclasses
import functools
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from agentgym_roleagent._keys import hide
from agentgym_roleagent._storage import build, check_version, json_lines, reading
from agentgym_roleagent.types import Episode

__all__ = ["append_episodes", "read_episodes"]

VERSION = 2
_LEFT_OUT_IF_UNSET = {
    "intervention",
    "final_state_hash",
    "outgrown",
    "exchanges",
    "whole_reply",
    "cut_off",
    "details",
    "name",
    "errors",
    "hindsight",
    "imitation_weights",
}


def append_episodes(path: str | os.PathLike[str], episodes: Iterable[Episode]) -> None:
    """Add episodes to a JSON Lines file. Each is one write, so processes can share the file.

    Args:
        path: The file. It is made if it is missing, with its folders.
        episodes: The episodes to add, one a line.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b", buffering=0) as file:
        if file.tell():
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":
                file.write(b"\n")
        for episode in episodes:
            line = episode_line(episode).encode()
            # On a full disk a write stops short without an error, and only the next one has it.
            while line:
                line = line[file.write(line) :]


def read_episodes(path: str | os.PathLike[str]) -> Iterator[Episode]:
    """Yield the episodes of the file at `path`, in order.

    It is one that `append_episodes`, `RecordEpisodes` or the trainer wrote. A line that a crash or
    a full disk cut short is left out, with a warning.
    """
    for source, record in json_lines(Path(path), "an episode"):
        with reading(source, "an episode"):
            episode = episode_from(record)
        yield episode


def episode_from(record: Any) -> Episode:
    """The inverse of `episode_line`, once that is read as JSON."""
    episode: Episode = build(Episode, check_version(record, VERSION), "the record")
    return episode


def journals_of(file: Path) -> Path:
    """The folder in which each proxy that writes to `file` keeps its open conversations."""
    return file.with_suffix(".open")


def read_journal(path: Path) -> Episode | None:
    """Each line is an episode that has only what one request added."""
    if not (parts := list(read_episodes(path))):
        return None
    return dataclasses.replace(
        parts[-1],
        steps=tuple(step for part in parts for step in part.steps),
        exchanges=tuple(exchange for part in parts for exchange in part.exchanges),
        errors=tuple(error for part in parts for error in part.errors),
    )


def open_episodes(file: Path) -> Iterator[Episode]:
    """The conversations that a running or a killed proxy has not yet added to `file`."""
    for path in sorted(journals_of(file).glob("*/*.jsonl")):
        # A running proxy may end it meanwhile.
        with contextlib.suppress(FileNotFoundError):
            if episode := read_journal(path):
                yield episode


def gather_episodes(paths: Iterable[Path]) -> list[Episode]:
    """From files and folders. A training run's folder gives no held-out episodes."""
    episodes = []
    for path in paths:
        files = [path]
        if path.is_dir():
            files = sorted(
                (path / "episodes" if (path / "episodes").is_dir() else path).glob("*.jsonl")
            )
            files = [file for file in files if not file.name.startswith(("eval-", "judged-"))]
        found = [each for file in files for each in (*read_episodes(file), *open_episodes(file))]
        found = [episode for episode in found if episode.steps]
        if not found:
            raise ValueError(f"There are no episodes to use in {path}.")
        episodes += found
    return episodes


def episode_line(episode: Episode) -> str:
    return hide(json.dumps({"version": VERSION, **_fields(episode)}, default=_fields)) + "\n"


def _fields(record: Any) -> dict[str, Any]:
    """`dataclasses.asdict` would copy every value, which takes longer than playing the step."""
    return {
        name: value
        for name in _names(record.__class__)
        if (value := getattr(record, name)) or name not in _LEFT_OUT_IF_UNSET
    }


@functools.cache
def _names(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]
