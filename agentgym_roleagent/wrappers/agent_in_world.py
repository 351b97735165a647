"""`AgentInWorld`."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.curriculum import Curriculum
from agentgym_roleagent.envs.base import TaskEnv
from agentgym_roleagent.envs.tasks import listed_tasks
from agentgym_roleagent.types import Episode, ResetResult, StepResult, Task, TextEnv
from agentgym_roleagent.wrappers.base import (
    TextWrapper,
    check_task_began,
    outer_step_limit,
    own_layers,
)
from agentgym_roleagent.wrappers.recorder import Recorder

_ABANDONED_BEFORE_WARNING = 10


class AgentInWorld(TextWrapper):
    """Steers resets towards tasks like those that failed (Agent-In-World, arXiv 2606.10917).

    When `reset` is given no `options["task_id"]` and the env has no `assigned_task`, this draws a
    task from the curriculum and passes it inward. An env that then reports another is an error.

    Args:
        curriculum: Envs in one process may share one; for subprocesses, see
            `integrations.sb3.SharedCurriculum`. The default covers the env's tasks and needs no
            model.
        tasks: The `Task`s or ids for the default curriculum, if the env lists none.
        learn: Update the curriculum as each episode ends. Turn it off to call
            `curriculum.update` yourself, on a batch.

    >>> import gymnasium
    >>> env = gymnasium.make("RoleAgent-ALFWorld-v0", split="generated/train", max_episode_steps=5)
    >>> env = AgentInWorld(env)
    >>> _ = env.reset(seed=0)
    >>> _ = [env.step("inventory") for _ in range(5)]
    >>> env.curriculum.failures[0].type
    'repetitive_exploration'
    """

    adds_to_record = False

    def __init__(
        self,
        env: TextEnv,
        curriculum: Curriculum | None = None,
        *,
        tasks: Iterable[Task | str] | None = None,
        learn: bool = True,
    ) -> None:
        if any(isinstance(each, AgentInWorld) for each in own_layers(env)):
            raise ValueError("This env has an AgentInWorld already; only one can choose the task.")
        if curriculum is not None and tasks is not None:
            raise ValueError("Pass tasks to the Curriculum, or pass no curriculum.")
        if not isinstance(curriculum, Curriculum | None):
            raise TypeError(f"curriculum must be a Curriculum; got {curriculum!r:.80}.")
        self.curriculum = curriculum or Curriculum.for_env(env, tasks=tasks)
        _refuse_other_tasks(env, self.curriculum)
        tasks = None if tasks is None else self.curriculum.tasks
        super().__init__(env, curriculum=curriculum, tasks=tasks, learn=learn)
        self._recorder = Recorder(env)
        self._rng = np.random.default_rng()
        self._learn = learn
        self._evaluating = self._learning = self._under_way = False
        self._abandoned = 0
        self._queued_task: str | None = None
        self._outbox: list[Episode] | None = None

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Episodes that begin within this block are not steered, and not learnt from."""
        before, self._evaluating = self._evaluating, True
        try:
            yield
        finally:
            self._evaluating = before

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        self._count_abandoned()
        if seed is not None and not self._evaluating:
            self._rng = np.random.default_rng(derive_seed(seed, "curriculum"))
        task_id = (options or {}).get("task_id")
        if task_id is None and isinstance(self.unwrapped, TaskEnv):
            task_id = self.unwrapped.assigned_task
        if task_id is None and not self._evaluating:
            task_id = self._queued_task or self.curriculum.draw(seed=self._rng)[0].id
            options = {**(options or {}), "task_id": task_id}
        self._learning = False
        observation, info = self.env.reset(seed=seed, options=options)
        if task_id is not None:
            check_task_began(str(task_id), str(info.get("task_id", task_id)))
        if self._learn and not self._evaluating:
            self._learning = str(task_id) in self.curriculum
            self._recorder.begin(observation, {**info, "task_id": task_id}, outer_step_limit(self))
            if not self._learning:
                warnings.warn("Tasks outside the curriculum are not learnt from.", stacklevel=2)
        return observation, info

    def step(self, action: str) -> StepResult:
        observation, reward, terminated, truncated, info = self._step_env(action)
        result = observation, float(reward), terminated, truncated, info
        self._under_way = self._learning
        if self._learning and (episode := self._recorder.add(action, result)):
            self._learning = self._under_way = False
            if self._outbox is None:
                self.curriculum.update([episode])
            else:
                self._outbox.append(episode)
        return result

    # A vector env's owner calls the next three by name, to run one curriculum for all its envs.

    def _follow_outside_curriculum(self, task_ids: Iterable[str]) -> list[str]:
        """Keep episodes for `_take_episodes` from now on. Return the ids that are unknown here."""
        self._outbox = []
        return [task_id for task_id in task_ids if task_id not in self.curriculum]

    def _queue_task(self, task_id: str) -> None:
        self._queued_task = task_id

    def _take_episodes(self) -> list[Episode]:
        episodes, self._outbox = self._outbox or [], []
        return episodes

    def _count_abandoned(self) -> None:
        if not self._under_way:
            return
        self._abandoned += 1
        if self._abandoned == _ABANDONED_BEFORE_WARNING:
            warnings.warn(
                "Episodes are being reset before they end, and the curriculum learns nothing from "
                "those. If your loop has its own step limit, make it the env's max_episode_steps.",
                stacklevel=3,
            )
        self._under_way = False


def _refuse_other_tasks(env: TextEnv, curriculum: Curriculum) -> None:
    known = {task.id for task in listed_tasks(env)}
    strangers = [task.id for task in curriculum.tasks if task.id not in known] if known else []
    if strangers:
        raise ValueError(
            f"The env lacks {len(strangers)} of the curriculum's tasks, such as {strangers[0]!r}. "
            "An env for evaluation needs no AgentInWorld."
        )
