"""A Python function as a tool: its definition, and a call with a model's arguments."""

import asyncio
import functools
import inspect
import re
import textwrap
import typing
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

import pydantic
import pydantic_core

_SECTION = re.compile(r"^(?:Args|Arguments|Returns|Raises|Examples?):\s*$", re.MULTILINE)
_ARGUMENTS = re.compile(r"^(?:Args|Arguments):\s*\n((?:[ \t].*\n?|\n)*)", re.MULTILINE)
_ARGUMENT = re.compile(r"^(\w+)(?: \(.*?\))?:(.*(?:\n[ \t].*)*)", re.MULTILINE)


class BadCallError(ValueError):
    """The arguments do not suit the tool."""


class Tool:
    def __init__(self, function: Callable[..., Any]) -> None:
        plain = function.func if isinstance(function, functools.partial) else function
        self.name: str = getattr(plain, "__name__", "")
        if not callable(function) or not self.name.isidentifier():
            raise ValueError(f"A tool must be a function that has a name; got {function!r:.80}.")
        bound = function.keywords if isinstance(function, functools.partial) else {}
        parameters = inspect.signature(function).parameters
        self._function, self._takes_task = function, "task" in parameters
        hints, manual = typing.get_type_hints(plain, include_extras=True), inspect.getdoc(plain)
        notes, fields = _notes(manual or ""), dict[str, Any]()
        for name, each in parameters.items():
            if each.kind is each.POSITIONAL_ONLY:
                raise ValueError(f"The tool {self.name} must take {name} by name.")
            if name in ("task", *bound) or each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                continue
            note: dict[str, Any] = {"description": notes[name]} if name in notes else {}
            default = ... if each.default is each.empty else each.default
            # Under an alias, an argument may be called `json` or `copy`, as pydantic's own are.
            field = pydantic.Field(default, alias=name, **note)
            fields[f"argument_{name}"] = hints.get(name, Any), field
        rules = pydantic.ConfigDict(extra="forbid", coerce_numbers_to_str=True)
        try:
            self._arguments = pydantic.create_model(self.name, __config__=rules, **fields)
            schema = self._arguments.model_json_schema()
        except pydantic.PydanticUserError:
            raise ValueError(f"The tool {self.name} takes a type that JSON cannot hold.") from None
        for part in (schema, *schema["properties"].values()):
            part.pop("title", None)
        about = _SECTION.split(manual or "")[0].strip()
        definition = {"name": self.name, "description": about, "parameters": schema}
        self.schema = {"type": "function", "function": definition}

    def __call__(self, arguments: Mapping[str, Any], task: dict[str, Any]) -> str:
        try:
            checked = self._arguments.model_validate(arguments)
        except pydantic.ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise BadCallError("; ".join(faults)) from None
        given = {name.removeprefix("argument_"): value for name, value in checked}
        result = finished(self._function(**given, **({"task": task} if self._takes_task else {})))
        if isinstance(result, str):
            return result
        return pydantic_core.to_json(result, fallback=str).decode()


def finished(result: Any) -> Any:
    """What a function gave, or will give if it is `async`."""
    return asyncio.run(result) if isinstance(result, Coroutine) else result


def _notes(manual: str) -> dict[str, str]:
    section = _ARGUMENTS.search(manual)
    listed = _ARGUMENT.findall(textwrap.dedent(section[1])) if section else []
    return {name: " ".join(text.split()) for name, text in listed}
