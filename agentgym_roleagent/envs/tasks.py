"""An env's tasks, whether or not it is one of ours."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

from agentgym_roleagent.envs.base import TaskEnv
from agentgym_roleagent.types import Task, TextEnv


def task_set_of(env: TextEnv) -> str:
    base = env.unwrapped
    return getattr(base, "task_set", base.spec.id if base.spec else type(base).__name__)


def listed_tasks(env: TextEnv) -> Sequence[Task]:
    base = env.unwrapped
    if isinstance(base, TaskEnv):
        return base.tasks
    # A foreign env's `tasks` may be anything.
    tasks = getattr(base, "tasks", ())
    return [task for task in tasks if isinstance(task, Task)] if isinstance(tasks, Sequence) else []


def tasks_of(env: TextEnv) -> Sequence[Task]:
    if not (tasks := listed_tasks(env)):
        raise ValueError(
            f"{env.unwrapped} lists no tasks. To be played by id, an env needs `tasks`, a "
            "sequence of Task, and must start the one named by reset's options['task_id']."
        )
    return tasks


def fixed_subset(tasks: Sequence[Task], count: int | None) -> Sequence[Task]:
    """The same subset whatever a run's seed, so that runs compare."""
    return tasks if count is None or count >= len(tasks) else random.Random(0).sample(tasks, count)


def random_action(env: TextEnv, info: Mapping[str, Any], rng: random.Random) -> str:
    """The empty action, if the env neither lists its actions nor can make one up."""
    if isinstance(env.unwrapped, TaskEnv):
        return env.unwrapped.random_action(rng)
    listed = info.get("admissible_actions")
    actions = () if listed is None else tuple(listed)
    return str(rng.choice(actions or ("",)))
