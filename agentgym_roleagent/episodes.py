"""Episodes on disk: JSON Lines, one episode a line, each line with its format version."""

import dataclasses
import json
import os
import typing
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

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
    episode: Episode = _build(Episode, fields, "the line")
    return episode


def _build(kind: Any, value: Any, name: str) -> Any:
    """Turn JSON back into `kind`, checking each value against its annotation."""
    if isinstance(value, dict) and dataclasses.is_dataclass(kind) and isinstance(kind, type):
        kinds = {field.name: field.type for field in dataclasses.fields(kind)}
        return kind(**{key: _build(kinds.get(key, object), value[key], key) for key in value})
    if typing.get_origin(kind) is tuple:
        if isinstance(value, list):
            return tuple(_build(typing.get_args(kind)[0], item, name) for item in value)
    elif isinstance(value, kind):
        return value
    elif type(value) is int and issubclass(float, kind):
        return float(value)
    raise ValueError(f"{name} cannot be {value!r:.80}")
