"""The ways in which models spell a call's name and arguments: reading each, and writing it."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from agentgym_roleagent.response import python_calls, xml_calls
from agentgym_roleagent.response.json_text import json_end, read_json
from agentgym_roleagent.response.tool_schemas import Call, Tools, checked_call

_NAME = r"[\w.-]++"
_NAME_KEYS = ("name", "tool_name", "tool", "action")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "action_input")
_JSON = re.compile(r"\{|\[\s*\{")
# A name, and then whatever a family puts between that and the JSON of the arguments.
_HEADER = re.compile(
    rf"(?:<function=|function<\Wtool▁sep\W>|functions\.)?(?P<name>{_NAME})"
    r"(?:\s|:\d++|json|commentary|analysis|```|>|<\W[^<>]{1,40}\W>|\[ARGS\]|\[CALL_ID\]\w++){0,12}"
    r"(?=\{)"
)
_GEMMA_QUOTE = '<|"|>'


def read_calls(body: str, tools: Tools) -> list[Call]:
    """The calls that `body` spells, with nothing around them; none if it cannot be read."""
    body = body.strip()
    syntax = _syntax_of(body)
    try:
        return syntax.read(body, tools) if syntax else []
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return []


def write_like(body: str, call: Call) -> str:
    """Spell `call` as `body` is spelt, or else as JSON."""
    body = body.strip()
    syntax = _syntax_of(body)
    return syntax.write(body, call) if syntax and read_calls(body, {}) else _write_json("", call)


def is_meant_as_a_call(body: str) -> bool:
    """Whether `body` begins as a call does, however it goes on."""
    return _syntax_of(body.strip()) is not None


def without_sequel(body: str) -> str:
    """Cut off what follows the JSON of a call that has no closing marker."""
    start = len(body) - len(body.lstrip())
    if header := _HEADER.match(body, start):
        start = header.end()
    return body[: json_end(body, start)] if _JSON.match(body, start) else body


def has_untyped_values(body: str) -> bool:
    """Whether it takes the tool's definition to tell the text "1" from the number."""
    return bool(xml_calls.BEGINS.match(body.strip()))


def names_arguments(value: object) -> bool:
    """Whether a JSON value that no tag marks as a call has the look of one."""
    return isinstance(value, dict) and any(key in _function(value) for key in _ARGUMENT_KEYS)


def is_json_call(body: str, *, is_offered: bool) -> bool:
    """Whether an unmarked object with a name is a call, and not an answer such as a person."""
    keys = {*_json_objects(body)[0]}
    has_arguments = not keys.isdisjoint(_ARGUMENT_KEYS)
    has_nothing_else = keys <= {*_NAME_KEYS, *_ARGUMENT_KEYS, "id", "type"}
    return (has_arguments and has_nothing_else) or (
        is_offered and (has_arguments or len(keys) == 1)
    )


def _function(value: Mapping[str, Any]) -> Mapping[str, Any]:
    inner = value.get("function")
    return inner if isinstance(inner, dict) else value


def _key(value: Mapping[str, Any], keys: tuple[str, ...]) -> str:
    return next((key for key in keys if key in value), keys[0])


def _dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _json_objects(body: str) -> list[Mapping[str, Any]]:
    value = read_json(body)
    objects = value if isinstance(value, list) else [value]
    if not all(isinstance(each, dict) for each in objects):
        raise ValueError("A call is an object.")
    return [_function(each) for each in objects]


def _read_json(body: str, tools: Tools) -> list[Call]:
    return [
        checked_call(each.get(_key(each, _NAME_KEYS)), each.get(_key(each, _ARGUMENT_KEYS), {}))
        for each in _json_objects(body)
    ]


def _write_json(body: str, call: Call) -> str:
    old = _json_objects(body)[0] if body else {}
    new = {**old, _key(old, _NAME_KEYS): call[0], _key(old, _ARGUMENT_KEYS): call[1]}
    return _dumps([new] if body.startswith("[") else new)


def _read_header_and_json(body: str, tools: Tools) -> list[Call]:
    header = _HEADER.match(body)
    assert header is not None
    return [checked_call(header["name"], body[header.end() : json_end(body, header.end())])]


def _write_header_and_json(body: str, call: Call) -> str:
    header = _HEADER.match(body)
    assert header is not None
    before, between = body[: header.start("name")], body[header.end("name") : header.end()]
    return before + call[0] + between + _dumps(call[1]) + body[json_end(body, header.end()) :]


def _read_gemma(body: str, tools: Tools) -> list[Call]:
    name, brace, rest = body.removeprefix("call:").partition("{")
    pieces = (brace + rest).split(_GEMMA_QUOTE)
    pieces[0::2] = [re.sub(r"([{,]\s*+)([\w.-]++):", r'\1"\2":', each) for each in pieces[0::2]]
    pieces[1::2] = map(_dumps, pieces[1::2])
    return [checked_call(name, "".join(pieces))]


def _write_gemma(body: str, call: Call) -> str:
    def spelt(value: object) -> str:
        if isinstance(value, dict):
            return "{" + ",".join(f"{key}:{spelt(each)}" for key, each in value.items()) + "}"
        if isinstance(value, list):
            return "[" + ",".join(map(spelt, value)) + "]"
        return _GEMMA_QUOTE + value + _GEMMA_QUOTE if isinstance(value, str) else _dumps(value)

    return f"call:{call[0]}{spelt(call[1])}"


@dataclass(frozen=True, slots=True)
class _Syntax:
    begins: re.Pattern[str]
    read: Callable[[str, Tools], list[Call]]
    write: Callable[[str, Call], str]


_SYNTAXES = (
    _Syntax(_JSON, _read_json, _write_json),
    _Syntax(re.compile(rf"call:{_NAME}\{{"), _read_gemma, _write_gemma),
    _Syntax(_HEADER, _read_header_and_json, _write_header_and_json),
    _Syntax(xml_calls.BEGINS, xml_calls.read, xml_calls.write),
    _Syntax(python_calls.BEGINS, python_calls.read, python_calls.write),
)


def _syntax_of(body: str) -> _Syntax | None:
    return next((each for each in _SYNTAXES if each.begins.match(body)), None)
