"""Reads what a comparison needs from a run's folder, finished or not."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from agentgym_roleagent._storage import reading
from agentgym_roleagent.episodes import read_episodes
from agentgym_roleagent.runs.run_folder import RunFolder
from agentgym_roleagent.settings.algorithms import ALGORITHMS
from agentgym_roleagent.settings.base import flatten

_METHOD_PHASES = ("prediction", "curriculum", "forecast", "objective", "editing", "revision")


class _Row(NamedTuple):
    task_set: str
    episodes: int
    seconds: float
    method_seconds: float


@dataclass(frozen=True, slots=True)
class Run:
    path: Path
    seed: int
    settings: dict[str, Any]
    """With dotted keys."""
    finished: bool
    episodes_an_iteration: int
    train_set: str | None
    eval_set: str
    outcomes: dict[int, dict[str, bool]]
    """For each count of training episodes at which there was an evaluation, each task's success."""
    descriptions: dict[str, str]
    """Of those tasks, by id."""
    played: dict[int, int]
    """For each of those counts, the episodes really played, which dynamic sampling raises."""
    seconds: float
    method_seconds: float
    """The part of `seconds` that went on prediction, the curriculum, forecasting and editing."""

    @property
    def budget(self) -> int:
        return max(self.outcomes)


def read_run(path: Path) -> Run:
    folder = RunFolder(path)
    if not folder.exists():
        raise FileNotFoundError(f"{path} is not a run's folder: it has no config.toml.")
    settings = flatten(folder.stored_settings())
    with reading(folder.settings_file, "a run's config"):
        seed, planned = int(settings["seed"]), int(settings["iterations"])
        size = int(settings["rollout.tasks"]) * int(settings["rollout.group_size"])
        if settings["algorithm"] not in ALGORITHMS:
            raise ValueError(f"there is no algorithm {settings['algorithm']!r}")

    outcomes, descriptions, eval_set = {}, {}, ""
    for file in folder.episode_files():
        if file.stage == "eval" and (episodes := list(read_episodes(file.path))):
            outcomes[file.iteration * size] = {each.task.id: each.success for each in episodes}
            descriptions.update({each.task.id: each.task.description for each in episodes})
            eval_set = " + ".join(dict.fromkeys(each.task_set for each in episodes))
    if not outcomes:
        raise ValueError(f"{path} has no evaluation yet, so there is nothing to compare.")

    rows = folder.metrics(_row)
    played = {
        point: point + sum(max(row.episodes - size, 0) for row in rows[: point // size])
        for point in outcomes
    }
    return Run(
        path,
        seed,
        settings,
        finished=max(outcomes) >= planned * size,
        episodes_an_iteration=size,
        train_set=rows[-1].task_set if rows else None,
        eval_set=eval_set,
        outcomes=outcomes,
        descriptions=descriptions,
        played=played,
        seconds=sum(row.seconds for row in rows),
        method_seconds=sum(row.method_seconds for row in rows),
    )


def _row(row: dict[str, Any]) -> _Row:
    method_seconds = sum(row.get(f"seconds_{phase}", 0.0) for phase in _METHOD_PHASES)
    episodes = int(row.get("episodes", 0))
    return _Row(str(row["task_set"]), episodes, float(row["seconds"]), method_seconds)
