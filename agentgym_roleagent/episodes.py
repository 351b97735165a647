"""Episodes on disk: JSON Lines, one episode a line, each line with its format version."""

import dataclasses
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from agentgym_roleagent._storage import build, check_version, reading
from agentgym_roleagent.types import Episode

__all__ = ["append_episodes", "read_episodes"]

_VERSION = 1


def append_episodes(path: str | os.PathLike[str], episodes: Iterable[Episode]) -> None:
    """Add episodes to a file. Each is one write, so processes can share the file."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b", buffering=0) as file:
        if file.tell():
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":
                file.write(b"\n")
        for episode in episodes:
            file.write(episode_line(episode).encode())


def read_episodes(path: str | os.PathLike[str]) -> Iterator[Episode]:
    """Yield the episodes of a file that `RecordEpisodes` or the trainer wrote."""
    with Path(path).open("rb") as file:
        for number, line in enumerate(file, start=1):
            if line.strip():
                with reading(f"{path}, line {number},", "an episode"):
                    episode = build(Episode, check_version(json.loads(line), _VERSION), "the line")
                yield episode


def episode_line(episode: Episode) -> str:
    return json.dumps({"version": _VERSION, **dataclasses.asdict(episode)}) + "\n"
