"""Reads a run, an evaluation or recorded episodes, finished or not, for any page or table."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentgym_roleagent._storage import build, reading
from agentgym_roleagent.runs.clock import Span, read_spans
from agentgym_roleagent.runs.evaluation_folder import EvaluationFolder
from agentgym_roleagent.runs.folder import EpisodeFile, read_log
from agentgym_roleagent.runs.run_folder import RunFolder
from agentgym_roleagent.settings.base import flatten
from agentgym_roleagent.settings.evaluation import Settings
from agentgym_roleagent.settings.training import Config
from agentgym_roleagent.types import FailureMode

STAGES = {
    "train": "Training",
    "eval": "Held out",
    "judged": "Held out",
    "judge-off": "Evaluated",
    "judge-on": "Evaluated",
    "recorded": "Recorded",
}
"""The kinds of episode files, and what the page calls them."""


def judge_words(judged: bool) -> str:
    return "judge on" if judged else "judge off"


def stage_name(stage: str, judged: bool) -> str:
    return f"{STAGES.get(stage, stage)}, {judge_words(judged)}"


@dataclass(frozen=True, slots=True)
class TaskResult:
    stage: str
    task_id: str
    kind: str
    success: bool
    error: str | None
    figures: dict[str, float]


@dataclass(frozen=True, slots=True)
class StoredRun:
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
    episode_files: list[EpisodeFile]
    spans: list[Span]
    warm_start: dict[int, dict[str, float]] = field(default_factory=dict)
    """Its losses, by batch."""
    train_set: str | None = None
    recordings: bool = False
    """Whether it is only episodes, with no settings or logs."""

    def judged(self, stage: str) -> bool:
        if stage == "train":
            return bool(self.setting("editact.enabled"))
        return stage in ("judged", "judge-on")

    def stage_name(self, stage: str) -> str:
        return stage_name(stage, self.judged(stage))

    def setting(self, key: str) -> Any:
        """The default stands for one that the folder lacks. It is None if there is no such key."""
        default = default_settings(self.training).get(key)
        value = self.settings.get(key, default)
        if default is None or key.endswith("history"):
            return value
        with reading(f"The setting {key} in {self.path}", "valid"):
            return build(type(default), value, "it")

    def series(self, key: str) -> dict[int, float]:
        return {iteration: row[key] for iteration, row in self.metrics.items() if key in row}

    def seconds_by_phase(self) -> dict[str, float]:
        """Summed over the iterations."""
        seconds: dict[str, float] = {}
        for row in self.metrics.values():
            for key, value in row.items():
                if key.startswith("seconds_"):
                    phase = key.removeprefix("seconds_")
                    seconds[phase] = seconds.get(phase, 0.0) + value
        return seconds

    def failures(self, file: EpisodeFile) -> list[FailureMode]:
        return RunFolder(self.path).failures(file.iteration) if file.stage == "train" else []


@functools.cache
def default_settings(training: bool) -> dict[str, Any]:
    evaluation = {} if training else Settings.model_construct().model_dump()
    return flatten(Config.model_construct().model_dump() | evaluation)


def read_stored_run(path: Path) -> StoredRun:
    run, evaluation = RunFolder(path), EvaluationFolder(path)
    if not (run.exists() or evaluation.exists()):
        return _read_recordings(path)
    stored = run if run.exists() else evaluation
    settings, summary = flatten(stored.stored_settings()), stored.summary()
    rows = run.metrics(_row)
    return StoredRun(
        path,
        training=run.exists(),
        settings=settings,
        summary=None if summary is None else _numbers(summary),
        metrics=dict(sorted({iteration: numbers for iteration, numbers, _ in rows}.items())),
        results=read_log(evaluation.results_file, "a result", _result),
        episode_files=stored.episode_files(),
        spans=read_spans(path),
        warm_start=dict(run.warm_start(_batch)),
        train_set=rows[-1][2] if rows else None,
    )


def _read_recordings(path: Path) -> StoredRun:
    folder = path / "episodes" if (path / "episodes").is_dir() else path
    paths = [path] if path.is_file() and path.suffix == ".jsonl" else folder.glob("*.jsonl")
    files = [EpisodeFile(each, "recorded", 0) for each in sorted(paths)]
    if not files:
        raise FileNotFoundError(
            f"{path} is not the folder of a training run or an evaluation: it has no config.toml "
            "or settings.json. Nor does it have episodes in a .jsonl file."
        )
    return StoredRun(
        path,
        training=False,
        settings={},
        summary={},
        metrics={},
        results=[],
        episode_files=files,
        spans=[],
        recordings=True,
    )


def _row(record: dict[str, Any]) -> tuple[int, dict[str, float], str]:
    iteration = build(int, record.pop("iteration"), "iteration")
    return iteration, _numbers(record), str(record.get("task_set"))


def _batch(record: dict[str, Any]) -> tuple[int, dict[str, float]]:
    return build(int, record.pop("batch"), "batch"), _numbers(record)


def _result(record: dict[str, Any]) -> TaskResult:
    return TaskResult(
        stage=build(str, record["condition"], "condition"),
        task_id=build(str, record["task_id"], "task_id"),
        kind=build(str, record["kind"], "kind"),
        success=build(bool, record["success"], "success"),
        error=build(str | None, record.get("error"), "error"),
        figures=_numbers(record),
    )


def _numbers(record: Mapping[str, Any]) -> dict[str, float]:
    return {
        key: value
        for key, value in flatten(record).items()
        if type(value) in (int, float) and math.isfinite(value)
    }
