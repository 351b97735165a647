"""Writes a run's folder. docs/training.md describes its files."""

import json
import math
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from agentgym_roleagent.episodes import append_episodes
from agentgym_roleagent.trainers.config import Config
from agentgym_roleagent.types import Episode

_VERSION = 1


def refuse_existing(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise FileExistsError(f"{path} is not an empty folder. Choose another with --out.")


class RunFolder:
    def __init__(self, path: Path, config: Config) -> None:
        refuse_existing(path)
        path.mkdir(parents=True, exist_ok=True)
        self.path = path
        with (path / "config.toml").open("xb") as file:
            tomli_w.dump(config.model_dump(exclude_none=True), file)
        (path / "metrics.jsonl").touch()

    def log(self, metrics: Mapping[str, Any]) -> None:
        with (self.path / "metrics.jsonl").open("a") as file:
            file.write(_to_json(metrics) + "\n")

    def record(self, name: str, episodes: Iterable[Episode]) -> None:
        append_episodes(self.path / "episodes" / f"{name}.jsonl", episodes)

    def summarise(self, summary: Mapping[str, Any]) -> None:
        (self.path / "summary.json").write_text(_to_json(summary, indent=2) + "\n")

    def save_model(self, write: Callable[[Path], None]) -> None:
        """Replace `model/`. At every moment, it or `model.previous/` holds a whole model."""
        current, partial, previous = (
            self.path / name for name in ("model", "model.partial", "model.previous")
        )
        shutil.rmtree(partial, ignore_errors=True)
        write(partial)
        if current.exists():
            shutil.rmtree(previous, ignore_errors=True)
            current.rename(previous)
        partial.rename(current)
        shutil.rmtree(previous, ignore_errors=True)


def _to_json(record: Mapping[str, Any], indent: int | None = None) -> str:
    finite = {
        key: None if isinstance(value, float) and not math.isfinite(value) else value
        for key, value in record.items()
    }
    return json.dumps({"version": _VERSION, **finite}, indent=indent)
