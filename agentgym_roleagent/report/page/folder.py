"""Reads the settings and logs of a training run or an evaluation, finished or not."""

import json
import math
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

from agentgym_roleagent._settings import flatten
from agentgym_roleagent._storage import build, check_version, reading, whole_lines
from agentgym_roleagent.types import FailureMode

_T = TypeVar("_T")
_VERSION = 1
_EPISODE_FILE = re.compile(r"(train|eval|judged)-([0-9]+)|(judge-off|judge-on)")

STAGES = {
    "train": "Training",
    "eval": "Held out",
    "judged": "Held out, judge on",
    "judge-off": "Judge off",
    "judge-on": "Judge on",
}
"""What the names of episode files begin with, and what the page calls them."""


@dataclass(frozen=True, slots=True)
class EpisodeFile:
    path: Path
    stage: str
    iteration: int


@dataclass(frozen=True, slots=True)
class TaskResult:
    stage: str
    task_id: str
    kind: str
    success: bool
    error: str | None
    figures: dict[str, float]


@dataclass(frozen=True, slots=True)
class Folder:
    path: Path
    training: bool
    settings: dict[str, Any]
    """With dotted keys."""
    summary: dict[str, float] | None
    """None until the run has finished."""
    metrics: dict[int, dict[str, float]]
    """By iteration. An evaluation has none."""
    results: list[TaskResult]
    """A training run has none."""

    def setting(self, key: str, default: _T) -> _T:
        with reading(f"The setting {key} in {self.path}", "valid"):
            value: _T = build(type(default), self.settings.get(key, default), "it")
        return value

    def series(self, key: str) -> dict[int, float]:
        return {iteration: row[key] for iteration, row in self.metrics.items() if key in row}

    def episode_files(self) -> list[EpisodeFile]:
        """In the order in which they were played."""
        files = [
            EpisodeFile(path, name[1] or name[3], int(name[2] or 0))
            for path in self.path.glob("episodes/*.jsonl")
            if (name := _EPISODE_FILE.fullmatch(path.stem))
        ]
        return sorted(files, key=lambda file: (file.iteration, [*STAGES].index(file.stage)))

    def failures(self, file: EpisodeFile) -> list[FailureMode]:
        return _read_log(self.path / "failures" / file.path.name, "a failure mode", _failure)


def read_folder(path: Path) -> Folder:
    config, stored = path / "config.toml", path / "settings.json"
    if training := config.is_file():
        with reading(config, "a run's config"):
            text = config.read_text(encoding="utf-8-sig")
            settings = check_version(tomllib.loads(text), _VERSION)
    elif stored.is_file():
        with reading(stored, "an evaluation's settings"):
            settings = {**parse_record(stored.read_bytes())["settings"]}
    else:
        raise FileNotFoundError(
            f"{path} is not the folder of a training run or an evaluation: it has no config.toml "
            "or settings.json."
        )
    summary = None
    if (file := path / "summary.json").is_file():
        with reading(file, "a summary"):
            summary = _numbers(parse_record(file.read_bytes()))
    rows = _read_log(path / "metrics.jsonl", "an iteration's metrics", _row)
    results = _read_log(path / "results.jsonl", "a result", _result)
    metrics = dict(sorted(dict(rows).items()))
    return Folder(path, training, flatten(settings), summary, metrics, results)


def parse_record(text: bytes) -> dict[str, Any]:
    """NaN and Infinity become None, since a browser reads neither."""
    return check_version(json.loads(text, parse_constant=lambda _: None), _VERSION)


def _read_log(path: Path, what: str, read: Callable[[dict[str, Any]], _T]) -> list[_T]:
    records = []
    for source, line in whole_lines(path):
        with reading(source, what):
            records.append(read(parse_record(line)))
    return records


def _row(record: dict[str, Any]) -> tuple[int, dict[str, float]]:
    return build(int, record.pop("iteration"), "iteration"), _numbers(record)


def _result(record: dict[str, Any]) -> TaskResult:
    return TaskResult(
        stage=build(str, record["condition"], "condition"),
        task_id=build(str, record["task_id"], "task_id"),
        kind=build(str, record["kind"], "kind"),
        success=build(bool, record["success"], "success"),
        error=build(str | None, record.get("error"), "error"),
        figures=_numbers(record),
    )


def _failure(record: dict[str, Any]) -> FailureMode:
    known = {field.name: record[field.name] for field in fields(FailureMode)}
    failure: FailureMode = build(FailureMode, known, "the record")
    return failure


def _numbers(record: Mapping[str, Any]) -> dict[str, float]:
    return {
        key: value
        for key, value in flatten(record).items()
        if type(value) in (int, float) and math.isfinite(value)
    }
