"""The forms in which agents write a turn as a message: reading each, and writing its like."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from agentgym_roleagent.chat.messages import reasoning_of, text_of, tool_calls_of
from agentgym_roleagent.editing import replies
from agentgym_roleagent.response import actions, tool_calls
from agentgym_roleagent.response.parsing import answer_in_reasoning
from agentgym_roleagent.response.reasoning import split_reasoning
from agentgym_roleagent.response.tool_schemas import Tools
from agentgym_roleagent.roles import quoting
from agentgym_roleagent.types import Response


@dataclass(frozen=True, slots=True)
class Turn:
    message: Mapping[str, Any]
    form: Literal["native", "written call", "action input", "fence", "reply", "answer"]
    reasoning: str = ""
    commands: tuple[str, ...] = ()
    answer: str = ""
    """The text outside the reasoning."""
    first_call: tool_calls.Block | None = None
    others: tuple[str, ...] = ()
    """Further commands that some framework would run, as after an observation that is invented."""

    @property
    def every_command(self) -> tuple[str, ...]:
        return (*self.commands, *self.others)

    @property
    def calls_tools(self) -> bool:
        return self.form in ("native", "written call", "action input")

    @property
    def actions(self) -> list[Response]:
        return [Response(self.reasoning, command) for command in self.every_command]


def read_turn(message: Mapping[str, Any], tools: Tools | None = None) -> Turn:
    """For an agent with no `tools`, a block of code is an action, and not part of an answer."""
    text, separate, native = text_of(message), reasoning_of(message), tool_calls_of(message)
    if separate and not (text.strip() or native):
        text, separate = answer_in_reasoning(separate), ""
    parts = split_reasoning(text, finished=True)
    answer = parts.answer

    def turn(
        form: Any, prose: list[str], commands: list[str], first: tool_calls.Block | None = None
    ) -> Turn:
        thoughts = (each.strip().removeprefix("Thought:").strip() for each in (separate, *prose))
        reasoning = "\n".join(filter(None, thoughts))
        found = actions.every_command(answer, tools, with_code=not (tools or native))
        others = tuple(each for each in dict.fromkeys(found) if each and each not in commands)
        return Turn(message, form, reasoning, tuple(commands), answer, first, others)

    if native:
        commands = [tool_calls.write_call(call.name, call.arguments) for call in native]
        return turn("native", [parts.reasoning, answer, parts.unfinished], commands)
    if blocks := actions.find_calls(answer, tools):
        first = blocks[0]
        form = "action input" if first.form == "action input" else "written call"
        commands = [command for block in blocks for command in block.commands]
        return turn(
            form, [parts.reasoning, tool_calls.prose_before(answer, first)], commands, first
        )
    if actions.names_an_action(answer) and (response := replies.read_reply(text)).format_ok:
        return turn("reply", [response.reasoning], [response.command])
    if not tools and (code := actions.find_code(answer)):
        prose = answer[: code[0].start()]
        return turn("fence", [parts.reasoning, prose], [block[2].rstrip() for block in code])
    return Turn(message, "answer")


def write_turn(proposed: Turn, reasoning: str, command: str | None) -> dict[str, Any]:
    """A new message, so that no field of the old one carries its reasoning along.

    With no `command`, it has the proposed actions.
    """
    commands = [command] if command else list(proposed.commands)
    if proposed.form == "native":
        return {"role": "assistant", "content": reasoning, **_native(proposed, command)}
    if proposed.form == "reply":
        content = replies.in_form_of(proposed.answer, reasoning, commands[0])
        return {"role": "assistant", "content": content}
    written = _written(proposed, commands)
    # The reasoning must not read as a further action, nor hide this one.
    prose = " ".join(quoting.defang(reasoning).replace("```", "").split())
    if read_turn({"content": prose}).commands or split_reasoning(prose).answer != prose:
        prose = ""
    label = "Thought: " if proposed.form == "action input" else ""
    return {"role": "assistant", "content": f"{label}{prose}\n{written}"}


def _written(proposed: Turn, commands: list[str]) -> str:
    if proposed.first_call is None:
        language = actions.find_code(proposed.answer)[-1][1]
        return "\n".join(f"```{language}\n{each}\n```" for each in commands)
    calls = list(filter(None, map(tool_calls.read_call, commands)))
    if proposed.form == "written call":
        return tool_calls.rewrite_calls(proposed.answer, proposed.first_call, calls)
    [(name, arguments)] = calls
    given = arguments["input"] if list(arguments) == ["input"] else json.dumps(arguments)
    return f"Action: {name}\nAction Input: {given}"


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
