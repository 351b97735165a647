"""Finds the tool calls in a model's text. Our own form for one is `name({"argument": "value"})`."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from agentgym_roleagent.response import call_syntax
from agentgym_roleagent.response.json_text import json_end, read_json
from agentgym_roleagent.response.tool_schemas import Call, Tools
from agentgym_roleagent.response.xml_calls import PREFIX

# Each family's opening and closing. Where the opening takes only "<", the tags belong to the body.
_MARKERS = (
    (r"<(?:seed:)?tool_call>", r"</(?:seed:)?tool_call>"),
    (r"(?=<function=)<", r"(?<=</function>)"),
    (rf'(?=<{PREFIX}invoke name=")<', r"(?<=invoke>)"),
    (rf"<function_calls>(?!\s*+<{PREFIX}invoke)", r"</function_calls>"),
    (r"<TOOLCALL>", r"</TOOLCALL>"),
    (r"<tool_calls>(?=\s*+\[)", r"</tool_calls>"),
    (r"<\|action_start\|><\|plugin\|>", r"<\|action_end\|>"),
    (r"<\|tool_call_start\|>", r"<\|tool_call_end\|>"),
    (r"<\|tool_call_begin\|>", r"<\|tool_call_end\|>"),
    (r"<\|tool_call>", r"<tool_call\|>"),
    (r"<\Wtool▁call▁begin\W>", r"<\Wtool▁call▁end\W>"),
    (r"<\|START_ACTION\|>", r"<\|END_ACTION\|>"),
    (r"<\|python_tag\|>", r"<\|eo[mt]_id\|>"),
    (r"<\|content_invoke_tool_json\|>", "(?!)"),
    (r"\[TOOL_CALLS\]", "(?!)"),
    (r"(?:<\|channel\|>\w{1,20} )?to=functions\.", r"<\|call\|>"),
)
_OPENING = re.compile("|".join(f"({opening})" for opening, _ in _MARKERS))
_ENDS = [re.compile(rf"(?P<closing>{closing})|(?={opening})|\Z") for opening, closing in _MARKERS]
# What some families put around a group of calls, and the fence that others do.
_GROUP_OPENING = re.compile(r"(?:<[^<>/]{0,30}calls[^<>]{0,20}>|```\w{0,20})\Z")
_GROUP_CLOSING = re.compile(r"\n?(?:<[^<>]{0,30}calls[^<>]{0,20}>|```(?!\w))")

_ACTION_INPUT = re.compile(
    r"^\**Action(?: \d+)?\**:[* `]*+([\w.-]++)[*`]*+\s*+^\**Action Input(?: \d+)?\**:\**\s*+",
    re.MULTILINE,
)
_NEXT_LABEL = re.compile(
    r"^\**(?:Observation|Thought|Action|Final Answer)(?: \d+)?\**:|\Z", re.MULTILINE
)
_JSON_FENCE = re.compile(r"(?:```\w*+\s*+)?(?=\{)")
_JSON_OBJECT = re.compile(r'(?:\[\s*+)?\{\s*+"')
_ENDS_A_LINE = re.compile(r"[ \t.]*+(?:[\r\n;]|```|\Z)")
_FENCE = re.compile(r"^```(\w*+)\n(.*?)(?:\n```|\Z)", re.MULTILINE | re.DOTALL)
_CALL_TO_LINE_END = re.compile(r"(?:^|(?<=[.:!] ))`?+(\[?+[\w.-]++\(.*)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Block:
    """A stretch of text that is meant as one or more calls. It has none if it cannot be read."""

    form: Literal["marked", "action input", "unmarked"]
    start: int
    end: int
    body: str
    """The calls themselves, without the markers around them."""
    calls: tuple[Call, ...]

    @property
    def commands(self) -> list[str]:
        """Each call in our own form, or else the body as it stands."""
        return [write_call(*call) for call in self.calls] or [self.body]


def write_call(name: str, arguments: Any) -> str:
    """A call in our own form."""
    return f"{name}({json.dumps(arguments, ensure_ascii=False, sort_keys=True)})"


def read_call(command: str, tools: Tools | None = None) -> Call | None:
    """The call that `command` is, in any form, if it is one call and nothing else.

    >>> read_call("refuel(line='L1', gigabytes=2.0, now=true)")
    ('refuel', {'line': 'L1', 'gigabytes': 2.0, 'now': True})
    """
    command = command.strip()
    # A name alone is a call only between markers.
    if re.fullmatch(r"[\w.-]*", command):
        return None
    calls = call_syntax.read_calls(command, tools or {})
    if not calls:
        blocks = marked_calls(command, tools)
        if len(blocks) == 1 and (blocks[0].start, blocks[0].end) == (0, len(command)):
            calls = list(blocks[0].calls)
    return calls[0] if len(calls) == 1 else None


def marked_calls(text: str, tools: Tools | None = None) -> list[Block]:
    """The calls between a family's markers, or else the first under ReAct's `Action Input:`."""
    return calls_between_markers(text, tools) or calls_under_action_input(text)[:1]


def calls_between_markers(text: str, tools: Tools | None = None) -> list[Block]:
    return list(_between_markers(text, tools or {}))


def calls_under_action_input(text: str) -> list[Block]:
    blocks: list[Block] = []
    while found := _ACTION_INPUT.search(text, blocks[-1].end if blocks else 0):
        blocks.append(_action_input(text, found))
    return blocks


def unmarked_calls(text: str, tools: Tools | None = None) -> list[Block]:
    """Calls as plain JSON or Python that end a line, in a code fence or not.

    If the `tools` are known, other names do not count. If not, Python counts only as a list.
    """

    def counts(block: Block) -> bool:
        return bool(block.calls) and all(not tools or name in tools for name, _ in block.calls)

    for find in (_plain_json, _plain_python):
        if blocks := list(filter(counts, find(text, tools or {}))):
            return blocks
    return []


def prose_before(text: str, block: Block) -> str:
    """What `text` says before its first `block`, without the opening of a group or a fence."""
    return _GROUP_OPENING.sub("", text[: block.start].rstrip())


def rewrite_calls(text: str, block: Block, calls: list[Call]) -> str:
    """Write `calls` in the markers and the syntax of `block`, the first in `text`."""
    before, _, after = text[block.start : block.end].rpartition(block.body)
    if not block.calls:
        before, after = "<tool_call>", "</tool_call>"
    written = "\n".join(before + call_syntax.write_like(block.body, c) + after for c in calls)
    opening = text[len(prose_before(text, block)) : block.start].lstrip()
    if not opening:
        return written
    closing = _GROUP_CLOSING.search(text, block.end)
    return opening + written + (closing[0] if closing else "")


def _block(form: Any, start: int, end: int, body: str, tools: Tools) -> Block:
    return Block(form, start, end, body.strip(), tuple(call_syntax.read_calls(body, tools)))


def _between_markers(text: str, tools: Tools) -> Iterator[Block]:
    position = 0
    while opening := _OPENING.search(text, position):
        start = opening.start() if opening[0] == "<" else opening.end()
        end = _ENDS[(opening.lastindex or 1) - 1].search(text, opening.end())
        assert end is not None
        body, position = text[start : end.start()], end.end()
        if end["closing"] is not None:
            # With nothing between them, the markers were only mentioned.
            if body.strip():
                yield _block("marked", opening.start(), position, body, tools)
            continue
        # A server takes the closing for a stop, and some families have none.
        body = call_syntax.without_sequel(body)
        if re.search(r"[{(<]", body) and call_syntax.is_meant_as_a_call(body):
            yield _block("marked", opening.start(), start + len(body), body, tools)


def _action_input(text: str, found: re.Match[str]) -> Block:
    name, start = found[1], found.end()
    label = _NEXT_LABEL.search(text, start)
    assert label is not None
    end = label.start()
    given = text[start:end].strip()
    if brace := _JSON_FENCE.match(text, start):
        given = text[brace.end() : json_end(text[:end], brace.end()) or end]
    call = read_call(f"{name}({given})") or (name, {"input": given})
    return Block("action input", found.start(), end, given, (call,))


def _plain_json(text: str, tools: Tools) -> Iterator[Block]:
    position = 0
    while found := _JSON_OBJECT.search(text, position):
        if (end := json_end(text, found.start())) is None:
            return
        body, position = text[found.start() : end], end
        try:
            value = read_json(body)
        except ValueError:
            continue
        first = value[0] if isinstance(value, list) else value
        if call_syntax.names_arguments(first) and _ENDS_A_LINE.match(text, end):
            yield _block("unmarked", found.start(), end, body, tools)


def _plain_python(text: str, tools: Tools) -> Iterator[Block]:
    fences = [each for each in _FENCE.finditer(text) if tools or each[1].startswith("tool_")]
    blocks = [_block("unmarked", *each.span(2), each[2], tools) for each in fences]
    if any(block.calls for block in blocks):
        yield from blocks
        return
    for found in _CALL_TO_LINE_END.finditer(text):
        body = found[1].rstrip("`. \t\r")
        if tools or body.startswith("["):
            yield _block("unmarked", found.start(1), found.start(1) + len(body), body, tools)
