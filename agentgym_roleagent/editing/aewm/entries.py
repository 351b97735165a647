"""A decision as AEWM knows one: messages whose actions are all native tool calls."""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agentgym_roleagent.chat.messages import reasoning_of, text_of, tool_calls_of
from agentgym_roleagent.editing import turns
from agentgym_roleagent.response import tool_calls
from agentgym_roleagent.response.reasoning import split_reasoning
from agentgym_roleagent.response.tool_schemas import Tools
from agentgym_roleagent.roles.decision import ChatDecision, Decision

_SEARCH_TAGS = re.compile(r"</?search>", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Entry:
    role: str
    content: str = ""
    reasoning: str = ""
    calls: tuple[tuple[str, Any], ...] = ()
    name: str = ""
    call_id: str = ""


@dataclass(frozen=True, slots=True)
class Reader:
    tools: Tools
    """The agent's own. An agent with none writes plain commands."""
    stand_in: tuple[str, str]
    """The tool that a plain command is shown as a call of, and its one parameter."""

    def entries(self, decision: Decision) -> tuple[list[Entry], Entry]:
        """The history, and the proposed turn."""
        if isinstance(decision, ChatDecision):
            return self._of_messages(decision), self._of_proposal(decision.turn)
        situation, proposal = decision.situation, decision.proposal
        opening, *results = [*(seen for seen, _ in situation.turns), situation.observation]
        asked = opening if situation.task in opening else f"{situation.task}\n\n{opening}"
        history = [Entry("user", asked)]
        for (_, command), result in zip(situation.turns, results, strict=True):
            call = self._call(command)
            history += [Entry("assistant", calls=(call,)), Entry("tool", result, name=call[0])]
        return history, Entry("assistant", "", proposal.reasoning, (self._call(proposal.command),))

    def _of_messages(self, decision: ChatDecision) -> list[Entry]:
        history: list[Entry] = []
        names: dict[str, str] = {}
        for message in decision.history:
            role, text = str(message.get("role")), text_of(message)
            if role == "assistant":
                history.append(self._of_turn(message))
                calls = zip(message.get("tool_calls") or (), history[-1].calls, strict=False)
                names |= {call.get("id"): name for call, (name, _) in calls}
            elif role in ("tool", "function"):
                # AEWM's results name their tool, and most agents' do not.
                call_id = message.get("tool_call_id") or ""
                name = message.get("name") or names.get(call_id, "")
                history.append(Entry("tool", text, name=name, call_id=call_id))
            elif role == "user" and history and history[-1].calls:
                history.append(Entry("tool", text, name=history[-1].calls[0][0]))
            else:
                role = "system" if role == "developer" else role
                history.append(Entry(role, text, name=message.get("name") or ""))
        return history

    def _of_proposal(self, message: Mapping[str, Any]) -> Entry:
        entry, others = self._of_turn(message), turns.read_turn(message, self.tools).others
        return dataclasses.replace(entry, calls=(*entry.calls, *map(self._call, others)))

    def _of_turn(self, message: Mapping[str, Any]) -> Entry:
        turn = turns.read_turn(message, self.tools)
        if turn.form not in ("native", "answer"):
            return Entry("assistant", "", turn.reasoning, tuple(map(self._call, turn.commands)))
        content, reasoning = text_of(message), reasoning_of(message)
        if not reasoning and (parts := split_reasoning(content, finished=True)).has_closed:
            content, reasoning = parts.answer.strip(), parts.reasoning
        calls = tuple((call.name, call.arguments) for call in tool_calls_of(message))
        return Entry("assistant", content, reasoning, calls)

    def _call(self, command: str) -> tuple[str, Any]:
        if self.tools and (call := tool_calls.read_call(command, self.tools)):
            return call
        name, parameter = self.stand_in
        return name, {parameter: _SEARCH_TAGS.sub("", command) if parameter == "query" else command}
