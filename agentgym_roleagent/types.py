"""The records that pass between layers."""

import dataclasses
import itertools
import json
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

import gymnasium
import numpy as np
from numpy.typing import NDArray

from agentgym_roleagent.conversation import Conversation, Message, ToolCall

__all__ = [
    "Conversation",
    "Episode",
    "FailureMode",
    "Info",
    "Intervention",
    "Message",
    "PredictionCredit",
    "Response",
    "Step",
    "Target",
    "Task",
    "ToolCall",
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


def with_task(text: str, old: Task, new: Task) -> str:
    """The text as it would be for another task."""
    return text.replace(old.description, new.description) if old.description else text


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
    """What a player was sent at one step, as a change to what it was sent at the step before.

    Any tools are a first message with the role `tools`, whose content is their definitions.
    """

    kept: int
    """How many of those messages it begins with. The others were dropped."""
    roles: tuple[str, ...]
    contents: tuple[tuple[str | int, ...], ...]
    """For each further message, its parts: text, or a start and an end in the dropped contents."""
    whole_reply: str | None = None
    """In version 1: all that the player wrote, if the step's action is less."""
    cut_off: bool = False
    details: tuple[dict[str, object], ...] = ()
    """For each further message, any `reasoning`, `calls` and `call_id`. Empty if none has any."""

    def after(self, before: Sequence[Message]) -> list[Message]:
        messages = list(before[: self.kept])
        dropped = "".join(each.content for each in before[self.kept :])
        details: Any = self.details or [{}] * len(self.roles)
        for role, content, more in zip(self.roles, self.contents, details, strict=True):
            parts = iter(content)
            texts = [
                part if isinstance(part, str) else dropped[part : int(next(parts))]
                for part in parts
            ]
            calls = tuple(ToolCall(**call) for call in more.get("calls", ()))
            messages.append(Message(role, "".join(texts), **more | {"calls": calls}))
        return messages


@dataclass(frozen=True, slots=True)
class Relabelling:
    """Another task that a lost episode did complete, with its first so many `steps`."""

    task: Task
    steps: int
    exchanges: tuple[Exchange, ...] = ()
    """The prompts that this task would have had."""
    first_step: int = 0
    """Those before it had no part in this task."""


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
        exchanges: What `prompts` and `conversations` read. Training and evaluation record them;
            wrappers do not.
        name: What the proxy's client called it, if anything.
        errors: The requests that the proxy's upstream failed, each in a sentence.
        hindsight: What `relabelled` reads; from `wrappers.Hindsight`.
        imitation_weights: From that wrapper too: how much each step is worth imitating.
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
    hindsight: tuple[Relabelling, ...] = ()
    imitation_weights: tuple[float, ...] = ()

    def relabelled(self) -> list["Episode"]:
        """Its start, as a win of each other task that it completed. Such a win pays 1."""
        return [self._as_a_win_of(each) for each in self.hindsight]

    def prompts(self) -> list[list[dict[str, str]]]:
        """What the agent was sent at each step, as roles and texts; empty if not recorded."""
        return [
            [{"role": each.role, "content": each.text} for each in sent] for sent in self._sent()
        ]

    def conversations(self) -> list[Conversation]:
        """The same with their structure: the tools, the reasoning, and each result's call."""
        conversations: list[Conversation] = []
        for sent in self._sent():
            has_tools = bool(sent) and sent[0].role == "tools"
            tools = json.loads(sent[0].content) if has_tools else ()
            conversations.append(Conversation(sent[has_tools:], tools))
        return conversations

    def _as_a_win_of(self, other: Relabelling) -> "Episode":
        seen = [*(step.observation for step in self.steps), self.final_observation]
        *seen, last = (with_task(text, self.task, other.task) for text in seen[: other.steps + 1])
        steps = [
            Step(text, step.action, step.response, float(number == other.steps), step.valid)
            for number, (text, step) in enumerate(zip(seen, self.steps, strict=False), start=1)
        ]
        # The step that completes the task counts, even if it showed nothing new.
        *on_the_way, final = self.imitation_weights[other.first_step : other.steps]
        return Episode(
            other.task,
            self.task_set,
            tuple(steps),
            last,
            True,
            1.0,
            False,
            exchanges=other.exchanges,
            imitation_weights=(
                *[0.0] * other.first_step,
                *on_the_way,
                final or float(steps[-1].valid),
            ),
        )

    def _sent(self) -> Iterator[list[Message]]:
        messages: list[Message] = []
        for exchange in self.exchanges:
            yield (messages := exchange.after(messages))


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
    continued_at: int = 0
    """If not 0, the next step's prompt goes on from this reply, and begins with this many tokens
    of `prompt_ids`. Those are then left out, so that a long episode does not repeat them."""


def with_whole_prompts(completions: Sequence[Completion]) -> Iterator[Completion]:
    """An episode's completions, each with its `prompt_ids`."""
    continued: list[Completion] = []
    for last in completions:
        continued.append(last)
        if not last.continued_at:
            for each in continued[:-1]:
                prompt_ids = last.prompt_ids[: each.continued_at]
                yield dataclasses.replace(each, prompt_ids=prompt_ids, continued_at=0)
            yield last
            continued = []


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


class SideQuestion(AtAStep):
    """Its prompt is a question that follows them."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Turns(SideQuestion):
    """It is answered by the policy's turns at `steps`, with `between` in place of their results."""

    steps: tuple[int, ...]
    between: str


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
    objective: str = "imitation"
    """The term of the loss that a cross-entropy row is part of."""

    @property
    def term(self) -> str:
        return "policy" if self.loss == "pg" else self.objective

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
        conversation: The messages and tools of the prompt; from `Prompt` or `AgentEnv`.
        tool_results: The result of each call, after a turn with several.
        intervention: What `EditAct` made of the last action.
        recorded_episode: The whole episode; from `RecordEpisodes`, at the last step.
        hindsight: A lost episode as wins of other tasks; from `Hindsight`, at the last step.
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
    conversation: NotRequired[Conversation]
    tool_results: NotRequired[tuple[str, ...]]
    intervention: NotRequired[Intervention]
    recorded_episode: NotRequired[Episode]
    hindsight: NotRequired[tuple[Episode, ...]]


ResetResult: TypeAlias = tuple[str, dict[str, Any]]
StepResult: TypeAlias = tuple[str, float, bool, bool, dict[str, Any]]
