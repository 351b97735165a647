"""What every stored format needs: whole writes, a version, and values of the right type."""

import contextlib
import dataclasses
import os
import typing
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from agentgym_roleagent._support import digest
from agentgym_roleagent.types import Task


def write_atomically(path: Path, text: str) -> None:
    """Even after a crash, `path` holds either all of `text` or what it held before."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(text, encoding="utf-8", newline="")
    flush_to_disk(partial)
    partial.replace(path)


def flush_to_disk(path: Path) -> None:
    """Wait until a file, or a folder's list of files, would outlast a power cut."""
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def reading(source: object, what: str) -> Iterator[None]:
    """Turn whatever a damaged file causes into one error that names it."""
    try:
        yield
    except (ValueError, TypeError, KeyError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{source} is not {what}: {cause}") from None


def task_digest(tasks: Iterable[Task]) -> str:
    return digest(*(part for task in tasks for part in (task.id, task.description, task.kind)))


def check_version(record: Any, version: int) -> dict[str, Any]:
    """Return the rest of the record."""
    fields = {**record}
    if (found := fields.pop("version")) != version:
        raise ValueError(f"its version is {found!r}, and this release reads {version}")
    return fields


def build(kind: Any, value: Any, name: str) -> Any:
    """Turn JSON back into `kind`, checking each value against its annotation."""
    if isinstance(value, dict) and dataclasses.is_dataclass(kind) and isinstance(kind, type):
        kinds = {field.name: field.type for field in dataclasses.fields(kind)}
        return kind(**{key: build(kinds.get(key, object), value[key], key) for key in value})
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is tuple:
        if isinstance(value, list):
            return tuple(build(arguments[0], item, name) for item in value)
    elif origin is dict:
        if isinstance(value, dict):
            return {key: build(arguments[1], item, name) for key, item in value.items()}
    elif isinstance(value, kind):
        return value
    elif type(value) is int and issubclass(float, kind):
        return float(value)
    raise ValueError(f"{name} cannot be {value!r:.80}")
