"""What the folders of runs and evaluations share: episodes, logs and a summary."""

import contextlib
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from agentgym_roleagent._errors import AdvisedError
from agentgym_roleagent._keys import hide
from agentgym_roleagent._storage import (
    build,
    check_version,
    holds_anything,
    json_lines,
    reading,
    write_atomically,
)
from agentgym_roleagent.types import Task

_T = TypeVar("_T")
VERSION = 1
STAGES = ("train", "eval", "judged", "judge-off", "judge-on")
"""What the names of episode files begin with: three in a run, and two in an evaluation."""
_EPISODE_FILE = re.compile(r"(train|eval|judged)-([0-9]+)|(judge-off|judge-on)")


@dataclass(frozen=True, slots=True)
class EpisodeFile:
    path: Path
    stage: str
    iteration: int


class Folder:
    """Reading a folder imports nothing that its files name."""

    def __init__(self, path: Path, settings_file: str) -> None:
        self.path = path
        self.settings_file = path / settings_file
        self.summary_file = path / "summary.json"
        self._advice = path / "advice.json"

    def exists(self) -> bool:
        return self.settings_file.is_file()

    def refuse_existing(self) -> None:
        if holds_anything(self.path):
            hint = ", or pass --resume to go on with it" if self.exists() else ""
            raise FileExistsError(
                f"{self.path} is not an empty folder. Choose another with --out{hint}."
            )

    def stored_settings(self) -> dict[str, Any]:
        """As they are on file, unchecked, but with no key in them."""
        raise NotImplementedError

    def episode_files(self) -> list[EpisodeFile]:
        """In the order in which they were played."""
        files = [
            EpisodeFile(path, name[1] or name[3], int(name[2] or 0))
            for path in self.path.glob("episodes/*.jsonl")
            if (name := _EPISODE_FILE.fullmatch(path.stem))
        ]
        return sorted(files, key=lambda file: (file.iteration, STAGES.index(file.stage)))

    def tasks_played(self, *stages: str) -> set[Task]:
        tasks = set()
        for file in self.episode_files():
            for source, record in (
                json_lines(file.path, "an episode") if file.stage in stages else ()
            ):
                with reading(source, "an episode"):
                    tasks.add(build(Task, record["task"], "task"))
        return tasks

    def reopen(self) -> None:
        """Take out what was written when the work last ended."""
        self.summary_file.unlink(missing_ok=True)
        self._advice.unlink(missing_ok=True)

    @contextlib.contextmanager
    def keeping_advice(self) -> Iterator[None]:
        """If an error here advises changing settings, resuming will accept those changes."""
        try:
            yield
        except AdvisedError as error:
            write_atomically(self._advice, to_text({"settings": error.may_change}))
            raise

    def advised(self) -> list[str]:
        found = read_log(self._advice, "advice", lambda record: list(record["settings"]))
        return found[0] if found else []

    def summarise(self, summary: Mapping[str, Any]) -> None:
        write_atomically(self.summary_file, to_text(summary, indent=2))

    def summary(self) -> dict[str, Any] | None:
        """None until the work has finished."""
        if not self.summary_file.is_file():
            return None
        with reading(self.summary_file, "a summary"):
            return {"version": VERSION, **parse_record(self.summary_file.read_bytes())}


def parse_record(text: bytes) -> dict[str, Any]:
    """NaN and Infinity become None, since a browser reads neither."""
    return check_version(json.loads(text, parse_constant=lambda _: None), VERSION)


def read_log(path: Path, what: str, read: Callable[[dict[str, Any]], _T]) -> list[_T]:
    records = []
    for source, record in json_lines(path, what, finite=True) if path.exists() else ():
        with reading(source, what):
            records.append(read(check_version(record, VERSION)))
    return records


def json_safe(record: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: None if isinstance(value, float) and not math.isfinite(value) else value
        for key, value in record.items()
    }


def to_text(record: Mapping[str, Any], indent: int | None = None) -> str:
    return hide(json.dumps({"version": VERSION, **json_safe(record)}, indent=indent)) + "\n"
