"""What a comparison needs of a run, finished or not."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentgym_roleagent._storage import reading
from agentgym_roleagent.episodes import read_episodes
from agentgym_roleagent.report.intervals import tries_of
from agentgym_roleagent.runs.reader import read_stored_run
from agentgym_roleagent.runs.run_folder import RunFolder
from agentgym_roleagent.settings.algorithms import ALGORITHMS

# Every other phase is a method's own, so a new objective cannot go uncounted.
_COMMON_PHASES = ("sampling", "env", "credit", "log_probs", "update", "sync")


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
    outcomes: dict[int, dict[str, list[bool]]]
    """For each count of training episodes at which there was an evaluation, each task's tries."""
    descriptions: dict[str, str]
    """Of those tasks, by id."""
    played: dict[int, int]
    """For each of those counts, the episodes really played, which dynamic sampling raises."""
    seconds: float
    method_seconds: float
    """The part of `seconds` that went on the method's own phases."""
    predictions_missing: float
    """Their share in the last quarter of the iterations that asked for any, or 0."""

    @property
    def budget(self) -> int:
        return max(self.outcomes)


def points_of_all(runs: Sequence[Run]) -> list[int]:
    """The keys of `outcomes` that every run has, in order."""
    return sorted(set.intersection(*({*run.outcomes} for run in runs)))


def read_run(path: Path) -> Run:
    if not (folder := RunFolder(path)).exists():
        raise FileNotFoundError(f"{path} is not a run's folder: it has no config.toml.")
    stored = read_stored_run(path)
    settings, rows = stored.settings, [*stored.metrics.values()]
    with reading(folder.settings_file, "a run's config"):
        seed, planned = int(settings["seed"]), int(settings["iterations"])
        size = int(settings["rollout.tasks"]) * int(settings["rollout.group_size"])
        if settings["algorithm"] not in ALGORITHMS:
            raise ValueError(f"there is no algorithm {settings['algorithm']!r}")

    outcomes, descriptions, eval_set = {}, {}, ""
    for file in stored.episode_files:
        if file.stage == "eval" and (episodes := list(read_episodes(file.path))):
            tries = tries_of((each.task.id, each.success) for each in episodes)
            outcomes[file.iteration * size] = tries
            descriptions.update({each.task.id: each.task.description for each in episodes})
            eval_set = " + ".join(dict.fromkeys(each.task_set for each in episodes))
    if not outcomes:
        raise ValueError(f"{path} has no evaluation yet, so there is nothing to compare.")

    played = {
        point: point
        + sum(max(int(row.get("episodes", 0)) - size, 0) for row in rows[: point // size])
        for point in outcomes
    }
    missing = [each for each in stored.series("predictions_missing").values() if each is not None]
    return Run(
        path,
        seed,
        settings,
        finished=max(outcomes) >= planned * size,
        episodes_an_iteration=size,
        train_set=stored.train_set,
        eval_set=eval_set,
        outcomes=outcomes,
        descriptions=descriptions,
        played=played,
        seconds=sum(stored.series("seconds").values()),
        method_seconds=sum(
            seconds
            for phase, seconds in stored.seconds_by_phase().items()
            if phase not in _COMMON_PHASES
        ),
        predictions_missing=statistics.fmean(missing[len(missing) * 3 // 4 :] or [0]),
    )
