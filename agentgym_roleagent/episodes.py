"""Episodes on disk: JSON Lines, one episode a line, each line with its format version."""

import dataclasses
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from agentgym_roleagent.types import Episode, Response, Step, Task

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
            record = {"version": _VERSION, **dataclasses.asdict(episode)}
            file.write(json.dumps(record).encode() + b"\n")


def read_episodes(path: str | os.PathLike[str]) -> Iterator[Episode]:
    """Yield the episodes of a file that `RecordEpisodes` or the trainer wrote."""
    with Path(path).open("rb") as file:
        for number, line in enumerate(file, start=1):
            if not line.strip():
                continue
            try:
                yield _episode(json.loads(line))
            except (ValueError, TypeError, KeyError) as error:
                cause = f"it has no {error}" if isinstance(error, KeyError) else error
                raise ValueError(f"{path}, line {number}, is not an episode: {cause}") from None


def _episode(record: Any) -> Episode:
    fields = {**record}
    version = fields.pop("version")
    if version != _VERSION:
        raise ValueError(f"its version is {version!r}, and this release reads {_VERSION}")
    fields["task"] = Task(**record["task"])
    fields["steps"] = tuple(
        Step(**{**_with_tuples(step), "response": Response(**_with_tuples(step["response"]))})
        for step in record["steps"]
    )
    return Episode(**fields)


def _with_tuples(record: Any) -> dict[str, Any]:
    items = {**record}.items()
    return {key: tuple(value) if isinstance(value, list) else value for key, value in items}
