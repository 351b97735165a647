"""What a call is, and what a tool's definition says about its arguments."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from agentgym_roleagent.response.json_text import read_json

Call: TypeAlias = tuple[str, dict[str, Any]]
"""A tool's name, and its arguments."""
Tools: TypeAlias = Mapping[str, Mapping[str, Any]]
"""Each tool's definition, by its name."""

_JSON_TYPES: Mapping[str, type | tuple[type, ...]] = {
    "string": str,
    "integer": int,
    "number": (int, float),
    "boolean": bool,
    "array": list,
    "object": dict,
}
# Chat templates print these as Python does, so models write them so.
_PYTHON_WORDS = {"True": True, "False": False, "None": None}


def definitions(tools: Sequence[Mapping[str, Any]]) -> Tools:
    """The definitions in a request's list of `tools`."""
    functions = [tool.get("function") or tool.get("custom") or tool for tool in tools]
    # A provider's built-in tools have no name, and are not the agent's to call.
    return {function["name"]: function for function in functions if "name" in function}


def checked_call(name: object, arguments: object) -> Call:
    """The `arguments` may still be JSON text. Raises `ValueError` if these make no call."""
    if isinstance(arguments, str):
        arguments = read_json(arguments or "{}")
    if not (name and isinstance(name, str) and isinstance(arguments, dict)):
        raise ValueError("A call needs a name, and an object as its arguments.")
    return name, arguments


def without_references(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Put each definition where it is used, since some chat templates do not follow `$ref`.

    A definition that holds itself has to stay.
    """
    if not (defined := schema.get("$defs")):
        return {**schema}
    recursive = set()

    def resolved(node: Any, within: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [resolved(each, within) for each in node]
        if not isinstance(node, Mapping):
            return node
        own = {key: resolved(value, within) for key, value in node.items()}
        name = str(own.get("$ref")).removeprefix("#/$defs/")
        if name in within:
            recursive.add(name)
        if name in within or name not in defined:
            return own
        del own["$ref"]
        return {**resolved(defined[name], (*within, name)), **own}

    whole = resolved({key: value for key, value in schema.items() if key != "$defs"}, ())
    return {**whole, "$defs": defined} if recursive else whole


def typed(text: str, parameter: str, definition: Mapping[str, Any]) -> Any:
    """The value of an argument that was written with no quotes, as in XML.

    It is text if the tool takes text there, and otherwise JSON if it can be.
    """
    properties = without_references(definition.get("parameters") or {}).get("properties") or {}
    types = _types(properties.get(parameter))
    if "string" in types and not ("null" in types and text in ("null", "None")):
        return text
    try:
        return read_json(text)
    except ValueError:
        return _PYTHON_WORDS.get(text, text)


def _types(schema: object) -> list[Any]:
    if not isinstance(schema, Mapping):
        return []
    own = schema.get("type")
    options = [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())]
    others = [each for option in options for each in _types(option)]
    if schema.get("enum") and all(isinstance(each, str) for each in schema["enum"]):
        others.append("string")
    return [*own, *others] if isinstance(own, list) else [own, *others]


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
