"""Reads what a comparison needs from a run's folder, finished or not."""

import json
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentgym_roleagent._settings import ALGORITHMS, flatten
from agentgym_roleagent._storage import check_version, reading, whole_lines
from agentgym_roleagent.episodes import read_episodes

_VERSION = 1
_METHOD_PHASES = ("seconds_prediction", "seconds_curriculum", "seconds_forecast", "seconds_editing")


@dataclass(frozen=True, slots=True)
class Run:
    path: Path
    seed: int
    settings: dict[str, Any]
    """With dotted keys."""
    finished: bool
    train_set: str | None
    eval_set: str
    outcomes: dict[int, dict[str, bool]]
    """For each count of training episodes at which there was an evaluation, each task's success."""
    seconds: float
    method_seconds: float
    """The part of `seconds` that went on prediction, the curriculum, forecasting and editing."""

    @property
    def budget(self) -> int:
        return max(self.outcomes)


def read_run(path: Path) -> Run:
    config = path / "config.toml"
    if not config.is_file():
        raise FileNotFoundError(f"{path} is not a run's folder: it has no config.toml.")
    with reading(config, "a run's config"):
        stored = tomllib.loads(config.read_text(encoding="utf-8-sig"))
        settings = flatten(check_version(stored, _VERSION))
        seed, planned = int(settings["seed"]), int(settings["iterations"])
        size = int(settings["rollout.tasks"]) * int(settings["rollout.group_size"])
        if settings["algorithm"] not in ALGORITHMS:
            raise ValueError(f"there is no algorithm {settings['algorithm']!r}")

    outcomes, eval_set = {}, ""
    for file in sorted(path.glob("episodes/eval-*.jsonl")):
        number = file.stem.removeprefix("eval-")
        if number.isdecimal() and (episodes := list(read_episodes(file))):
            outcomes[int(number) * size] = {each.task.id: each.success for each in episodes}
            eval_set = episodes[0].task_set
    if not outcomes:
        raise ValueError(f"{path} has no evaluation yet, so there is nothing to compare.")

    train_set, seconds, method_seconds = None, 0.0, 0.0
    for source, line in whole_lines(path / "metrics.jsonl"):
        with reading(source, "an iteration's metrics"):
            row = check_version(json.loads(line), _VERSION)
            train_set = str(row["task_set"])
            seconds += row["seconds"]
            method_seconds += sum(row.get(phase, 0.0) for phase in _METHOD_PHASES)
    finished = max(outcomes) >= planned * size
    return Run(
        path, seed, settings, finished, train_set, eval_set, outcomes, seconds, method_seconds
    )
