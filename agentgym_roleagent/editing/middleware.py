"""`EditActMiddleware`."""

import collections
import json
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, TypeAlias

from agentgym_roleagent._support import digest
from agentgym_roleagent.chat import dialects
from agentgym_roleagent.chat.messages import text_of
from agentgym_roleagent.editing import turns
from agentgym_roleagent.editing.editor import (
    FINISH,
    Editor,
    JudgeFunction,
    Result,
    ReviseFunction,
)
from agentgym_roleagent.response import tool_calls, tool_schemas
from agentgym_roleagent.roles import quoting
from agentgym_roleagent.roles.decision import ChatDecision, Decision
from agentgym_roleagent.roles.situation import Situation
from agentgym_roleagent.types import Intervention, Response

Message: TypeAlias = Mapping[str, Any]
_REMEMBERED_REVISIONS = 10_000
_MAX_SYSTEM_PROMPT = 2000


class EditActMiddleware:
    """EditAct for an agent that owns its loop and tools: call it on each turn, before executing it.

    One serves many conversations.

    Args:
        judge: Maps a `roles.Decision` to `critical`, `exploratory`, `noisy` or None, as
            `roles.Judge` does. The default is a set of rules.
        reviser: Maps a `Decision` to a `Response`, as `roles.Reviser` does. The default picks among
            admissible actions, which a conversation lacks; so without one, nothing is revised.
        domain: `household`, `shopping`, `search`, `science`, `support`, `terminal`, `software` or
            `general`.
        mode: One of `MODES`; docs/wrappers.md describes them.
        rate: The share of turns that the `random` mode revises.
        samples: The N of the `best` mode.
        agent: Maps a list of messages to a turn, for the modes that ask again.
        finish: The names of the actions that end a task, besides `<answer>`. Alone in a turn, they
            are not judged.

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
        finish: Sequence[str] = FINISH,
    ) -> None:
        editor = Editor(
            judge,
            reviser,
            domain=domain,
            mode=mode,
            rate=rate,
            samples=samples,
            finish=finish,
            has_agent=agent is not None,
        )
        self._agent = agent
        self._editor = ConversationEditor(editor)
        self.report = editor.report
        self.last: Intervention | None = None

    def __call__(
        self, messages: Sequence[Any], turn: Any, tools: Sequence[Any] | None = None
    ) -> Any:
        """Return the assistant message to execute and to put in the history in place of `turn`.

        Args:
            messages: The conversation before the turn. Each is a dict, or has `model_dump()`.
                They may be chat messages, Anthropic's messages, or the Responses API's items.
            turn: The assistant message that the agent proposes, or a list of Anthropic's blocks or
                of output items. It is returned unless edited. An edit has its form, in dicts.
            tools: The tools' definitions. Without them, a revision may call only tools that the
                conversation has called.
        """
        result = self._editor.review(messages, turn, tools, self._agent)
        self.last = result.intervention
        return result.turn


class ConversationEditor:
    """Threads may share one, since each call returns all that it found."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._revisions = collections.OrderedDict[str, None]()

    def review(
        self,
        messages: Sequence[Any],
        turn: Any,
        tools: Sequence[Any] | None,
        agent: Callable[[list[Any]], Any] | None,
        secrets: Sequence[str] = (),
    ) -> Result[Any]:
        conversation = _Conversation(messages, turn, tools, agent, self._revisions, secrets)
        result = self._editor.review(conversation, turn, seed=0)
        if result.revision is not None:
            mark = conversation.mark(len(conversation.situation.turns), result.revision)
            self._revisions[mark] = None
            if len(self._revisions) > _REMEMBERED_REVISIONS:
                self._revisions.popitem(last=False)
        return result


class _Conversation:
    def __init__(
        self,
        messages: Sequence[Any],
        turn: Any,
        tools: Sequence[Any] | None,
        agent: Callable[[list[Any]], Any] | None,
        revisions: Container[str],
        secrets: Sequence[str],
    ) -> None:
        self.secrets = secrets
        history = dialects.read_history(messages)
        self._messages = history if isinstance(messages, str) else list(messages)
        self._agent = agent
        offered = dialects.read_tools(tools or ())
        self._tools = tool_schemas.definitions(
            offered or _tools_called(history, dialects.read_proposal(turn))
        )
        self._calls_tools = self._turn(turn).calls_tools
        described = (json.dumps(each, ensure_ascii=False) for each in self._tools.values())
        self.guide = ""
        self.tools = "\n".join(described) if self._calls_tools else ""
        self.situation = self._situation(history)
        revised = [
            step
            for step, (_, command) in enumerate(self.situation.turns)
            if self.mark(step, command) in revisions
        ]
        self.previous_revision = self.situation.turns[revised[-1]][1] if revised else None
        self._history = _with_reasoning_apart(history, revised)

    def mark(self, step: int, command: str) -> str:
        """Recognises a revision when it comes back in a later turn's history."""
        return digest(self._opening, step, command)

    def with_messages(self, decision: Decision, turn: Any, selected: int) -> Decision:
        return ChatDecision(
            decision.situation,
            decision.proposal,
            decision.domain,
            decision.tools,
            history=self._history,
            turn=dialects.read_proposal(turn),
            selected=selected,
        )

    def read(self, turn: Any) -> list[Response]:
        return self._turn(turn).actions

    def executable(self, command: str) -> str | None:
        if not self._calls_tools:
            return command
        call = tool_calls.read_call(command, self._tools)
        if call is None:
            return None
        name, arguments = call
        if name in self._tools and tool_schemas.fits(arguments, self._tools[name]):
            return tool_calls.write_call(name, arguments)
        return None

    def write(self, proposed: Any, reasoning: str, command: str | None) -> Any:
        message = turns.write_turn(self._turn(proposed), reasoning, command)
        return dialects.write_like(proposed, message)

    def ask_agent(self, hint: str) -> Any:
        assert self._agent is not None
        messages = list(self._messages)
        if hint:
            messages.append({"role": "user", "content": hint})
        return self._agent(messages)

    def as_text(self, turn: Any) -> str:
        read = self._turn(turn)
        return "\n".join(filter(None, (read.reasoning, *read.every_command))) or text_of(
            read.message
        )

    def _turn(self, message: Any) -> turns.Turn:
        return turns.read_turn(dialects.read_proposal(message), self._tools)

    def _situation(self, history: Sequence[Message]) -> Situation:
        """The task is what the user has said, except in answer to an action written as text."""
        system, asked, commands = [], [], []
        results: list[list[str]] = [[]]
        awaiting_text = False
        for message in history:
            role, text = message.get("role"), text_of(message)
            if role == "assistant":
                turn = self._turn(message)
                commands.append("\n".join(turn.commands) or text)
                results.append([])
                awaiting_text = turn.form not in ("native", "answer")
            elif role in ("system", "developer"):
                system.append(text)
            elif role == "user" and not awaiting_text:
                asked.append(text)
            else:
                results[-1].append(text)
        self._opening = asked[:1]
        # A long system prompt must not crowd out the task.
        task = [quoting.shorten("\n".join(system), _MAX_SYSTEM_PROMPT), *asked]
        *earlier, observation = ("\n".join(result) for result in results)
        past = tuple(zip(earlier, commands, strict=True))
        return Situation("\n".join(filter(None, task)), past, observation)


def _tools_called(history: Sequence[Message], turn: Message) -> list[Message]:
    said = [each for each in history if each.get("role") == "assistant"] + [turn]
    read = (turns.read_turn(message) for message in said)
    commands = (command for each in read if each.calls_tools for command in each.commands)
    return [{"name": call[0]} for call in map(tool_calls.read_call, commands) if call]


def _with_reasoning_apart(history: Sequence[Message], revised: list[int]) -> tuple[Message, ...]:
    """Beside a native call, a revision's reasoning went to the agent as content."""
    messages = list(history)
    places = [place for place, each in enumerate(history) if each.get("role") == "assistant"]
    for step in revised:
        message = messages[places[step]]
        if message.get("tool_calls"):
            messages[places[step]] = {**message, "content": "", "reasoning": text_of(message)}
    return tuple(messages)
