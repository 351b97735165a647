"""An evaluation's folder, written as each task ends so that it can be resumed."""

import collections
import dataclasses
import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentgym_roleagent._storage import build, json_lines, reading, task_digest, write_atomically
from agentgym_roleagent.episodes import append_episodes
from agentgym_roleagent.runs.folder import Folder, parse_record, read_log, to_text
from agentgym_roleagent.settings.base import storable
from agentgym_roleagent.settings.evaluation import Settings
from agentgym_roleagent.types import Episode, Task


@dataclass(frozen=True, slots=True)
class Result:
    """One try at a task under one condition. With an `error`, it is neither a win nor a loss."""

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
    repeat: int = 0
    env: str = ""
    """Its name in a mix."""
    reward: float | None = None
    numbers: dict[str, float] = dataclasses.field(default_factory=dict)
    """The env's own, from `info`."""
    outgrown: bool = False
    """Whether it was lost because its prompt no longer fitted the model."""
    full_reward: float | None = None
    """What was taken for a win, if the env did not say whether it was one."""


class EvaluationFolder(Folder):
    def __init__(self, path: Path) -> None:
        super().__init__(path, "settings.json")
        self.results: list[Result] = []
        self.met_errors: set[str] = set()
        self.results_file = path / "results.jsonl"

    def stored_settings(self) -> dict[str, Any]:
        return storable(self._stored("settings", dict))

    def settings(self) -> Settings:
        stored = self.stored_settings()
        with reading(self.settings_file, "an evaluation's settings"):
            return Settings.read(stored)

    def stored_results(self) -> list[Result]:
        return read_log(self.results_file, "a result", lambda each: build(Result, each, "it"))

    def begin(self, settings: Settings, tasks: Sequence[Task]) -> None:
        record = {"settings": settings.stored(with_unset=True), "tasks": task_digest(tasks)}
        write_atomically(self.settings_file, to_text(record, indent=2))

    def resume(self, settings: Settings, tasks: Sequence[Task]) -> None:
        """Keep the tries that were scored. Those that met an error are played again."""
        then, stored = self.settings(), self.stored_results()
        self.results = [result for result in stored if result.error is None]
        may_change = self.advised()
        if not any(each.condition == "judge-on" for each in self.results):
            may_change += ["judge", "judge_tokens"]
        # With nothing scored yet, there is nothing that other settings could contradict.
        if self.results and (changes := then.differences(settings, but=may_change)):
            raise ValueError(f"Cannot resume with other settings: {changes}.")
        if self.results and self._stored("tasks", str) != task_digest(tasks):
            raise ValueError("Cannot resume: the env's tasks are not those of this evaluation.")
        self.met_errors = {result.task_id for result in stored if result.error}
        self.begin(settings, tasks)
        self.reopen()
        write_atomically(self.results_file, "".join(map(_line, self.results)))
        for condition in settings.conditions:
            self._drop_unscored_episodes(condition)

    def add(self, result: Result, episode: Episode | None) -> None:
        """The result goes last: an episode without one is dropped on resuming."""
        if episode is not None:
            append_episodes(self._episodes(result.condition), [episode])
        with self.results_file.open("a") as file:
            file.write(_line(result))
        self.results.append(result)

    def _stored(self, key: str, kind: type) -> Any:
        if not self.exists():
            raise FileNotFoundError(f"There is no evaluation to resume in {self.path}.")
        with reading(self.settings_file, "an evaluation's settings"):
            return build(kind, parse_record(self.settings_file.read_bytes())[key], key)

    def _drop_unscored_episodes(self, condition: str) -> None:
        path, kept = self._episodes(condition), []
        scored = collections.Counter(
            each.task_id for each in self.results if each.condition == condition
        )
        for _, record in json_lines(path, "an episode") if path.exists() else ():
            task_id = record["task"]["id"]
            if scored[task_id] > 0:
                scored[task_id] -= 1
                kept.append(json.dumps(record) + "\n")
        write_atomically(path, "".join(kept))

    def _episodes(self, condition: str) -> Path:
        return self.path / "episodes" / f"{condition}.jsonl"


def tries_by_task(results: Sequence[Result]) -> dict[str, list[Result]]:
    """Those that were scored."""
    tries: dict[str, list[Result]] = {}
    for result in results:
        if result.error is None:
            tries.setdefault(result.task_id, []).append(result)
    return tries


def success_range(results: Sequence[Result]) -> list[float]:
    """Over all the tasks, if the tries that met an error were all lost, and if all were won."""
    tasks = collections.defaultdict(list)
    for result in results:
        tasks[result.task_id].append(result)
    return [
        statistics.fmean(
            statistics.fmean(each.success if each.error is None else won for each in tries)
            for tries in tasks.values()
        )
        for won in (False, True)
    ]


def _line(result: Result) -> str:
    return to_text(dataclasses.asdict(result))
