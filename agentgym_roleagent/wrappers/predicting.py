"""The part that `WorldInAgent` and `PredictionBonus` have in common."""

import dataclasses
from typing import Any

from agentgym_roleagent._support import check_choice
from agentgym_roleagent.credit.returns import check_gamma
from agentgym_roleagent.credit.similarity import METHODS, lms
from agentgym_roleagent.response import split_predictions
from agentgym_roleagent.spaces import TextSpace
from agentgym_roleagent.types import Response, StepResult, TextEnv
from agentgym_roleagent.wrappers.base import (
    TextWrapper,
    executed,
    inner_step_limit,
    refuse_to_hide_predictions,
)


def default_horizon(env: TextEnv) -> int:
    """5% of the step limit, rounded half up, and at least 1."""
    return max(((inner_step_limit(env) or 0) + 10) // 20, 1)


class PredictingWrapper(TextWrapper):
    def __init__(
        self, env: TextEnv, horizon: int | None, gamma: float, similarity: str, **arguments: Any
    ) -> None:
        refuse_to_hide_predictions(type(self).__name__, env)
        check_gamma(gamma)
        check_choice("similarity", similarity, METHODS)
        horizon = default_horizon(env) if horizon is None else horizon
        if horizon < 1 or horizon != int(horizon):
            raise ValueError(f"horizon must be a whole number of at least 1; got {horizon!r}.")
        super().__init__(env, horizon=horizon, gamma=gamma, similarity=similarity, **arguments)
        self.action_space = TextSpace()
        self.horizon = self.inline_horizon = int(horizon)
        self._gamma = gamma
        self._similarity = similarity

    def _step_inward(self, action: str) -> tuple[StepResult, Response]:
        """Step without the `<predict>` tags. The response holds their contents."""
        rest, predictions = split_predictions(action)
        observation, reward, terminated, truncated, info = self.env.step(rest)
        response = dataclasses.replace(executed(rest, info), predictions=predictions)
        info = {**info, "response": response}
        return (observation, float(reward), terminated, truncated, info), response

    def _score(self, predictions: tuple[str, ...], ahead: int, state: str) -> float:
        """Score `predictions[ahead]`; one that was never made scores 0."""
        prediction = predictions[ahead] if ahead < len(predictions) else None
        return lms(prediction, state, method=self._similarity)
