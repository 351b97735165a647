"""Builds an `Episode` from what passes through a wrapper."""

import dataclasses
import math
import warnings
from collections.abc import Mapping
from typing import Any

from agentgym_roleagent._support import reaches
from agentgym_roleagent.envs.base import ListedTasks, TaskEnv
from agentgym_roleagent.envs.profile import Profile
from agentgym_roleagent.envs.tasks import listed_tasks, task_set_of
from agentgym_roleagent.types import (
    Episode,
    Exchange,
    Floats,
    Intervention,
    PredictionCredit,
    Step,
    StepResult,
    Task,
    TextEnv,
)
from agentgym_roleagent.wrappers.base import executed, raw_observation

_ROUNDING = 1e-6


class Recorder:
    def __init__(self, env: TextEnv) -> None:
        self._task_set = task_set_of(env)
        self._full_reward = Profile.of(env).full_reward
        base = env.unwrapped
        # A built-in env may have millions of tasks, and finds one without listing them.
        self._find = (
            base.find_task if isinstance(base, TaskEnv) else ListedTasks(listed_tasks(env)).find
        )

    def begin(self, observation: str, info: Mapping[str, Any], step_limit: int | None) -> None:
        """`step_limit` is that of a `TimeLimit` further out, which ends episodes unseen."""
        self._step_limit = step_limit
        self._steps: list[Step] = []
        self._rewards: list[float] = []
        self._see(observation, info)
        task_id = str(info.get("task_id", ""))
        description = str(info.get("task", self._observation))
        listed = self._find(task_id)
        self._task = Task(task_id, description, listed.kind if listed else "")
        self.exchanges: list[Exchange] = []
        """For whoever knows what the player is sent."""

    def name_task(self, task: Task, task_set: str) -> None:
        """As a suite knows it. The env may have said more of the task than its list does."""
        self._task, self._task_set = Task(task.id, self._task.description, task.kind), task_set

    def add(self, action: str, result: StepResult) -> Episode | None:
        """Return the episode if this step ended it."""
        observation, reward, terminated, truncated, info = result
        response, valid = executed(action, info), bool(info.get("valid", True))
        intervention = info.get("intervention")
        if not isinstance(intervention, Intervention):
            intervention = None
        action = intervention.executed if intervention else str(action)
        self._steps.append(
            Step(
                self._observation,
                action,
                response,
                reward,
                valid,
                self._state_hash,
                intervention=intervention,
            )
        )
        self._rewards.append(reward - info.get("prediction_bonus", 0.0))
        self._see(observation, info)
        if terminated or truncated or len(self._steps) == self._step_limit:
            return self.episode(info, bool(terminated))
        return None

    def _see(self, observation: str, info: Mapping[str, Any]) -> None:
        self._observation = raw_observation(observation, info)
        self._state_hash = info.get("state_hash")

    def episode(self, info: Mapping[str, Any], terminated: bool, outgrown: bool = False) -> Episode:
        """The steps so far. `info` is that of the last one."""
        steps = self._steps
        if "wia" in info:
            steps = [_with_credit(step, info["wia"], row) for row, step in enumerate(steps)]
        success = stated_success(info)
        if success is None:
            success = terminated and self._earned_the_full_reward()
        return Episode(
            task=self._task,
            task_set=self._task_set,
            steps=tuple(steps),
            final_observation=self._observation,
            success=success,
            score=float(success if info.get("score") is None else info["score"]),
            truncated=not terminated,
            final_state_hash=self._state_hash,
            outgrown=outgrown,
            exchanges=tuple(self.exchanges),
        )

    def _earned_the_full_reward(self) -> bool:
        """In the last step, or in all of them together."""
        last, total = self._rewards[-1], math.fsum(self._rewards)
        if self._full_reward is not None:
            return reaches(max(last, total), self._full_reward)
        if last > 0 and abs(last - 1) > _ROUNDING:
            warnings.warn(
                f"{self._task_set} gives no info['success'], so only a reward of 1 or more is "
                "taken for a win. If its full reward is not 1, set the env's full_reward.",
                stacklevel=1,
            )
        # A total above 1 shows that 1 is not the full reward, and says nothing of what is.
        return reaches(last, 1) or (last > 0 and abs(total - 1) <= _ROUNDING)


def stated_success(info: Mapping[str, Any]) -> bool | None:
    """Stable-Baselines3 and robotics envs say `is_success`."""
    stated = info.get("success", info.get("is_success"))
    return None if stated is None else bool(stated)


def _with_credit(step: Step, credit: PredictionCredit, row: int) -> Step:
    def stored(scores: Floats) -> tuple[float | None, ...]:
        return tuple(None if math.isnan(score) else score for score in scores[row].tolist())

    if step.edited:
        return step
    return dataclasses.replace(
        step,
        response=dataclasses.replace(step.response, predictions=credit.predictions[row]),
        prediction_scores=stored(credit.scores),
        copy_scores=stored(credit.copy_scores),
        prediction_return=float(credit.prediction_returns[row]),
    )
