"""Writes a run's folder. docs/training.md describes its files."""

import dataclasses
import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from agentgym_roleagent._storage import flush_to_disk, holds_anything, write_atomically
from agentgym_roleagent.episodes import episode_line, read_episodes
from agentgym_roleagent.trainers.config import Config
from agentgym_roleagent.types import Episode, FailureMode

_VERSION = 1


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.toml"
        self.model = path / "model"
        self._metrics = path / "metrics.jsonl"
        self._summary = path / "summary.json"

    def refuse_existing(self) -> None:
        path = self.path
        if holds_anything(path):
            hint = ", or pass --resume to go on with that run" if self.config.exists() else ""
            raise FileExistsError(
                f"{path} is not an empty folder. Choose another with --out{hint}."
            )

    def refuse_missing(self) -> None:
        if not self.config.is_file():
            raise FileNotFoundError(f"There is no run to resume in {self.path}: no config.toml.")

    def has_results(self) -> bool:
        return any(self.path.glob("episodes/*")) or self._summary.exists()

    def start_from(self, iteration: int, config: Config) -> None:
        """Take out whatever is about to be done again, and this iteration's line of the log."""
        write_atomically(self.config, tomli_w.dumps(config.model_dump(exclude_none=True)))
        self._summary.unlink(missing_ok=True)
        lines = (
            self._metrics.read_text().splitlines(keepends=True) if self._metrics.exists() else []
        )
        write_atomically(self._metrics, "".join(lines[: max(iteration - 1, 0)]))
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
            file.write(_to_json(metrics) + "\n")
        flush_to_disk(self._metrics)

    def record(self, stage: str, iteration: int, episodes: Iterable[Episode]) -> None:
        write_atomically(
            self._file("episodes", stage, iteration), "".join(map(episode_line, episodes))
        )

    def recorded(self, stage: str, iteration: int) -> list[Episode]:
        path = self._file("episodes", stage, iteration)
        return list(read_episodes(path)) if path.exists() else []

    def record_failures(self, iteration: int, failures: Iterable[FailureMode]) -> None:
        if lines := [_to_json(dataclasses.asdict(failure)) + "\n" for failure in failures]:
            write_atomically(self._file("failures", "train", iteration), "".join(lines))

    def summarise(self, summary: Mapping[str, Any]) -> None:
        write_atomically(self._summary, _to_json(summary, indent=2) + "\n")

    def _file(self, folder: str, stage: str, iteration: int) -> Path:
        return self.path / folder / f"{stage}-{iteration:05}.jsonl"


def json_safe(record: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: None if isinstance(value, float) and not math.isfinite(value) else value
        for key, value in record.items()
    }


def _to_json(record: Mapping[str, Any], indent: int | None = None) -> str:
    return json.dumps({"version": _VERSION, **json_safe(record)}, indent=indent)
