"""Refuses to go on with a run as anything but the run that it was."""

from collections.abc import Collection, Mapping

from agentgym_roleagent.runs.checkpoints import Progress, TaskSet
from agentgym_roleagent.settings.training import Config


def check_config(then: Config, now: Config, advised: Collection[str]) -> None:
    if changes := then.differences(now, but=advised):
        raise ValueError(
            f"Cannot resume with other settings: {changes}. To change them, start a new run whose "
            "model.name is this run's model folder."
        )


def check_progress(progress: Progress, iterations: int, task_sets: Mapping[str, TaskSet]) -> None:
    if iterations < progress.iteration:
        raise ValueError(f"iterations is {iterations}, but the run has done {progress.iteration}.")
    for purpose, now in task_sets.items():
        then = progress.task_sets.get(purpose, now)
        if (then.name, then.size) != (now.name, now.size):
            change = f"were {then.size} of {then.name}, and are now {now.size} of {now.name}"
        elif then.digest != now.digest:
            change = f"of {now.name} have other ids, descriptions or kinds, or another order"
        else:
            continue
        raise ValueError(f"Cannot resume with another task set: the {purpose} tasks {change}.")
