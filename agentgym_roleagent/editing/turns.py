"""The forms in which agents write a turn as a message: reading each, and writing its like."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from agentgym_roleagent import tool_calls
from agentgym_roleagent.editing import replies
from agentgym_roleagent.llm.messages import reasoning_of, text_of, tool_calls_of
from agentgym_roleagent.roles import quoting
from agentgym_roleagent.types import Response

_ACTION_INPUT = re.compile(r"^Action: *([\w.-]+)\s*^Action Input:(.*)", re.MULTILINE | re.DOTALL)
_FENCE = re.compile(r"^```(bash|sh|shell|python|py)\n(.*?)\n```", re.MULTILINE | re.DOTALL)
_THINK_TAGS = re.compile(r"</?think>|\AThought:")


@dataclass(frozen=True, slots=True)
class Turn:
    message: Mapping[str, Any]
    form: Literal["native", "tagged call", "action input", "fence", "reply", "answer"]
    reasoning: str = ""
    commands: tuple[str, ...] = ()

    @property
    def calls_tools(self) -> bool:
        return self.form in ("native", "tagged call", "action input")

    @property
    def actions(self) -> list[Response]:
        return [Response(self.reasoning, command) for command in self.commands]


def read_turn(message: Mapping[str, Any], *, fences_run: bool) -> Turn:
    """`fences_run` says whether a block of code is an action, or part of an answer."""
    text = text_of(message)
    outside = quoting.without_reasoning(text)

    def turn(form: Any, prose: str, commands: list[str]) -> Turn:
        parts = (reasoning_of(message), _THINK_TAGS.sub("", prose).strip())
        return Turn(message, form, "\n".join(filter(None, parts)), tuple(commands))

    if calls := tool_calls_of(message):
        return turn("native", text, [tool_calls.write_call(*call) for call in calls])
    if tagged := [each.strip() for each in tool_calls.TAGGED_CALL.findall(outside)]:
        read = [(tool_calls.read_call(each), each) for each in tagged]
        commands = [tool_calls.write_call(*call) if call else raw for call, raw in read]
        return turn("tagged call", tool_calls.TAGGED_CALL.sub("", text), commands)
    if found := _ACTION_INPUT.search(outside):
        name, given = found[1], found[2].strip()
        call = tool_calls.read_call(f"{name}({given})") or (name, {"input": given})
        return turn("action input", text.replace(found[0], ""), [tool_calls.write_call(*call)])
    if replies.names_an_action(outside) and (response := replies.read_reply(text)).format_ok:
        return turn("reply", response.reasoning, [response.command])
    if fences_run and (blocks := _FENCE.findall(outside)):
        return turn("fence", _FENCE.sub("", text), [code for _, code in blocks])
    return Turn(message, "answer")


def write_turn(proposed: Turn, reasoning: str, command: str | None) -> dict[str, Any]:
    """A new message, so that no field of the old one carries its reasoning along.

    With no `command`, it has the proposed actions.
    """
    commands = [command] if command else proposed.commands
    text = text_of(proposed.message)
    calls = list(filter(None, map(tool_calls.read_call, commands)))
    if proposed.form == "native":
        return {"role": "assistant", "content": reasoning, **_native(proposed, command)}
    # The reasoning must not read as a further action.
    prose = " ".join(quoting.defang(reasoning).split())
    if proposed.form == "reply":
        content = replies.in_form_of(text, reasoning, commands[0])
    elif proposed.form == "fence":
        language = _FENCE.findall(text)[-1][0]
        blocks = [f"```{language}\n{each}\n```" for each in commands]
        content = "\n".join([prose.replace("```", ""), *blocks])
    elif proposed.form == "action input":
        [(name, arguments)] = calls
        given = arguments["input"] if list(arguments) == ["input"] else json.dumps(arguments)
        content = f"Thought: {prose}\nAction: {name}\nAction Input: {given}"
    else:
        written = (json.dumps({"name": name, "arguments": arguments}) for name, arguments in calls)
        content = "\n".join([prose, *(f"<tool_call>{each}</tool_call>" for each in written)])
    return {"role": "assistant", "content": content}


def _native(proposed: Turn, command: str | None) -> dict[str, Any]:
    field = "tool_calls" if proposed.message.get("tool_calls") else "function_call"
    call = tool_calls.read_call(command or "")
    if call is None:
        return {field: proposed.message[field]}
    name, arguments = call
    function = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}
    if field == "function_call":
        return {field: function}
    first = proposed.message[field][0]
    if "args" in first:
        return {field: [{**first, "name": name, "args": arguments}]}
    if "custom" in first and first["custom"].get("name") == name:
        return {field: [{**first, "custom": {"name": name, "input": arguments.get("input", "")}}]}
    return {field: [{"id": first.get("id"), "type": "function", "function": function}]}
