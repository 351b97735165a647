"""Compares evaluations, paired by task."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentgym_roleagent._support import check_choice
from agentgym_roleagent.report.intervals import Estimate, over_tasks, paired_over_tasks
from agentgym_roleagent.runs.evaluation_folder import EvaluationFolder, tries_by_task
from agentgym_roleagent.settings.base import flatten, is_incidental

_Task = tuple[str, str]
"""An id and a description, since two files of questions may both number theirs from 0."""


@dataclass(frozen=True, slots=True)
class Evaluated:
    name: str
    agent: str
    success: float
    interval: tuple[float, float]
    difference: Estimate | None
    """From the baseline. The next two count the tasks on which it did better and worse."""
    better: int
    worse: int
    judged: bool
    folder: Path
    settings: dict[str, Any]
    """With dotted keys."""
    tries: dict[_Task, list[bool]]


@dataclass(frozen=True, slots=True)
class Paired:
    tasks: int
    baseline: str
    rows: tuple[Evaluated, ...]
    warnings: tuple[str, ...]


def compare_evaluations(paths: Sequence[Path], baseline: str | None) -> Paired:
    """A folder gives a row, and another if it has a judge. The first is the default baseline."""
    folders = [EvaluationFolder(path) for path in dict.fromkeys(paths)]
    wins, sources = {}, {}
    for folder in folders:
        settings = folder.settings()
        for condition, outcomes in _outcomes(folder, settings.conditions):
            judged = condition == "judge-on"
            name = f"{folder.path} with its judge" if judged else str(folder.path)
            wins[name], sources[name] = outcomes, (folder, settings.agent, judged)
    baseline = str(Path(baseline)) if baseline else next(iter(wins))
    check_choice("The baseline", baseline, wins)
    tasks = sorted(set.intersection(*map(set, wins.values())))
    if not tasks:
        raise ValueError("No task was scored in every evaluation, so they cannot be paired.")
    shares = {name: [statistics.fmean(wins[name][task]) for task in tasks] for name in wins}
    rows = []
    for name, own in shares.items():
        gains = [ours - theirs for ours, theirs in zip(own, shares[baseline], strict=True)]
        folder, agent, judged = sources[name]
        rows.append(
            Evaluated(
                name,
                agent,
                success=statistics.fmean(own),
                interval=over_tasks(own, sum(len(wins[name][task]) for task in tasks)),
                difference=None if name == baseline else paired_over_tasks(gains),
                better=sum(gain > 0 for gain in gains),
                worse=sum(gain < 0 for gain in gains),
                judged=judged,
                folder=folder.path,
                settings=flatten(folder.stored_settings()),
                tries=wins[name],
            )
        )
    warnings = list(_warnings(folders))
    if any(len(each) > len(tasks) for each in wins.values()):
        warnings.append(f"Only the {len(tasks)} tasks that every evaluation scored are counted.")
    return Paired(len(tasks), baseline, tuple(rows), tuple(warnings))


def _outcomes(
    folder: EvaluationFolder, conditions: Sequence[str]
) -> Iterator[tuple[str, dict[_Task, list[bool]]]]:
    results = folder.stored_results()
    described = {task.id: task.description for task in folder.tasks_played("judge-off", "judge-on")}
    for condition in conditions:
        tries = tries_by_task([each for each in results if each.condition == condition])
        if not tries:
            raise ValueError(f"{folder.path} has no scored task under {condition} yet.")
        yield (
            condition,
            {(id_, described.get(id_, "")): [each.success for each in tries[id_]] for id_ in tries},
        )


def _warnings(folders: Sequence[EvaluationFolder]) -> Iterator[str]:
    envs = [flatten(folder.stored_settings()["env"], "env.") for folder in folders]
    for key in dict.fromkeys(key for env in envs for key in env):
        values = dict.fromkeys(str(env.get(key, "unset")) for env in envs)
        if len(values) > 1 and not is_incidental(key):
            yield f"The evaluations differ in {key}: {', '.join(values)}."
    if unfinished := [str(folder.path) for folder in folders if folder.summary() is None]:
        yield f"Not finished: {', '.join(unfinished)}."
