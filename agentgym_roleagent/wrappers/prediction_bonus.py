"""`PredictionBonus`."""

import collections
from typing import Any

from agentgym_roleagent.types import ResetResult, StepResult, TextEnv
from agentgym_roleagent.wrappers.base import raw_observation
from agentgym_roleagent.wrappers.predicting import PredictingWrapper


class PredictionBonus(PredictingWrapper):
    """Adds a bonus for inline predictions to `reward`, for code that reads only rewards.

    When an observation arrives, the prediction made for it h steps before earns
    `weight`·gamma^(h-1)·LMS. The sum is also in `info["prediction_bonus"]`.

    This is not Role-Agent's objective, which `WorldInAgent` computes: an additive bonus pays in
    failed episodes too, so an agent can farm it by repeating a predictable action.

    Args:
        horizon: How many steps ahead to predict. The default is 5% of the step limit.
        gamma: The discount of predictions further ahead.
        weight: What a perfect prediction of the next observation earns.
        similarity: The `method` of `credit.lms`.

    >>> import gymnasium
    >>> env = gymnasium.make("RoleAgent-ALFWorld-v0", split="generated/test")
    >>> env = PredictionBonus(env, weight=0.1)
    >>> _ = env.reset(seed=0)
    >>> env.step("inventory<predict>You are not carrying anything.</predict>")[1]
    0.1
    """

    def __init__(
        self,
        env: TextEnv,
        horizon: int | None = None,
        gamma: float = 0.95,
        *,
        weight: float = 0.01,
        similarity: str = "characters",
    ) -> None:
        super().__init__(env, horizon, gamma, similarity, weight=weight)
        self._weight = weight

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        result = super().reset(seed=seed, options=options)
        self._newest_first = collections.deque[tuple[str, ...]](maxlen=self.horizon)
        return result

    def step(self, action: str) -> StepResult:
        (observation, reward, terminated, truncated, info), response = self._step_inward(action)
        self._newest_first.appendleft(response.predictions)
        state = raw_observation(observation, info)
        bonus = info["prediction_bonus"] = self._weight * sum(
            self._gamma**age * self._score(predictions, age, state)
            for age, predictions in enumerate(self._newest_first)
        )
        return observation, reward + bonus, terminated, truncated, info
