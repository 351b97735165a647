"""Episodes on disk: JSON Lines, one episode a line, each line with its format version."""

import dataclasses
import functools
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from agentgym_roleagent._storage import from_json, reading
from agentgym_roleagent.types import Episode

__all__ = ["append_episodes", "read_episodes"]

_VERSION = 1
_LEFT_OUT_IF_UNSET = {
    "intervention",
    "final_state_hash",
    "outgrown",
    "exchanges",
    "whole_reply",
    "cut_off",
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

    It is one that `append_episodes`, `RecordEpisodes` or the trainer wrote.
    """
    with Path(path).open("rb") as file:
        for number, line in enumerate(file, start=1):
            if line.strip():
                with reading(f"{path}, line {number},", "an episode"):
                    episode = from_json(Episode, line, _VERSION)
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
        found = [episode for file in files for episode in read_episodes(file)]
        if not found:
            raise ValueError(f"There are no episodes to use in {path}.")
        episodes += found
    return episodes


def episode_line(episode: Episode) -> str:
    return json.dumps({"version": _VERSION, **_fields(episode)}, default=_fields) + "\n"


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
