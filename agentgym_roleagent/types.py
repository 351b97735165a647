"""The records that pass between layers."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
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
UNSCORED = "unscored"
"""The kind of a task in an episode of the proxy's whose outcome nobody reported."""


@dataclass(frozen=True, slots=True)
class Task:
    """One problem that an env can pose.

    Attributes:
        id: Names it within its task set, as `reset(options={"task_id": ...})` takes it.
        description: What the agent is asked to do.
        kind: Its type within the task set, by which results are broken down; "" if it has none.
    """

    id: str
    description: str
    kind: str


@dataclass(frozen=True, slots=True)
class Response:
    """An agent's reply, taken apart.

    Attributes:
        reasoning: What the agent thought before it acted.
        command: The action for the env, or "" if the reply holds none.
        predictions: The observations that it expects, the nearest first.
        format_ok: Whether an action could be read from the reply.
    """

    reasoning: str = ""
    command: str = ""
    predictions: tuple[str, ...] = ()
    format_ok: bool = True


@dataclass(frozen=True, eq=False)
class PredictionCredit:
    """World-In-Agent's account of an episode of T steps, with horizon H.

    Attributes:
        scores: (T, H) similarity of each prediction to what happened; NaN past the end, or if
            none was asked for.
        copy_scores: (T, H) what repeating the current observation would have scored, with the same
            NaNs.
        prediction_returns: (T,) R_pre; 0 where no prediction was asked for.
        returns: (T,) R_t = G_t * (1 + R_pre), where G_t is positive; elsewhere G_t.
        predictions: For each step, the texts that were predicted.
    """

    scores: Floats
    copy_scores: Floats
    prediction_returns: Floats
    returns: Floats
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
    """What EditAct made of a proposed turn.

    Attributes:
        verdict: `critical`, `exploratory` or `noisy`; None if the judge failed or was not asked.
        proposed: The agent's turn, as text.
        executed: The turn that was executed, as text.
        outcome: `edited`, or why the proposal stood: `kept`, `not_judged`, `judge_failed`,
            `revision_failed` or `revision_repeated`.
        tokens: What the judge, the reviser and any further proposals cost, where their model says.
    """

    verdict: str | None
    proposed: str
    executed: str
    outcome: str
    tokens: int = 0


@dataclass(frozen=True, slots=True)
class Step:
    """One executed turn of an episode.

    Attributes:
        observation: The env's own text before the turn.
        action: The whole reply that was executed.
        response: That reply, taken apart.
        reward: The reward for the turn.
        valid: Whether the reply held an action that the env accepted.
        state_hash: `StateHash`'s name for the state before the turn; None without that wrapper.
        prediction_scores: The step's row of `PredictionCredit.scores`, with None for NaN.
        copy_scores: Its row of `PredictionCredit.copy_scores`, likewise.
        prediction_return: World-In-Agent's R_pre for the step.
        advantage: The advantage that the trainer gave the agent's reply, which in an edited step is
            the proposal. None outside training.
        intervention: What `EditAct` made of the proposal; None without that wrapper.
    """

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
        """Whether EditAct executed another turn in place of the agent's proposal."""
        return self.intervention is not None and self.intervention.outcome == "edited"


@dataclass(frozen=True, slots=True)
class Exchange:
    """What a player was sent at one step, as a change to what it was sent at the step before."""

    kept: int
    """How many of those messages it begins with. The others were dropped."""
    roles: tuple[str, ...]
    contents: tuple[tuple[str | int, ...], ...]
    """For each further message, its parts: text, or a start and an end in the dropped contents."""
    whole_reply: str | None = None
    """All that the player wrote, if the env was given less."""
    cut_off: bool = False

    def after(self, before: Sequence[dict[str, str]]) -> list[dict[str, str]]:
        messages = list(before[: self.kept])
        dropped = "".join(each["content"] for each in before[self.kept :])
        for role, content in zip(self.roles, self.contents, strict=True):
            parts = iter(content)
            texts = [
                part if isinstance(part, str) else dropped[part : int(next(parts))]
                for part in parts
            ]
            messages.append({"role": role, "content": "".join(texts)})
        return messages


@dataclass(frozen=True, slots=True)
class Episode:
    """The record of one attempt at a task, from its reset to its end.

    Attributes:
        task: The task that was played.
        task_set: The name of the set that the task is from.
        steps: The turns, in order.
        final_observation: The env's own text after the last step.
        success: Whether the task was won.
        score: How well it was done, from 0 to 1.
        truncated: Whether it was cut short, as by the step limit, before the env ended it.
        final_state_hash: `StateHash`'s name for the state after the last step, if there is one.
        outgrown: Whether it was cut short because its next prompt did not fit the model.
        exchanges: What `prompts` reads. Training and evaluation record them; wrappers do not.
        name: What the proxy's client called it, if anything.
        errors: The requests that the proxy's upstream failed, each in a sentence.
    """

    task: Task
    task_set: str
    steps: tuple[Step, ...]
    final_observation: str
    success: bool
    score: float
    truncated: bool
    final_state_hash: str | None = None
    outgrown: bool = False
    exchanges: tuple[Exchange, ...] = ()
    name: str = ""
    errors: tuple[str, ...] = ()

    def prompts(self) -> list[list[dict[str, str]]]:
        """The messages that the agent was sent at each step; empty if they were not recorded."""
        prompts: list[list[dict[str, str]]] = []
        for exchange in self.exchanges:
            prompts.append(exchange.after(prompts[-1] if prompts else []))
        return prompts


@dataclass(frozen=True, slots=True)
class FailureMode:
    """Why an episode failed.

    Attributes:
        task_id: The id of the task that was failed.
        type: The cause, as a name from the curriculum's taxonomy. Where that has none for what the
            rules found, they use the general taxonomy's.
        detail: What went wrong, in a sentence.
        step: The index of the step at which the episode was lost, if the analyst named one.
        lesson: A short rule that would help in other tasks too.
        query: Text to search with, for tasks that need the same skill.
        analyst: Who found the cause: `model` or `rules`.
    """

    task_id: str
    type: str
    detail: str
    step: int | None
    lesson: str
    query: str
    analyst: str


@dataclass(frozen=True, slots=True)
class Completion:
    """Tokens sampled for a prompt. `allowed[i]` is what token i was drawn from, if restricted."""

    prompt_ids: Tokens
    token_ids: Tokens
    logprobs: tuple[float, ...]
    text: str
    finish_reason: Literal["stop", "length"]
    allowed: tuple[Tokens, ...] = ()
    choices: tuple[Tokens, ...] = ()
    """The replies that were on offer, if restricted."""


@dataclass(frozen=True, slots=True)
class Group:
    """Episodes of one task. `completions[i][t]` produced `episodes[i].steps[t]`."""

    task: Task
    episodes: tuple[Episode, ...]
    completions: tuple[tuple[Completion, ...], ...]
    numbers: tuple[dict[str, float], ...] = ()
    """For each episode, the env's own numbers from `info`."""
    analyses: tuple[str | None, ...] = ()
    """For each episode, the policy's account of why it lost, if it was asked then."""

    @property
    def outgrown(self) -> int:
        """How many of the episodes ended because their prompt no longer fitted the model."""
        return sum(episode.outgrown for episode in self.episodes)

    def with_episodes(self, episodes: Sequence[Episode | None]) -> "Group":
        """These take the places of its own, and None takes one out."""
        return Group(
            self.task,
            tuple(filter(None, episodes)),
            tuple(itertools.compress(self.completions, episodes)),
            tuple(itertools.compress(self.numbers, episodes)),
            tuple(itertools.compress(self.analyses, episodes)),
        )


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


@dataclass(frozen=True, slots=True, kw_only=True)
class AtAStep(Target):
    """It is taught after the very tokens that the policy had seen before a step."""

    group: int
    episode: int
    step: int


class Aside(AtAStep):
    """Its prompt is a question that follows them."""


class Revision(AtAStep):
    """Its reply is the turn that a judge executed in place of the policy's. It has no prompt."""


@dataclass(frozen=True, slots=True)
class TrainingSample:
    """A row for the learner: policy gradient ("pg") or cross-entropy ("ce") on `token_ids`."""

    prompt_ids: Tokens
    token_ids: Tokens
    loss: Literal["pg", "ce"]
    weight: float | tuple[float, ...] = 1.0
    """The weight of each of its tokens in the mini-batch's mean."""
    advantage: float | tuple[float, ...] = 0.0
    sampler_logprobs: tuple[float, ...] = ()
    allowed: tuple[Tokens, ...] = ()
    mask: tuple[bool, ...] = ()
    """For several turns: which of `token_ids` are scored. The tuples above have only those."""
    turns: int = 1
    episode: Hashable = None
    """Rows that name the same one share their tokens, and so go through the model together."""

    @property
    def scored(self) -> Tokens:
        return (*itertools.compress(self.token_ids, self.mask),) if self.mask else self.token_ids

    @property
    def advantages(self) -> tuple[float, ...]:
        own = self.advantage
        return own if isinstance(own, tuple) else (own,) * len(self.scored)

    @property
    def weights(self) -> tuple[float, ...]:
        own = self.weight
        return own if isinstance(own, tuple) else (own,) * len(self.scored)

    @property
    def reply_lengths(self) -> list[int]:
        runs = [len([*run]) for scored, run in itertools.groupby(self.mask) if scored]
        return runs or [len(self.token_ids)]

    @property
    def options(self) -> tuple[Tokens, ...]:
        """`allowed`, with () for each token that was free."""
        return self.allowed + ((),) * (len(self.scored) - len(self.allowed))


class Info(TypedDict):
    """The keys of `info`. Environments give the first six, and wrappers add the others.

    Attributes:
        task_id: The task's id.
        task: The task's description.
        admissible_actions: The commands on offer; empty where the action is free text.
        valid: Whether the env accepted the last action.
        success: Whether the task is won.
        score: How well it is done, from 0 to 1.
        response: The last action, taken apart; from `ParseReply` or a wrapper of predictions.
        state_hash: A name for the state just reached; from `StateHash`.
        wia: The episode's credit for predictions; from `WorldInAgent`, at the last step.
        prediction_bonus: The part of the reward that `PredictionBonus` added.
        raw_observation: The env's own text; from `Prompt` or `ActionSlots`, which replace it.
        intervention: What `EditAct` made of the last action.
        recorded_episode: The whole episode; from `RecordEpisodes`, at the last step.
    """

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
