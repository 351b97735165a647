"""Tool calls as text: `name({"argument": "value"})`."""

import ast
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

TAGGED_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)

_CALL = re.compile(r"([\w.-]+)\s*\((.*)\)", re.DOTALL)
_JSON_TYPES: Mapping[str, type | tuple[type, ...]] = {
    "string": str,
    "integer": int,
    "number": (int, float),
    "boolean": bool,
    "array": list,
    "object": dict,
}


def write_call(name: str, arguments: Any) -> str:
    return f"{name}({json.dumps(arguments, ensure_ascii=False, sort_keys=True)})"


def read_call(command: str) -> tuple[str, dict[str, Any]] | None:
    """Also reads `{"name": ..., "arguments": ...}`, which many models are trained to write."""
    try:
        if found := _CALL.fullmatch(command):
            name, arguments = found[1], json.loads(found[2].strip() or "{}")
        else:
            call = json.loads(command)
            name, arguments = call["name"], call.get("arguments", {})
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
    return (name, arguments) if isinstance(name, str) and isinstance(arguments, dict) else None


def read_any_call(command: str) -> tuple[str, dict[str, Any]] | None:
    """Also reads a call within `<tool_call>` tags, and one with Python's keyword arguments.

    >>> read_any_call("refuel(line='L1', gigabytes=2.0, now=true)")
    ('refuel', {'line': 'L1', 'gigabytes': 2.0, 'now': True})
    """
    if tagged := TAGGED_CALL.fullmatch(command):
        command = tagged[1].strip()
    if call := read_call(command):
        return call
    found = _CALL.fullmatch(command)
    if found is None:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            node = _JsonWords().visit(ast.parse(f"call({found[2]})", mode="eval")).body
        arguments = {each.arg: ast.literal_eval(each.value) for each in node.keywords}
        if node.args or None in arguments or not isinstance(node.func, ast.Name):
            return None
        return found[1], json.loads(json.dumps(arguments))
    except (ValueError, TypeError, SyntaxError, AttributeError, RecursionError, MemoryError):
        return None


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(json.loads(node.id)) if node.id in ("true", "false", "null") else node


def definitions(tools: Sequence[Mapping[str, Any]]) -> dict[str, Mapping[str, Any]]:
    functions = [tool.get("function") or tool.get("custom") or tool for tool in tools]
    # A provider's built-in tools have no name, and are not the agent's to call.
    return {function["name"]: function for function in functions if "name" in function}


def fits(arguments: Mapping[str, Any], definition: Mapping[str, Any]) -> bool:
    """Checks the arguments' names, top-level types and enums. The rest is up to the tool."""
    schema = definition.get("parameters") or {}
    if not set(schema.get("required", ())).issubset(arguments):
        return False
    if "properties" not in schema:
        return True
    for name, value in arguments.items():
        expected = schema["properties"].get(name)
        if not isinstance(expected, Mapping):
            if not (expected or schema.get("additionalProperties")):
                return False
        elif not _value_fits(value, expected):
            return False
    return True


def _value_fits(value: Any, schema: Mapping[str, Any]) -> bool:
    if "enum" in schema and value not in schema["enum"]:
        return False
    expected_type = _JSON_TYPES.get(str(schema.get("type")))
    return expected_type is None or isinstance(value, expected_type)
