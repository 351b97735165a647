"""`EditActMiddleware`."""

import collections
import json
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, TypeAlias

from agentgym_roleagent._support import digest
from agentgym_roleagent.editing import replies, tool_calls
from agentgym_roleagent.editing.editor import (
    NEED_THE_AGENT,
    Editor,
    JudgeFunction,
    ReviseFunction,
)
from agentgym_roleagent.llm.messages import reasoning_of, text_of, tool_calls_of
from agentgym_roleagent.roles.situation import Situation
from agentgym_roleagent.types import Intervention, Response

Message: TypeAlias = Mapping[str, Any]
_REMEMBERED_REVISIONS = 10_000


class EditActMiddleware:
    """EditAct for an agent that owns its loop and tools. One serves many conversations.

    Its arguments are those of `wrappers.EditAct`, except that `agent` maps a list of messages to
    a turn.

    Attributes:
        report: An `EditReport` of every turn so far.
        last: The latest turn's `Intervention`.

    >>> call = {"id": "1", "type": "function", "function": {"name": "ls", "arguments": "{}"}}
    >>> turn = {"role": "assistant", "content": None, "tool_calls": [call]}
    >>> middleware = EditActMiddleware(domain="terminal")
    >>> middleware([{"role": "user", "content": "Tidy up."}], turn) is turn
    True
    >>> middleware.last.verdict
    'exploratory'
    """

    def __init__(
        self,
        judge: JudgeFunction | None = None,
        reviser: ReviseFunction | None = None,
        *,
        domain: str = "general",
        mode: str = "edit",
        rate: float | None = None,
        samples: int = 3,
        agent: Callable[[list[Any]], Any] | None = None,
    ) -> None:
        self._editor = Editor(judge, reviser, domain=domain, mode=mode, rate=rate, samples=samples)
        if mode in NEED_THE_AGENT and agent is None:
            raise ValueError(f"The {mode} mode asks the agent again; pass agent=.")
        self._agent = agent
        self._revisions = collections.OrderedDict[str, None]()
        self.report = self._editor.report
        self.last: Intervention | None = None

    def __call__(
        self, messages: Sequence[Any], turn: Any, tools: Sequence[Message] | None = None
    ) -> Any:
        """Return the assistant message to execute and to put in the history in place of `turn`.

        That is `turn` itself, unless it was edited. Messages are dicts, or have `model_dump()`.
        Without `tools`, a revision may call only tools that the conversation has called.
        """
        conversation = _Conversation(messages, turn, tools, self._agent, self._revisions)
        result = self._editor.review(conversation, turn, seed=0)
        if result.revision is not None:
            self._revisions[
                conversation.mark(len(conversation.situation.turns), result.revision)
            ] = None
            if len(self._revisions) > _REMEMBERED_REVISIONS:
                self._revisions.popitem(last=False)
        self.last = result.intervention
        return result.turn


class _Conversation:
    def __init__(
        self,
        messages: Sequence[Any],
        turn: Any,
        tools: Sequence[Message] | None,
        agent: Callable[[list[Any]], Any] | None,
        revisions: Container[str],
    ) -> None:
        self._messages, self._agent = list(messages), agent
        history = list(map(_as_dict, messages))
        called = [name for each in (*history, _as_dict(turn)) for name, _ in tool_calls_of(each)]
        self._tools = tool_calls.definitions(tools or [{"name": name} for name in called])
        self.tools = "\n".join(
            json.dumps(each, ensure_ascii=False) for each in self._tools.values()
        )
        self.situation = self._situation(history)
        revised = [
            command
            for step, (_, command) in enumerate(self.situation.turns)
            if self.mark(step, command) in revisions
        ]
        self.previous_revision = revised[-1] if revised else None

    def mark(self, step: int, command: str) -> str:
        """Recognises a revision when it comes back in a later turn's history."""
        return digest(self.situation.task, step, command)

    def read(self, turn: Any) -> list[Response]:
        message = _as_dict(turn)
        text, calls = text_of(message), tool_calls_of(message)
        if calls:
            reasoning = "\n".join(filter(None, (reasoning_of(message), text)))
            return [Response(reasoning, tool_calls.write_call(*call)) for call in calls]
        response = replies.read_reply(text)
        if self._tools or not (response.format_ok and replies.is_marked_up(text)):
            return []
        return [Response(reasoning_of(message) or response.reasoning, response.command)]

    def executable(self, command: str) -> str | None:
        if not self._tools:
            return command
        call = tool_calls.read_call(command)
        if call and call[0] in self._tools and tool_calls.fits(call[1], self._tools[call[0]]):
            return tool_calls.write_call(*call)
        return None

    def write(self, proposed: Any, reasoning: str, command: str | None) -> dict[str, Any]:
        """A new message, so that no field of the old one carries its reasoning along."""
        message = _as_dict(proposed)
        if not self._tools:
            command = command or self.read(proposed)[0].command
            content = replies.in_form_of(text_of(message), reasoning, command)
            return {"role": "assistant", "content": content}
        calls = message["tool_calls"]
        if call := tool_calls.read_call(command or ""):
            function = {"name": call[0], "arguments": json.dumps(call[1], ensure_ascii=False)}
            calls = [{"id": calls[0].get("id"), "type": "function", "function": function}]
        return {"role": "assistant", "content": reasoning, "tool_calls": calls}

    def ask_agent(self, hint: str) -> Any:
        assert self._agent is not None
        return self._agent(self._messages + ([{"role": "user", "content": hint}] if hint else []))

    def as_text(self, turn: Any) -> str:
        message = _as_dict(turn)
        calls = [tool_calls.write_call(*call) for call in tool_calls_of(message)]
        return "\n".join(filter(None, (reasoning_of(message), text_of(message), *calls)))

    def _situation(self, history: Sequence[Message]) -> Situation:
        """The task is all that comes before the agent's first turn."""
        stretches: list[list[str]] = [[]]
        commands = []
        for message in history:
            if message.get("role") == "assistant":
                actions = [action.command for action in self.read(message)]
                commands.append("\n".join(actions) or text_of(message))
                stretches.append([])
            else:
                stretches[-1].append(text_of(message))
        task, *results = ("\n".join(stretch) for stretch in stretches)
        *earlier, observation = ["", *results]
        return Situation(task, tuple(zip(earlier, commands, strict=True)), observation)


def _as_dict(message: Any) -> Message:
    plain = message.model_dump() if hasattr(message, "model_dump") else message
    if not isinstance(plain, Mapping):
        raise TypeError(f"A message must be a dict with a role and content; got {message!r:.80}.")
    return plain
