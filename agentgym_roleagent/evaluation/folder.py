"""An evaluation's folder, written as each task ends so that it can be resumed."""

import dataclasses
import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentgym_roleagent._settings import differences, flatten
from agentgym_roleagent._storage import (
    build,
    check_version,
    from_json,
    holds_anything,
    reading,
    task_digest,
    to_json,
    whole_lines,
    write_atomically,
)
from agentgym_roleagent.episodes import append_episodes
from agentgym_roleagent.evaluation.settings import Settings
from agentgym_roleagent.types import Episode, Task

_VERSION = 1


@dataclass(frozen=True, slots=True)
class Result:
    """One task under one condition. With an `error`, it is neither a win nor a loss."""

    condition: str
    task_id: str
    kind: str
    success: bool = False
    steps: int = 0
    invalid: int = 0
    cut_off: int = 0
    prompt_tokens: int = 0
    reply_tokens: int = 0
    seconds: float = 0.0
    verdicts: dict[str, int] = dataclasses.field(default_factory=dict)
    outcomes: dict[str, int] = dataclasses.field(default_factory=dict)
    edit_tokens: int = 0
    edit_seconds: float = 0.0
    error: str | None = None
    score: float | None = None
    measures: dict[str, float] = dataclasses.field(default_factory=dict)


class EvaluationFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.results: list[Result] = []
        self.met_errors: set[str] = set()
        self._settings, self._results = path / "settings.json", path / "results.jsonl"
        self._lock = threading.Lock()

    def refuse_existing(self) -> None:
        if holds_anything(self.path):
            hint = ", or pass --resume to go on with it" if self._settings.exists() else ""
            raise FileExistsError(f"{self.path} is not an empty folder. Choose another{hint}.")

    def stored(self) -> tuple[Settings, str]:
        """The settings, and the digest of the tasks."""
        if not self._settings.is_file():
            raise FileNotFoundError(f"There is no evaluation to resume in {self.path}.")
        with reading(self._settings, "an evaluation's settings"):
            record = check_version(json.loads(self._settings.read_bytes()), _VERSION)
            return build(Settings, record["settings"], "settings"), record["tasks"]

    def begin(self, settings: Settings, tasks: Sequence[Task]) -> None:
        record = {"settings": dataclasses.asdict(settings), "tasks": task_digest(tasks)}
        _write_json(self._settings, record)

    def resume(self, settings: Settings, tasks: Sequence[Task]) -> None:
        """Keep the tasks that were scored. Those that met an error are played again."""
        then, digest = self.stored()
        if changes := differences(
            *(flatten(dataclasses.asdict(each)) for each in (then, settings))
        ):
            raise ValueError(f"Cannot resume with other settings: {changes}.")
        if digest != task_digest(tasks):
            raise ValueError("Cannot resume: the env's tasks are not those of this evaluation.")
        stored = list(self._read_results())
        self.results = [result for result in stored if result.error is None]
        self.met_errors = {result.task_id for result in stored if result.error}
        self.begin(settings, tasks)
        (self.path / "summary.json").unlink(missing_ok=True)
        write_atomically(self._results, "".join(map(_line, self.results)))
        for condition in settings.conditions:
            scored = {each.task_id for each in self.results if each.condition == condition}
            path = self._episodes(condition)
            kept = [
                line for _, line in whole_lines(path) if json.loads(line)["task"]["id"] in scored
            ]
            write_atomically(path, b"".join(kept).decode())

    def add(self, result: Result, episode: Episode | None) -> None:
        """The result goes last: an episode without one is dropped on resuming."""
        with self._lock:
            if episode is not None:
                append_episodes(self._episodes(result.condition), [episode])
            with self._results.open("a") as file:
                file.write(_line(result))
            self.results.append(result)

    def summarise(self, summary: Mapping[str, Any]) -> None:
        _write_json(self.path / "summary.json", summary)

    def _episodes(self, condition: str) -> Path:
        return self.path / "episodes" / f"{condition}.jsonl"

    def _read_results(self) -> Iterator[Result]:
        for source, line in whole_lines(self._results):
            with reading(source, "a result"):
                result = from_json(Result, line, _VERSION)
            yield result


def _line(result: Result) -> str:
    return to_json(result, _VERSION) + "\n"


def _write_json(path: Path, record: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps({"version": _VERSION, **record}, indent=2) + "\n")
