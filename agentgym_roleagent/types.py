"""The records that pass between layers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

import gymnasium
import numpy as np
from numpy.typing import NDArray

__all__ = [
    "Episode",
    "FailureMode",
    "Info",
    "Intervention",
    "PredictionCredit",
    "Response",
    "Step",
    "Target",
    "Task",
]

Floats: TypeAlias = NDArray[np.float64]
Tokens: TypeAlias = tuple[int, ...]
TextEnv: TypeAlias = gymnasium.Env[str, str]

VERDICTS = ("critical", "exploratory", "noisy")


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    description: str
    kind: str


@dataclass(frozen=True, slots=True)
class Response:
    """An agent's reply, taken apart. With no action in it, `format_ok` is false."""

    reasoning: str = ""
    command: str = ""
    predictions: tuple[str, ...] = ()
    format_ok: bool = True


@dataclass(frozen=True, eq=False)
class PredictionCredit:
    """World-In-Agent's account of an episode of T steps, with horizon H."""

    scores: Floats
    """(T, H) similarity of each prediction to what happened; NaN past the end or if not asked."""
    copy_scores: Floats
    """(T, H) what repeating the current observation would have scored, with the same NaNs."""
    prediction_returns: Floats
    """(T,) R_pre; 0 where no prediction was asked for."""
    returns: Floats
    """(T,) R_t = G_t * (1 + R_pre)."""
    predictions: tuple[tuple[str, ...], ...]

    def __eq__(self, other: object) -> bool:
        # Gymnasium's checker compares infos with ==.
        return (
            isinstance(other, PredictionCredit)
            and self.predictions == other.predictions
            and np.array_equal(self.scores, other.scores, equal_nan=True)
            and np.array_equal(self.returns, other.returns)
        )


@dataclass(frozen=True, slots=True)
class Intervention:
    """What EditAct made of a proposed turn."""

    verdict: str | None
    """`critical`, `exploratory` or `noisy`; None if the judge failed or was not asked."""
    proposed: str
    executed: str
    outcome: str
    """`edited`, or why the proposal stood: `kept`, `not_judged`, `judge_failed`,
    `revision_failed` or `revision_repeated`."""
    tokens: int = 0
    """What the judge, the reviser and any further proposals cost, where their model says."""


@dataclass(frozen=True, slots=True)
class Step:
    """One executed turn. `observation` and `state_hash` describe the state before it."""

    observation: str
    action: str
    response: Response
    reward: float
    valid: bool
    state_hash: str | None = None
    prediction_scores: tuple[float | None, ...] = ()
    copy_scores: tuple[float | None, ...] = ()
    prediction_return: float = 0.0
    advantage: float | None = None
    intervention: Intervention | None = None

    @property
    def edited(self) -> bool:
        return self.intervention is not None and self.intervention.outcome == "edited"


@dataclass(frozen=True, slots=True)
class Episode:
    task: Task
    task_set: str
    steps: tuple[Step, ...]
    final_observation: str
    success: bool
    score: float
    truncated: bool


@dataclass(frozen=True, slots=True)
class FailureMode:
    """Why an episode failed."""

    task_id: str
    type: str
    detail: str
    step: int | None
    """The index of the step at which the episode was lost, if the analyst named one."""
    lesson: str
    query: str
    """Text to search with, for tasks that need the same skill."""
    analyst: str
    """`model` or `rules`."""


@dataclass(frozen=True, slots=True)
class Completion:
    """Tokens sampled for a prompt. `allowed[i]` is what token i was drawn from, if restricted."""

    prompt_ids: Tokens
    token_ids: Tokens
    logprobs: tuple[float, ...]
    text: str
    finish_reason: Literal["stop", "length"]
    allowed: tuple[Tokens, ...] = ()


@dataclass(frozen=True, slots=True)
class Group:
    """Episodes of one task. `completions[i][t]` produced `episodes[i].steps[t]`."""

    task: Task
    episodes: tuple[Episode, ...]
    completions: tuple[tuple[Completion, ...], ...]
    numbers: tuple[dict[str, float], ...] = ()
    """For each episode, the env's own numbers from `info`."""
    outgrown: int = 0
    """How many of the episodes ended because their prompt no longer fitted the model."""


@dataclass(frozen=True, slots=True)
class Target:
    """A reply to teach by cross-entropy, as an objective returns it.

    Attributes:
        prompt: Text, or a list of `{"role": ..., "content": ...}`.
        reply: What the model should answer.
        weight: Its share of the objective's loss, relative to the other targets.
    """

    prompt: str | Sequence[Mapping[str, str]]
    reply: str
    weight: float = 1.0


@dataclass(frozen=True, slots=True)
class TrainingSample:
    """A row for the learner: policy gradient ("pg") or cross-entropy ("ce") on `token_ids`."""

    prompt_ids: Tokens
    token_ids: Tokens
    loss: Literal["pg", "ce"]
    weight: float = 1.0
    """The weight of each of its tokens in the mini-batch's mean."""
    advantage: float = 0.0
    sampler_logprobs: tuple[float, ...] = ()
    allowed: tuple[Tokens, ...] = ()


class Info(TypedDict):
    """The keys of `info`. Environments give the required ones, and wrappers add the others."""

    task_id: str
    task: str
    admissible_actions: tuple[str, ...]
    valid: bool
    success: bool
    score: float
    response: NotRequired[Response]
    state_hash: NotRequired[str]
    wia: NotRequired[PredictionCredit]
    prediction_bonus: NotRequired[float]
    raw_observation: NotRequired[str]
    intervention: NotRequired[Intervention]
    recorded_episode: NotRequired[Episode]


ResetResult: TypeAlias = tuple[str, dict[str, Any]]
StepResult: TypeAlias = tuple[str, float, bool, bool, dict[str, Any]]
