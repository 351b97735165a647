"""`RecordEpisodes`."""

import dataclasses
import math
import os
from collections.abc import Sequence
from typing import Any

from agentgym_roleagent.episodes import append_episodes
from agentgym_roleagent.types import (
    Episode,
    Floats,
    PredictionCredit,
    ResetResult,
    Step,
    StepResult,
    Task,
    TextEnv,
)
from agentgym_roleagent.wrappers.base import (
    TextWrapper,
    executed,
    outer_step_limit,
    raw_observation,
)


class RecordEpisodes(TextWrapper):
    """Puts each finished `Episode` in the last step's `info["recorded_episode"]`.

    With a `path` it also appends it there, for `episodes.read_episodes`. It records what the
    wrappers inside it add, so put it outermost. An env that reports no `success` is taken to have
    succeeded when it terminates with a positive reward.

    >>> import gymnasium
    >>> env = gymnasium.make("RoleAgent-ALFWorld-v0", split="generated/test", max_episode_steps=1)
    >>> env = RecordEpisodes(env)
    >>> _ = env.reset(seed=0)
    >>> episode = env.step("look")[4]["recorded_episode"]
    >>> episode.task_set, episode.steps[0].action, episode.success
    ('generated/full/test', 'look', False)
    """

    records = True

    def __init__(self, env: TextEnv, path: str | os.PathLike[str] | None = None) -> None:
        super().__init__(env, path=path)
        self._path = path
        if path is not None:
            append_episodes(path, [])  # An unwritable path fails now, not after an episode.
        self._kinds = {task.id: task.kind for task in _tasks(env)}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        observation, info = self.env.reset(seed=seed, options=options)
        self._outer_limit = outer_step_limit(self)
        self._steps: list[Step] = []
        self._see(observation, info)
        task_id = str(info.get("task_id", ""))
        description = str(info.get("task", self._observation))
        self._task = Task(task_id, description, self._kinds.get(task_id, ""))
        return observation, info

    def step(self, action: str) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        response, valid = executed(action, info), bool(info.get("valid", True))
        self._steps.append(
            Step(self._observation, action, response, float(reward), valid, self._state_hash)
        )
        self._see(observation, info)
        if terminated or truncated or len(self._steps) == self._outer_limit:
            episode = self._episode(info, bool(terminated))
            info = {**info, "recorded_episode": episode}
            if self._path is not None:
                append_episodes(self._path, [episode])
        return observation, float(reward), terminated, truncated, info

    def _see(self, observation: str, info: dict[str, Any]) -> None:
        self._observation = raw_observation(observation, info)
        self._state_hash = info.get("state_hash")

    def _episode(self, info: dict[str, Any], terminated: bool) -> Episode:
        steps = self._steps
        if "wia" in info:
            steps = [_with_credit(step, info["wia"], row) for row, step in enumerate(steps)]
        last_reward = steps[-1].reward - info.get("prediction_bonus", 0.0)
        success = bool(info.get("success", terminated and last_reward > 0))
        return Episode(
            task=self._task,
            task_set=task_set_of(self.env),
            steps=tuple(steps),
            final_observation=self._observation,
            success=success,
            score=float(info.get("score", success)),
            truncated=not terminated,
        )


def task_set_of(env: TextEnv) -> str:
    base = env.unwrapped
    return getattr(base, "task_set", base.spec.id if base.spec else type(base).__name__)


def _tasks(env: TextEnv) -> list[Task]:
    # A foreign env's `tasks` may be anything.
    tasks = getattr(env.unwrapped, "tasks", ())
    return [task for task in tasks if isinstance(task, Task)] if isinstance(tasks, Sequence) else []


def _with_credit(step: Step, credit: PredictionCredit, row: int) -> Step:
    def stored(scores: Floats) -> tuple[float | None, ...]:
        return tuple(None if math.isnan(score) else score for score in scores[row].tolist())

    return dataclasses.replace(
        step,
        response=dataclasses.replace(step.response, predictions=credit.predictions[row]),
        prediction_scores=stored(credit.scores),
        copy_scores=stored(credit.copy_scores),
        prediction_return=float(credit.prediction_returns[row]),
    )
