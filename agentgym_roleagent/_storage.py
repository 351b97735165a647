"""What every stored format needs: whole writes, a version, and values of the right type."""

import contextlib
import dataclasses
import errno
import json
import os
import tomllib
import types
import typing
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from agentgym_roleagent._support import digest
from agentgym_roleagent.types import Task

_T = TypeVar("_T")
LOCK_FILE = ".lock"
_RECORD_START = b'{"version":'


def holds_anything(path: Path) -> bool:
    return path.exists() and (not path.is_dir() or bool({*path.iterdir()} - {path / LOCK_FILE}))


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    # Imported here, since it is slow to import and only the commands need it.
    import filelock

    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / LOCK_FILE).acquire(blocking=False)
    except filelock.Timeout:
        raise OSError(f"Another process is writing to {folder}.") from None
    with lock:
        yield


def write_atomically(path: Path, text: str) -> None:
    """Even after a crash, `path` holds either all of `text` or what it held before."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    try:
        partial.write_text(text, encoding="utf-8", newline="")
        flush_to_disk(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def naming_a_full_disk(folder: Path) -> Iterator[None]:
    """Some libraries report it only in the text of an error of their own."""
    try:
        yield
    except Exception as error:
        if not any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
            raise
        raise OSError(
            f"The disk is full, so {folder} cannot be written. What was saved is whole: make "
            "room, and go on with --resume."
        ) from error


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


def read_toml(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text(encoding="utf-8-sig"))


def json_lines(path: Path, what: str, *, finite: bool = False) -> Iterator[tuple[str, Any]]:
    """Each record of a JSON Lines file, with its place. A torn line is left out, with a warning.

    With `finite`, NaN and Infinity become None, since a browser reads neither.
    """
    decode = json.JSONDecoder(parse_constant=(lambda _: None) if finite else None).decode
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            if not line.strip():
                continue
            source = f"{path}, line {number},"
            with reading(source, what):
                records = _records_in(line, source, decode)
            for record in records:
                yield source, record


def _records_in(line: bytes, source: str, decode: Callable[[str], Any]) -> list[Any]:
    try:
        return [decode(line.decode("utf-8-sig"))]
    except ValueError:
        # A crash or a full disk leaves the start of a record, and a power cut may leave zeros.
        start = line.strip(b"\0\r\n")[: len(_RECORD_START)]
        if not _RECORD_START.startswith(start):
            raise
    warnings.warn(f"{source} was not written whole, and is left out.", stacklevel=1)
    # Another writer may have added its record before anything ended the torn line.
    with contextlib.suppress(ValueError):
        return [decode(line[line.rindex(_RECORD_START, 1) :].decode())]
    return []


def task_digest(tasks: Iterable[Task]) -> str:
    return digest(*(part for task in tasks for part in (task.id, task.description, task.kind)))


def to_json(record: Any, version: int) -> str:
    return json.dumps({"version": version, **dataclasses.asdict(record)})


def from_json(kind: type[_T], text: bytes, version: int) -> _T:
    record: _T = build(kind, check_version(json.loads(text), version), "the record")
    return record


def check_version(record: Any, version: int) -> dict[str, Any]:
    """Return the rest of a record of this version, or of an earlier one."""
    fields = {**record}
    if (found := fields.pop("version")) not in range(1, version + 1):
        raise ValueError(f"its version is {found!r}, and this release reads up to {version}")
    return fields


def build(kind: Any, value: Any, name: str) -> Any:
    """Turn JSON back into `kind`, checking each value against its annotation."""
    if isinstance(kind, types.UnionType) and isinstance(value, dict):
        kind = typing.get_args(kind)[0]
    if isinstance(value, dict) and dataclasses.is_dataclass(kind) and isinstance(kind, type):
        kinds = {field.name: field.type for field in dataclasses.fields(kind)}
        return kind(**{key: build(kinds.get(key, object), value[key], key) for key in value})
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is tuple:
        if isinstance(value, list) and (... in arguments or len(value) == len(arguments)):
            return tuple(build(arguments[0], item, name) for item in value)
    elif origin is dict:
        if isinstance(value, dict):
            return {key: build(arguments[1], item, name) for key, item in value.items()}
    elif isinstance(value, kind):
        return value
    elif type(value) is int and issubclass(float, kind):
        return float(value)
    raise ValueError(f"{name} cannot be {value!r:.80}")
