"""All that generic code may ask about a kind of env, so that it need name none."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from gymnasium.envs.registration import load_env_creator

from agentgym_roleagent.envs.base import TaskEnv

DEFAULT_ID = "RoleAgent-ALFWorld-v0"
BUILT_IN = {
    f"RoleAgent-{name}-v0": (f"agentgym_roleagent.envs.{module}:{name}Env", steps)
    for name, module, steps in (
        ("ALFWorld", "alfworld", 50),
        ("WebShop", "webshop", 15),
        ("SearchQA", "search", 4),
        ("TextWorld", "textworld", 50),
        ("ScienceWorld", "scienceworld", 100),
        ("Tau2", "tau2", 100),
    )
}
"""Each id's entry point, and its step limit."""


@dataclass(frozen=True, slots=True)
class Profile:
    """Each field is an optional attribute of an env. `TaskEnv` describes the first three."""

    domain: str = TaskEnv.domain
    failure_taxonomy: Any = TaskEnv.failure_taxonomy
    measures: tuple[str, ...] = ()
    step_timeout: float | None = None
    """Seconds. A built-in env has no limit here, since its workers and servers have theirs."""
    full_reward: float | None = None
    """The reward that a win earns, for an env whose `info` has no `success`."""
    has_tools: bool = False
    writes_requests: bool = False
    may_block: bool = True
    tasks_are_questions: bool = False
    descriptions_name_tasks: bool = True
    """Whether two tasks with one description may be the same. A built-in game's id says so."""
    shorten: Callable[[str], str] = str

    @property
    def winning_reward(self) -> float:
        """The `full_reward`, or the one that is assumed without it."""
        return self.full_reward or 1.0

    @classmethod
    def of(cls, env: Any) -> Self:
        base, built_in = env.unwrapped, isinstance(env.unwrapped, TaskEnv)
        threshold = base.spec.reward_threshold if base.spec else None
        return cls(
            str(getattr(base, "domain", TaskEnv.domain)),
            getattr(base, "failure_taxonomy", TaskEnv.failure_taxonomy),
            base.measures if built_in else (),
            getattr(base, "step_timeout", math.inf if built_in else None),
            getattr(base, "full_reward", threshold),
            bool(getattr(base, "tool_schemas", ())),
            getattr(base, "writes_requests", False) is True,
            not built_in or base.may_block,
            built_in and base.tasks_are_questions,
            not built_in or base.tasks_are_questions,
            getattr(base, "shorten", str),
        )


def built_in_class(arguments: Mapping[str, Any]) -> type[TaskEnv] | None:
    """The class that these arguments of `gymnasium.make` would make, if it is one of ours."""
    name = str(arguments.get("id", DEFAULT_ID)).removeprefix("agentgym_roleagent:")
    return _load(name) if name in BUILT_IN and "function" not in arguments else None


def class_that_recorded(task_set: str) -> type[TaskEnv]:
    """The class whose episodes have this `task_set`, or else the base class, with its defaults."""
    classes = map(_load, BUILT_IN)
    return next((each for each in classes if task_set.startswith(each.task_sets)), TaskEnv)


def _load(name: str) -> Any:
    entry_point, _ = BUILT_IN[name]
    return load_env_creator(entry_point)
