"""`WorldInAgent`."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.credit.returns import (
    discounted_returns,
    modulated_returns,
    prediction_returns,
)
from agentgym_roleagent.roles.actor import Guide
from agentgym_roleagent.roles.predictor import PredictionRequest
from agentgym_roleagent.roles.situation import Situation, first_situation, next_situation
from agentgym_roleagent.types import (
    Floats,
    PredictionCredit,
    ResetResult,
    Response,
    StepResult,
    TextEnv,
)
from agentgym_roleagent.wrappers.base import Shared, raw_observation
from agentgym_roleagent.wrappers.predicting import PredictingWrapper

Predict: TypeAlias = Callable[[Sequence[PredictionRequest]], Sequence[Sequence[str]]]


class _SharedPredictor(Shared):
    def __init__(self, predict: Predict) -> None:
        if not callable(predict):
            raise TypeError(f"predictor must be callable; got {predict!r}. See roles.Predictor.")
        super().__init__(predict)

    def __call__(self, *arguments: Any) -> list[tuple[str, ...]]:
        [requests] = arguments
        answers = self._function(requests)
        if len(answers) != len(requests) or any(isinstance(each, str) for each in answers):
            raise ValueError(
                f"The predictor must return a list of predictions for each of its {len(requests)} "
                f"requests; got {answers!r:.200}."
            )
        return [tuple(answer) for answer in answers]


class WorldInAgent(PredictingWrapper):
    """Scores predictions of future observations (World-In-Agent, arXiv 2606.10917).

    The credit is known only at the episode's end, so `reward` is left alone and the last step's
    `info["wia"]` holds a `PredictionCredit`.

    Args:
        horizon: How many steps ahead to predict. The default is 5% of the step limit.
        gamma: The discount, both of rewards and of predictions further ahead.
        predictor: Maps `PredictionRequest`s to lists of predictions. It is called once, after the
            episode, about the steps whose return it can change. Without one, the h-th `<predict>`
            tag of an action predicts h steps ahead.
        similarity: The `method` of `credit.lms`.
        rescale: See `credit.prediction_returns`.
        audit_rate: The share of episodes that a predictor is asked about in full, so that its
            measured accuracy is not that of successes only.
        brief: Compare with observations as the `brief` prompt style shows them.

    >>> import gymnasium
    >>> env = gymnasium.make("RoleAgent-ALFWorld-v0", split="generated/test", max_episode_steps=1)
    >>> env = WorldInAgent(env, horizon=2)
    >>> _ = env.reset(seed=0)
    >>> env.step("inventory<predict>You are not carrying anything.</predict>")[4]["wia"].scores
    array([[ 1., nan]])
    """

    def __init__(
        self,
        env: TextEnv,
        horizon: int | None = None,
        gamma: float = 0.95,
        predictor: Predict | None = None,
        *,
        similarity: str = "characters",
        rescale: bool = True,
        audit_rate: float = 0.05,
        brief: bool = False,
    ) -> None:
        if not 0 <= audit_rate <= 1:
            raise ValueError(f"audit_rate must be in [0, 1]; got {audit_rate!r}.")
        self._predictor = None if predictor is None else _SharedPredictor(predictor)
        self.reads_predictions = predictor is None
        super().__init__(
            env,
            horizon,
            gamma,
            similarity,
            predictor=self._predictor,
            rescale=rescale,
            audit_rate=audit_rate,
            brief=brief,
        )
        self._rescale = rescale
        self._audit_rate = audit_rate
        self._as_shown = Guide.of(env).shorten if brief else str

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        observation, info = super().reset(seed=seed, options=options)
        self._situations: list[Situation] = [
            first_situation(raw_observation(observation, info), info)
        ]
        self._responses: list[Response] = []
        self._rewards: list[float] = []
        return observation, info

    def step(self, action: str) -> StepResult:
        result, response = self._step_inward(action)
        observation, reward, terminated, truncated, info = result
        state = raw_observation(observation, info)
        self._situations.append(next_situation(self._situations[-1], response.command, state, info))
        self._responses.append(response)
        self._rewards.append(reward)
        if terminated or truncated or len(self._rewards) == self._step_limit:
            info["wia"] = self._credit()
        return result

    def _credit(self) -> PredictionCredit:
        returns = discounted_returns(self._rewards, gamma=self._gamma)
        predictions = self._predictions(returns)
        states = [self._as_shown(situation.observation) for situation in self._situations]
        scores, copy_scores = np.full((2, len(returns), self.horizon), np.nan)
        for step, predicted in predictions.items():
            for ahead, state in enumerate(states[step + 1 : step + 1 + self.horizon]):
                scores[step, ahead] = self._score(predicted, ahead, state)
                copy_scores[step, ahead] = self._score((states[step],), 0, state)
        earned = prediction_returns(scores, gamma=self._gamma, rescale=self._rescale)
        return PredictionCredit(
            scores=scores,
            copy_scores=copy_scores,
            prediction_returns=earned,
            returns=modulated_returns(returns, earned),
            predictions=tuple(predictions.get(step, ()) for step in range(len(returns))),
        )

    def _predictions(self, returns: Floats) -> dict[int, tuple[str, ...]]:
        if self._predictor is None:
            return {step: response.predictions for step, response in enumerate(self._responses)}
        # Drawn from the transcript, so that the env's own generator is left alone.
        draw = derive_seed(self._situations[-1].task, self._situations[-1].turns) / 2**63
        steps = np.flatnonzero((returns > 0) | (draw < self._audit_rate)).tolist()
        requests = [
            PredictionRequest(self._situations[step], self._responses[step].command, self.horizon)
            for step in steps
        ]
        return dict(zip(steps, self._predictor(requests), strict=True)) if steps else {}
