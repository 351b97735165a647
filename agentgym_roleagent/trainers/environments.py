"""Makes the envs that a config describes, and checks them before any work is done."""

import inspect
import random
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from agentgym_roleagent import wrappers
from agentgym_roleagent._support import did_you_mean
from agentgym_roleagent.llm.interfaces import ChatModel
from agentgym_roleagent.roles.predictor import Predictor
from agentgym_roleagent.trainers.config import Config
from agentgym_roleagent.types import Task, TextEnv
from agentgym_roleagent.wrappers.base import inner_step_limit
from agentgym_roleagent.wrappers.recorder import task_set_of

_DEFAULT_ID = "RoleAgent-ALFWorld-v0"


def make_stack(config: Config, *, held_out: bool, chat_model: ChatModel | None = None) -> TextEnv:
    """The wrapped env. Separate WIA is included only with a `chat_model` to ask."""
    wia: dict[str, Any] | None = None
    if config.wia.enabled and (config.wia.mode == "inline" or chat_model is not None):
        wia = config.wia.model_dump(include={"horizon", "similarity", "rescale", "audit_rate"})
        wia["gamma"] = config.advantage.gamma
        if config.wia.mode == "separate" and chat_model is not None:
            compact = config.prompt.style == "compact"
            wia["predictor"] = Predictor(chat_model, history=config.prompt.history, compact=compact)
    # Similar states are merged over a whole group, after the episodes.
    state_key = "state" if config.advantage.state_key == "state" else "observation"
    env = _make_env(config.env, config.eval.env if held_out else {})
    return wrappers.wrap(
        env, style=config.prompt.style, history=config.prompt.history, state_key=state_key, wia=wia
    )


def _make_env(settings: Mapping[str, Any], for_evaluation: Mapping[str, Any]) -> TextEnv:
    arguments = {**settings, **for_evaluation}
    env_id = arguments.pop("id", _DEFAULT_ID)
    try:
        env = gymnasium.make(env_id, **arguments)
    except (TypeError, AssertionError, gymnasium.error.Error) as error:
        _refuse_unknown_arguments(env_id, "env", settings)
        _refuse_unknown_arguments(env_id, "eval.env", for_evaluation)
        raise ValueError(f"Cannot make the env {env_id!r}: {error}") from error
    if inner_step_limit(env) is None:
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


def choose_tasks(
    config: Config, training: TextEnv, held_out: TextEnv
) -> tuple[Sequence[Task], Sequence[Task]]:
    """Return the tasks to train on and to evaluate on."""
    train_tasks, eval_tasks = _tasks(training), _tasks(held_out)
    if config.rollout.tasks > len(train_tasks):
        raise ValueError(
            f"rollout.tasks is {config.rollout.tasks}, but {task_set_of(training)} has only "
            f"{len(train_tasks)} tasks."
        )
    shared = {task.id for task in train_tasks} & {task.id for task in eval_tasks}
    if shared:
        raise ValueError(
            f"Evaluation needs held-out tasks, but {len(shared)} of {task_set_of(held_out)} are "
            "also training tasks. Choose another split, such as eval.env.split=valid_unseen."
        )
    if config.eval.tasks is not None and config.eval.tasks < len(eval_tasks):
        # The same subset whatever the run's seed, so that runs compare.
        eval_tasks = random.Random(0).sample(eval_tasks, config.eval.tasks)
    return train_tasks, eval_tasks


def _tasks(env: TextEnv) -> Sequence[Task]:
    tasks: Sequence[Task] = getattr(env.unwrapped, "tasks", ())
    if not tasks or not all(isinstance(task, Task) for task in tasks):
        raise ValueError(
            f"{task_set_of(env)} lists no tasks. To be trained on, an env needs `tasks`, a "
            "sequence of Task, and must start the one named by reset's options['task_id']."
        )
    return tasks
