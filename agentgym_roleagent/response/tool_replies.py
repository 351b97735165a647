"""The reply of an agent that has tools: a call, or else plain words."""

import json
import re

from agentgym_roleagent.response import actions, tool_calls
from agentgym_roleagent.response.reasoning import split_reasoning
from agentgym_roleagent.response.tool_schemas import Call, Tools
from agentgym_roleagent.types import Response

_OWN_FORM = re.compile(r"([\w.-]++)\((\s*+\{)?")


def split_calls(reply: str, tools: Tools) -> tuple[str, list[Call] | None]:
    """Return the text before the calls, and the calls. None stands for one that is unreadable."""
    parts = split_reasoning(reply, finished=True)
    answer = parts.answer.strip()
    if call := tool_calls.read_call(answer, tools):
        prose, calls = "", [call]
    elif blocks := actions.find_calls(answer, tools):
        prose = tool_calls.prose_before(answer, blocks[0])
        calls = [call for block in blocks for call in block.calls]
        if not blocks[0].calls:
            return reply, None
    else:
        begun = _OWN_FORM.match(answer)
        return reply, None if begun and (begun[1] in tools or begun[2]) else []
    return (f"<think>{parts.reasoning}</think>" if parts.reasoning else "") + prose, calls


def read_tool_reply(reply: str, tools: Tools, *, every_call: bool = False) -> Response:
    """The command is the first call, or one on each line, or else the words."""
    text, calls = split_calls(reply, tools)
    parts = split_reasoning(text, finished=True)
    if calls is None:
        return Response(parts.reasoning, format_ok=False)
    if not calls:
        words = parts.answer.strip()
        return Response(parts.reasoning or parts.unfinished, words, format_ok=bool(words))
    commands = [tool_calls.write_call(*call) for call in (calls if every_call else calls[:1])]
    return Response(f"{parts.reasoning}\n{parts.answer}".strip(), "\n".join(commands))


def write_tool_reply(response: Response) -> str:
    """Words have no place for reasoning, since all of them reach the user."""
    calls = [tool_calls.read_call(line) for line in response.command.split("\n")]
    if not all(calls):
        return response.command
    return with_calls(response.reasoning, [*filter(None, calls)])


def with_calls(text: str, calls: list[Call]) -> str:
    """One text for a message and its calls, whatever model made them."""
    bodies = ({"name": name, "arguments": arguments} for name, arguments in calls)
    tagged = (f"<tool_call>{json.dumps(body, ensure_ascii=False)}</tool_call>" for body in bodies)
    return text + "".join(tagged)
