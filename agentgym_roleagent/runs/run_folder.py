"""Writes and reads a run's folder. docs/training.md describes its files."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from agentgym_roleagent._storage import (
    build,
    check_version,
    flush_to_disk,
    read_toml,
    reading,
    write_atomically,
)
from agentgym_roleagent.episodes import episode_line, read_episodes
from agentgym_roleagent.runs.checkpoints import Checkpoints, read_progress
from agentgym_roleagent.runs.folder import VERSION, Folder, read_log, to_text
from agentgym_roleagent.settings.base import flatten, put, storable
from agentgym_roleagent.settings.training import Config
from agentgym_roleagent.types import Episode, FailureMode, Task

_T = TypeVar("_T")
_LEAKED, _WARM_START = "leaked.jsonl", "warm_start.jsonl"
# A run that had a method, and stored no such setting, trained in the paper's form.
_PAPERS_FORM: dict[str, dict[str, Any]] = {
    "wia.enabled": {"advantage.prediction_weight": 1.0, "wia.loss_weight": 0.0},
    "aiw.enabled": {"aiw.fade_in": False},
}


class RunFolder(Folder):
    def __init__(self, path: Path) -> None:
        super().__init__(path, "config.toml")
        self.model = path / "model"
        self.checkpoints = Checkpoints(path)
        self._metrics = path / "metrics.jsonl"

    def refuse_missing(self) -> None:
        if not self.exists():
            raise FileNotFoundError(f"There is no run to resume in {self.path}: no config.toml.")

    def stored_settings(self) -> dict[str, Any]:
        with reading(self.settings_file, "a run's config"):
            return storable(check_version(_completed(read_toml(self.settings_file)), VERSION))

    def config(self) -> Config:
        with reading(self.settings_file, "a run's config"):
            return Config.read(_completed(read_toml(self.settings_file)))

    def unstored_settings(self) -> dict[str, Any]:
        """Those that the run's release did not have, where today's default would change the run."""
        with reading(self.settings_file, "a run's config"):
            return _unstored(read_toml(self.settings_file))

    def has_results(self) -> bool:
        return any(self.path.glob("episodes/*")) or self.summary_file.exists()

    def start_from(self, iteration: int, config: Config) -> None:
        """Take out whatever is about to be done again, and this iteration's line of the log."""
        # Only training writes a run, and this is of its extra.
        import tomli_w

        write_atomically(self.settings_file, tomli_w.dumps(config.stored()))
        self.reopen()
        rows = self.metrics(lambda row: (int(row["iteration"]), to_text(row)))
        write_atomically(self._metrics, "".join(line for at, line in rows if at < iteration))
        for pattern in (
            "episodes/train-*",
            "episodes/eval-*",
            "episodes/judged-*",
            "failures/train-*",
        ):
            for path in self.path.glob(f"{pattern}.jsonl*"):
                number = path.name.partition("-")[2].partition(".")[0]
                if path.suffix == ".partial" or (number.isdecimal() and int(number) > iteration):
                    path.unlink()

    def log(self, metrics: Mapping[str, Any]) -> None:
        with self._metrics.open("a") as file:
            file.write(to_text(metrics))
        flush_to_disk(self._metrics)

    def metrics(self, read: Callable[[dict[str, Any]], _T]) -> list[_T]:
        """Each line as `read` takes it. An error in that names the line."""
        return read_log(self._metrics, "an iteration's metrics", read)

    def log_warm_start(self, rows: Sequence[Mapping[str, Any]]) -> None:
        write_atomically(self.path / _WARM_START, "".join(map(to_text, rows)))

    def warm_start(self, read: Callable[[dict[str, Any]], _T]) -> list[_T]:
        return read_log(self.path / _WARM_START, "a line of the warm start's log", read)

    def record(self, stage: str, iteration: int, episodes: Iterable[Episode]) -> None:
        write_atomically(
            self._file("episodes", stage, iteration), "".join(map(episode_line, episodes))
        )

    def recorded(self, stage: str, iteration: int) -> list[Episode]:
        path = self._file("episodes", stage, iteration)
        return list(read_episodes(path)) if path.exists() else []

    def add_failures(self, iteration: int, failures: Sequence[FailureMode]) -> None:
        if failures:
            known = [*self.failures(iteration), *failures]
            text = "".join(to_text(dataclasses.asdict(each)) for each in known)
            write_atomically(self._file("failures", "train", iteration), text)

    def failures(self, iteration: int) -> list[FailureMode]:
        return read_log(self._file("failures", "train", iteration), "a failure mode", _failure)

    def note_leaked(self, tasks: Sequence[Task]) -> None:
        """Held-out tasks that are training tasks too, which no evaluation of this run may count."""
        if tasks:
            lines = (to_text(dataclasses.asdict(task)) for task in tasks)
            write_atomically(self.path / _LEAKED, "".join(lines))

    def leaked(self) -> list[Task]:
        return read_log(self.path / _LEAKED, "a task", lambda record: build(Task, record, "it"))

    def trained_on_split(self, task_set: str) -> bool:
        """Whether this is the run's training split, whatever the filters in its brackets."""
        if (checkpoint := self.checkpoints.latest()) is None:
            return False
        sets = read_progress(checkpoint).task_sets
        training, held_out = (
            {name.partition("[")[0] for name in sets[purpose].name.split(" + ")}
            for purpose in ("training", "evaluation")
        )
        return task_set.partition("[")[0] in training - held_out

    def _file(self, folder: str, stage: str, iteration: int) -> Path:
        return self.path / folder / f"{stage}-{iteration:05}.jsonl"


def _failure(record: dict[str, Any]) -> FailureMode:
    known = {field.name: record[field.name] for field in dataclasses.fields(FailureMode)}
    failure: FailureMode = build(FailureMode, known, "the record")
    return failure


def _unstored(settings: dict[str, Any]) -> dict[str, Any]:
    stored = flatten(settings)
    forms = (form for method, form in _PAPERS_FORM.items() if stored.get(method))
    return {key: value for form in forms for key, value in form.items() if key not in stored}


def _completed(settings: dict[str, Any]) -> dict[str, Any]:
    for key, value in _unstored(settings).items():
        put(key, value, settings)
    return settings
