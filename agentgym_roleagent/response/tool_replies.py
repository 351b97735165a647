"""The reply of an agent that has tools: calls, or else plain words."""

import dataclasses
import re

from agentgym_roleagent.conversation import Message, ToolCall
from agentgym_roleagent.response import actions, call_syntax, tool_calls
from agentgym_roleagent.response.reasoning import answer_of, reasoning_spans, split_reasoning
from agentgym_roleagent.response.tool_schemas import Tools
from agentgym_roleagent.types import Response

_OWN_FORM = re.compile(r"([\w.-]++)\((\s*+\{)?")
# Mistral's models choose their calls' ids themselves.
_WRITTEN_ID = re.compile(r'(?:"id": "|\[CALL_ID\])([A-Za-z0-9]{9})(?="\}[,\]]|\[ARGS\])')


def with_calls_read(message: Message, tools: Tools) -> Message:
    """Move any calls out of the content. With no tools on offer, nothing is a call."""
    if not tools or message.calls:
        return message
    content = message.content
    answer = answer_of(content, finished=True).strip()
    blocks = _blocks(answer, tools)
    if not (blocks and blocks[0].calls):
        return message
    calls = [call for block in blocks for call in block.calls]
    ids = _WRITTEN_ID.findall(answer)
    ids = ids if len(ids) == len(calls) else [""] * len(calls)
    # What comes before the calls stays as it was written, so that it renders to the same tokens.
    start = content.find(answer)
    if start < 0:
        spans = reasoning_spans(content, finished=True)
        thought = "".join(content[span.start : span.end] for span in spans)
    else:
        thought = content[:start]
    return dataclasses.replace(
        message,
        content=(thought + tool_calls.prose_before(answer, blocks[0])).rstrip(),
        calls=tuple(ToolCall(*call, call_id) for call, call_id in zip(calls, ids, strict=True)),
    )


def response_of(message: Message, tools: Tools) -> Response:
    """The command is the calls, one a line, or else the words."""
    parts = split_reasoning(message.content, finished=True)
    reasoning = "\n".join(filter(None, (message.reasoning, parts.reasoning)))
    words = parts.answer.strip()
    if message.calls:
        commands = [tool_calls.write_call(call.name, call.arguments) for call in message.calls]
        return Response(f"{reasoning}\n{words}".strip(), "\n".join(commands))
    if tools and _is_a_broken_call(words, tools):
        return Response(reasoning, format_ok=False)
    return Response(reasoning or parts.unfinished, words, format_ok=bool(words))


def message_for(response: Response) -> Message:
    """The inverse of `response_of`. Words have no reasoning, since all of them reach the user."""
    calls = [tool_calls.read_call(line) for line in response.command.split("\n")]
    if not all(calls):
        return Message("assistant", response.command)
    written = tuple(ToolCall(*call) for call in calls if call)
    return Message("assistant", reasoning=response.reasoning, calls=written)


def _blocks(answer: str, tools: Tools) -> list[tool_calls.Block]:
    call = tool_calls.read_call(answer, tools)
    # Mistral's `name{...}` needs its marker or a known name, since any word may precede JSON.
    is_prose = call and call[0] not in tools and re.match(r"[\w.-]+\s*\{", answer)
    if call is None or is_prose or tool_calls.marked_calls(answer, tools):
        return actions.find_calls(answer, tools)
    is_meant = call[0] in tools or bool(call[1])
    if answer.lstrip("[ \n").startswith("{"):
        is_meant = call_syntax.is_json_call(answer, is_offered=call[0] in tools)
    return [tool_calls.Block("unmarked", 0, len(answer), answer, (call,))] if is_meant else []


def _is_a_broken_call(words: str, tools: Tools) -> bool:
    begun = _OWN_FORM.match(words)
    return bool(begun and (begun[1] in tools or begun[2])) or bool(_blocks(words, tools))
