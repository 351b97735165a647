"""The tasks of one env or of a mix, and how each of them is started."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from agentgym_roleagent.envs.factory import EnvSettings, make_env, members
from agentgym_roleagent.envs.own_tasks import OwnTasksEnv
from agentgym_roleagent.envs.profile import Profile, built_in_class
from agentgym_roleagent.envs.tasks import fixed_subset, listed_tasks, task_set_of
from agentgym_roleagent.settings.training import PromptConfig
from agentgym_roleagent.types import Task

TRAINING_SEEDS = 100_000
FIRST_HELD_OUT_SEED = 1_000_000
HELD_OUT_SEEDS = 100


@dataclass(frozen=True, slots=True)
class Source:
    """One env. In a mix, its tasks' ids and kinds begin with its name and a colon."""

    name: str
    weight: float
    settings: EnvSettings
    profile: Profile
    prompt: PromptConfig
    task_set: str
    tasks: Sequence[Task]
    seeded: bool
    """Whether it lists no tasks, so that each is a seed for `reset`."""
    contents: Mapping[str, str] = field(default_factory=dict)
    """For a user's own tasks: a hash of each one's dict without its id, by the task's id."""

    @property
    def may_block(self) -> bool:
        """Anything of a user's may, and only a thread can be timed."""
        is_a_users = not built_in_class(self.settings) or self.settings.get("wrappers")
        return bool(is_a_users or "step_timeout" in self.settings or self.profile.may_block)

    def as_shown(self, observation: str) -> str:
        return self.profile.shorten(observation) if self.prompt.style == "brief" else observation

    def start(self, task: Task, seed: int) -> dict[str, Any]:
        """The arguments of `reset`."""
        own_id = task.id.removeprefix(f"{self.name}:") if self.name else task.id
        if self.seeded:
            return {"seed": int(own_id.removeprefix("seed-"))}
        return {"seed": seed, "options": {"task_id": own_id}}


@dataclass(frozen=True, slots=True)
class Suite:
    sources: dict[str, Source]

    @classmethod
    def open(
        cls,
        settings: Mapping[str, Any],
        prompt: PromptConfig,
        resources: contextlib.ExitStack,
        *,
        held_out: bool,
        count: int | None = None,
        section: str = "env",
    ) -> Self:
        """With a `count`, take a fixed subset of each env's tasks.

        The envs that are asked stay open in `resources`, which keeps their workers alive.
        """
        sources = {}
        for name, own in members(settings).items():
            weight = own.pop("weight", 1) if name else 1
            env = resources.enter_context(make_env(own, section))
            task_set, tasks = task_set_of(env), list(fixed_subset(listed_tasks(env), count))
            if seeded := not tasks:
                task_set += "[held-out seeds]" if held_out else "[training seeds]"
                tasks = _seeds(held_out, count)
            contents = env.unwrapped.contents() if isinstance(env.unwrapped, OwnTasksEnv) else {}
            if name:
                tasks = [_in_a_mix(name, task) for task in tasks]
                contents = {f"{name}:{task_id}": each for task_id, each in contents.items()}
            sources[name] = Source(
                name, weight, own, Profile.of(env), prompt, task_set, (*tasks,), seeded, contents
            )
        suited = prompt.suited_to([source.profile for source in sources.values()])
        return cls(
            {
                name: replace(each, prompt=suited.of_env(each.profile))
                for name, each in sources.items()
            }
        )

    @property
    def name(self) -> str:
        return " + ".join(source.task_set for source in self.sources.values())

    @property
    def has_outside_agents(self) -> bool:
        return any(source.profile.writes_requests for source in self.sources.values())

    @property
    def is_mix(self) -> bool:
        return "" not in self.sources

    @property
    def tasks(self) -> list[Task]:
        return [task for source in self.sources.values() for task in source.tasks]

    def source_of(self, task: Task) -> Source:
        return self.sources[task.id.partition(":")[0] if self.is_mix else ""]


def _seeds(held_out: bool, count: int | None) -> list[Task]:
    seeds = range(TRAINING_SEEDS)
    if held_out:
        seeds = range(FIRST_HELD_OUT_SEED, FIRST_HELD_OUT_SEED + (count or HELD_OUT_SEEDS))
    return [Task(f"seed-{seed}", "", "") for seed in seeds]


def _in_a_mix(name: str, task: Task) -> Task:
    kind = f"{name}:{task.kind}" if task.kind else name
    return Task(f"{name}:{task.id}", task.description, kind)
