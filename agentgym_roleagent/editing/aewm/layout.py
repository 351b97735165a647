"""The text of a history and a proposed turn, in the three layouts that AEWM's model reads.

They differ in small ways, and each is kept to the letter, since the model was trained on it.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agentgym_roleagent.editing.aewm.entries import Entry
from agentgym_roleagent.editing.aewm.prompts import Prompts


@dataclass(frozen=True, slots=True)
class _Layout:
    tool_names: Mapping[str, str]
    counts_system: bool = False
    """Whether messages are numbered from 0 with the hidden system messages, or from 1 without."""
    names_results: bool = True
    trims_content: bool = False
    trims_reasoning: bool = True
    sorts_arguments: bool = False

    def history(self, entries: Sequence[Entry]) -> str:
        shown = [pair for pair in enumerate(entries) if pair[1].role != "system"]
        if not self.counts_system:
            shown = list(enumerate((entry for _, entry in shown), start=1))
        blocks = "\n\n".join(self.message(number, entry) for number, entry in shown)
        return blocks or ("(empty)" if self.names_results else "")

    def message(self, number: int, entry: Entry, thought: str = "assistant_reasoning") -> str:
        header = f"message_index={number} role={entry.role}"
        if self.names_results and entry.name:
            header += f" name={self.tool_names.get(entry.name, entry.name)}"
        if self.names_results and entry.call_id:
            header += f" tool_call_id={entry.call_id}"
        lines = [f"[{header}]"]
        if reasoning := entry.reasoning.strip() if self.trims_reasoning else entry.reasoning:
            lines.append(f"{thought}: {reasoning}")
        content = entry.content.strip() if self.trims_content else entry.content
        if content or not (self.trims_content or entry.role == "assistant"):
            label = "tool_observation" if entry.role == "tool" else f"{entry.role}_content"
            lines.append(f"{label}: {content}")
        if entry.calls:
            lines += ["tool_calls:", *map(self.call, entry.calls)]
        return "\n".join(lines)

    def call(self, call: tuple[str, Any]) -> str:
        name, arguments = call
        written = json.dumps(arguments, ensure_ascii=False, sort_keys=self.sorts_arguments)
        return f"- {self.tool_names.get(name, name)}({written})"


_SEARCH = _Layout({}, names_results=False, trims_reasoning=False)
_CODE_REVISER = _Layout({"bash": "execute_bash", "str_replace": "str_replace_editor"})
_CODE_JUDGE = _Layout(
    {"execute_bash": "bash", "str_replace": "str_replace_editor"},
    counts_system=True,
    trims_content=True,
    sorts_arguments=True,
)


def judge_question(prompts: Prompts, history: list[Entry], turn: Entry, selected: int) -> str:
    if prompts.domain == "search":
        return f"{prompts.judge_opening}\n\n{_tagged(_SEARCH, 'history', history, turn)}"
    calls = list(map(_CODE_JUDGE.call, turn.calls))
    words = Entry("assistant", turn.content, turn.reasoning)
    lines = [_CODE_JUDGE.message(len(history), words, "agent_thought")]
    lines += ["selected_tool_call:", calls.pop(selected)]
    lines += ["sibling_tool_calls:", *calls] if calls else ["sibling_tool_calls: (none)"]
    return prompts.judge_template.format(
        prefix_history=_CODE_JUDGE.history(history), current_action="\n".join(lines)
    )


def reviser_question(prompts: Prompts, history: list[Entry], turn: Entry) -> str:
    if prompts.domain == "search":
        return f"{prompts.reviser_opening}\n\n{_tagged(_SEARCH, 'current_history', history, turn)}"
    return _tagged(_CODE_REVISER, "current_history", history, turn)


def _tagged(layout: _Layout, tag: str, history: list[Entry], turn: Entry) -> str:
    number = 1 + sum(entry.role != "system" for entry in history)
    return (
        f"<{tag}>\n{layout.history(history)}\n</{tag}>\n\n"
        f"<current_action>\n{layout.message(number, turn)}\n</current_action>"
    )
