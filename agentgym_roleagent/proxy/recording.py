"""One conversation, as it becomes an episode."""

import dataclasses
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field

from agentgym_roleagent._keys import hide
from agentgym_roleagent._support import digest, reaches
from agentgym_roleagent.chat.messages import read_message
from agentgym_roleagent.conversation import Conversation, Message, Messages, ToolCall
from agentgym_roleagent.editing import turns
from agentgym_roleagent.exchanges import exchange_of
from agentgym_roleagent.response.parsing import read_verbatim
from agentgym_roleagent.response.tool_schemas import Tools
from agentgym_roleagent.types import (
    UNSCORED,
    Episode,
    Exchange,
    Intervention,
    Response,
    Step,
    Task,
)


class Ending(BaseModel):
    """What only the agent's side knows of an episode."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    task_id: str | None = None
    task: str | None = None
    task_set: str = "proxy"
    kind: str = ""
    success: bool | None = None
    reward: float | None = None
    score: Annotated[float, Field(ge=0, le=1 + 1e-6)] | None = None
    truncated: bool = False
    final_observation: str = ""


@dataclass(frozen=True, slots=True)
class Round:
    """A request, and the turn that its client was given."""

    messages: Messages
    tools: Tools
    reply: Mapping[str, Any]
    cut_off: bool
    intervention: Intervention | None
    secrets: list[str]


class Recording:
    """`file` is where its journal is. Each method that adds to it returns what to write there."""

    def __init__(self, name: str, file: Path) -> None:
        self.file, self.ending = file, Ending()
        self.steps: list[Step] = []
        self.seen_at = time.monotonic()
        self._name = name
        self._exchanges: list[Exchange] = []
        self._errors: list[str] = []
        self._sent: Messages = []
        self._prompt = Conversation()
        self._task: Task | None = None

    @classmethod
    def resumed(cls, episode: Episode, file: Path) -> Self:
        recording = cls(episode.name, file)
        recording.steps, recording._exchanges = [*episode.steps], [*episode.exchanges]
        recording._errors, recording._task = [*episode.errors], episode.task
        if episode.exchanges:
            recording._prompt = episode.conversations()[-1]
        return recording

    def add(self, latest: Round) -> Episode:
        """If `latest` cannot be read, this raises and changes nothing."""
        messages, secrets = latest.messages, latest.secrets
        # Only what is new is read, so that a long conversation costs no more than a short one.
        pairs = enumerate(zip(self._sent, messages, strict=False))
        kept = next(
            (at for at, (old, new) in pairs if old != new), min(len(self._sent), len(messages))
        )
        offered = [{"type": "function", "function": each} for each in latest.tools.values()]
        prompt = Conversation(
            [*self._prompt][:kept] + _as_recorded(messages[kept:], secrets), offered
        )
        response = _response(latest)
        step = Step(
            # In a request that is sent again, the last message is what is new.
            Conversation(prompt.since(min(kept, len(prompt) - 1))).news,
            hide(read_message(latest.reply).text, secrets),
            response,
            reward=0.0,
            valid=response.format_ok,
            intervention=_intervention(latest),
        )
        exchange = exchange_of(self._prompt, prompt, cut_off=latest.cut_off)
        self._task = self._task or _task_in([*prompt])
        self._exchanges.append(exchange)
        self.steps.append(step)
        self._sent, self._prompt, self.seen_at = messages, prompt, time.monotonic()
        return self._unscored([step], [exchange], [])

    def add_error(self, messages: Messages, error: str, secrets: list[str]) -> Episode:
        self._task = self._task or _task_in(_as_recorded(messages, secrets))
        self._errors.append(f"At step {len(self.steps) + 1}, {hide(error, secrets)}")
        self.seen_at = time.monotonic()
        return self._unscored([], [], self._errors[-1:])

    def episode(self) -> Episode:
        ending, whole = self.ending, self._unscored(self.steps, self._exchanges, self._errors)
        scored = (ending.success, ending.reward, ending.score) != (None, None, None)
        success = ending.success
        if success is None:
            success = reaches((ending.reward if ending.score is None else ending.score) or 0, 1)
        reward = float(success) if ending.reward is None else ending.reward
        paid = [dataclasses.replace(step, reward=reward) for step in self.steps[-1:]]
        return dataclasses.replace(
            whole,
            task=Task(
                ending.task_id or whole.task.id,
                ending.task or whole.task.description,
                ending.kind if scored else UNSCORED,
            ),
            task_set=ending.task_set,
            steps=(*self.steps[:-1], *paid),
            final_observation=ending.final_observation,
            success=success,
            score=float(success) if ending.score is None else min(ending.score, 1.0),
            truncated=ending.truncated,
        )

    def _unscored(self, steps: list[Step], exchanges: list[Exchange], errors: list[str]) -> Episode:
        assert self._task is not None
        return Episode(
            self._task,
            Ending().task_set,
            tuple(steps),
            final_observation="",
            success=False,
            score=0.0,
            truncated=False,
            exchanges=tuple(exchanges),
            name=self._name,
            errors=tuple(errors),
        )


def _as_recorded(messages: Messages, secrets: list[str]) -> list[Message]:
    def without_secrets(call: ToolCall) -> ToolCall:
        arguments = json.loads(hide(json.dumps(call.arguments), secrets))
        return dataclasses.replace(call, arguments=arguments)

    return [
        dataclasses.replace(
            each,
            content=hide(each.content, secrets),
            reasoning=hide(each.reasoning, secrets),
            calls=tuple(map(without_secrets, each.calls)),
        )
        for each in map(read_message, messages)
    ]


def _task_in(messages: Sequence[Message]) -> Task:
    asked = next((each.content for each in messages if each.role == "user"), "")
    texts = [{"role": each.role, "content": each.text} for each in messages]
    return Task(digest(texts), asked, UNSCORED)


def _response(latest: Round) -> Response:
    turn = turns.read_turn(latest.reply, latest.tools)
    reasoning, command = turn.reasoning, "\n".join(turn.commands)
    if turn.form == "answer":
        answer = read_verbatim(read_message(latest.reply).text)
        # An answer that was cut off is not all that the agent meant.
        reasoning, command = answer.reasoning, "" if latest.cut_off else answer.command
    secrets = latest.secrets
    return Response(hide(reasoning, secrets), hide(command, secrets), format_ok=bool(command))


def _intervention(latest: Round) -> Intervention | None:
    if latest.intervention is None:
        return None
    return dataclasses.replace(
        latest.intervention,
        proposed=hide(latest.intervention.proposed, latest.secrets),
        executed=hide(latest.intervention.executed, latest.secrets),
    )
