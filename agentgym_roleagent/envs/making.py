"""Makes an env from a command's settings, and says what is wrong with them."""

import inspect
import random
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from agentgym_roleagent._support import did_you_mean
from agentgym_roleagent.envs.base import TaskEnv
from agentgym_roleagent.types import Task, TextEnv

DEFAULT_ID = "RoleAgent-ALFWorld-v0"


def make_env(
    settings: Mapping[str, Any], for_evaluation: Mapping[str, Any] | None = None
) -> TextEnv:
    arguments = {**settings, **(for_evaluation or {})}
    env_id = arguments.pop("id", DEFAULT_ID)
    try:
        env = gymnasium.make(env_id, **arguments)
    except (TypeError, AssertionError, gymnasium.error.Error) as error:
        _refuse_unknown_arguments(env_id, "env", settings)
        _refuse_unknown_arguments(env_id, "eval.env", for_evaluation or {})
        raise ValueError(f"Cannot make the env {env_id!r}: {error}") from error
    if not _has_step_limit(env):
        raise ValueError(f"{env_id} has no step limit; set env.max_episode_steps.")
    return env


def _refuse_unknown_arguments(env_id: str, section: str, arguments: Mapping[str, Any]) -> None:
    spec = gymnasium.registry.get(str(env_id).rpartition(":")[2])
    if spec is None or spec.entry_point is None:
        return
    entry = spec.entry_point
    parameters = inspect.signature(entry if callable(entry) else load_env_creator(entry)).parameters
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return
    known = ["id", "max_episode_steps", *parameters]
    for key in arguments:
        if key not in known:
            raise ValueError(f"Unknown setting {section}.{key}.{did_you_mean(key, known)}")


def tasks_of(env: TextEnv) -> Sequence[Task]:
    if isinstance(env.unwrapped, TaskEnv):
        return env.unwrapped.tasks
    tasks: Sequence[Task] = getattr(env.unwrapped, "tasks", ())
    if not tasks or not all(isinstance(task, Task) for task in tasks):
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
    return str(rng.choice((() if listed is None else tuple(listed)) or ("",)))


def _has_step_limit(env: TextEnv) -> bool:
    return env.has_wrapper_attr("_max_episode_steps")
