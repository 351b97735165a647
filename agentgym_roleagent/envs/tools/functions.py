"""A Python function as a tool: its definition, and a call with a model's arguments."""

import functools
import inspect
import json
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any

import docstring_parser
import pydantic
import pydantic_core

from agentgym_roleagent._event_loop import finished
from agentgym_roleagent.response.tool_schemas import without_references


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
        hints, fields = typing.get_type_hints(plain, include_extras=True), dict[str, Any]()
        manual = docstring_parser.parse(inspect.getdoc(plain) or "")
        notes = {
            each.arg_name: " ".join((each.description or "").split()) for each in manual.params
        }
        for name, each in parameters.items():
            if each.kind is each.POSITIONAL_ONLY:
                raise ValueError(f"The tool {self.name} must take {name} by name.")
            if name in ("task", *bound) or each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                continue
            note: dict[str, Any] = {"description": notes[name]} if name in notes else {}
            default = ... if each.default is each.empty else each.default
            # Under an alias, an argument may be called `json` or `copy`, as pydantic's own are.
            kind = Annotated[hints.get(name, Any), pydantic.Field(alias=name, **note)]  # type: ignore[valid-type]
            fields[f"argument_{name}"] = kind, default
        rules = pydantic.ConfigDict(extra="forbid", coerce_numbers_to_str=True)
        try:
            self._arguments = pydantic.create_model(self.name, __config__=rules, **fields)
            schema = without_references(self._arguments.model_json_schema())
        except pydantic.PydanticUserError:
            raise ValueError(f"The tool {self.name} takes a type that JSON cannot hold.") from None
        for part in (schema, *schema["properties"].values()):
            part.pop("title", None)
        about = (manual.description or "").strip()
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
        return _as_text(result)


def _as_text(result: Any) -> str:
    if not isinstance(result, str):
        result = pydantic_core.to_jsonable_python(result, fallback=_whole)
    if isinstance(result, str):
        return result
    return json.dumps(result, ensure_ascii=False, separators=(",", ":"))


def _whole(value: Any) -> Any:
    """What JSON can hold of a value. `str` would cut a table or an array short."""
    if hasattr(value, "to_csv"):
        # pandas, whose index says nothing if it only counts the rows.
        return value.to_csv(index=not value.index.equals(value.reset_index(drop=True).index))
    for method in ("write_csv", "to_pylist", "tolist", "to_list"):
        if hasattr(value, method):
            return getattr(value, method)()
    if hasattr(value, "keys") and hasattr(value, "__getitem__"):
        return dict(value)
    return list(value) if isinstance(value, Collection) else str(value)
