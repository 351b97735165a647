"""The part that `WorldInAgent` and `PredictionBonus` have in common."""

import dataclasses
from typing import Any

from agentgym_roleagent._support import check_choice
from agentgym_roleagent.credit.returns import check_gamma
from agentgym_roleagent.credit.similarity import METHODS, lms
from agentgym_roleagent.response import split_predictions
from agentgym_roleagent.response.reply import Reply
from agentgym_roleagent.spaces import TextSpace
from agentgym_roleagent.types import ResetResult, Response, StepResult, TextEnv
from agentgym_roleagent.wrappers.base import (
    TextWrapper,
    executed,
    inner_step_limit,
    layers,
    outer_step_limit,
    refuse_outside_edits,
    refuse_to_hide_predictions,
)
from agentgym_roleagent.wrappers.prompt import Prompt


def default_horizon(step_limit: int | None) -> int:
    """5% of the step limit, rounded half up, and at least 1."""
    return max(((step_limit or 0) + 10) // 20, 1)


class PredictingWrapper(TextWrapper):
    reads_predictions = True

    def __init__(
        self, env: TextEnv, horizon: int | None, gamma: float, similarity: str, **arguments: Any
    ) -> None:
        name = type(self).__name__
        refuse_to_hide_predictions(name, env)
        refuse_outside_edits(name, env)
        if self.reads_predictions and any(isinstance(each, Prompt) for each in layers(env)):
            raise ValueError(f"Put Prompt outside {name}, or it would never ask for predictions.")
        check_gamma(gamma)
        check_choice("similarity", similarity, METHODS)
        if horizon is not None and (horizon < 1 or horizon != int(horizon)):
            raise ValueError(f"horizon must be a whole number of at least 1; got {horizon!r}.")
        super().__init__(env, horizon=horizon, gamma=gamma, similarity=similarity, **arguments)
        self.action_space = TextSpace()
        self._chosen_horizon = None if horizon is None else int(horizon)
        self._gamma = gamma
        self._similarity = similarity
        self._find_step_limit()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        self._find_step_limit()
        return self.env.reset(seed=seed, options=options)

    def _find_step_limit(self) -> None:
        limits = filter(None, (inner_step_limit(self.env), outer_step_limit(self)))
        self._step_limit = min(limits, default=None)
        self.horizon = self._chosen_horizon or default_horizon(self._step_limit)

    def _step_inward(self, action: str) -> tuple[StepResult, Response]:
        """Step without the `<predict>` tags. The response holds their contents."""
        rest, predictions = (
            action.without_predictions() if isinstance(action, Reply) else split_predictions(action)
        )
        observation, reward, terminated, truncated, info = self._step_env(rest)
        response = dataclasses.replace(executed(rest, info), predictions=predictions)
        info = {**info, "response": response}
        return (observation, float(reward), terminated, truncated, info), response

    def _score(self, predictions: tuple[str, ...], ahead: int, state: str) -> float:
        """Score `predictions[ahead]`; one that was never made scores 0."""
        prediction = predictions[ahead] if ahead < len(predictions) else None
        return lms(prediction, state, method=self._similarity)
