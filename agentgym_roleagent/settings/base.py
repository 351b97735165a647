"""What all settings share: how they are typed in, checked, stored and compared."""

import datetime
import os
import tomllib
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from agentgym_roleagent._functions import Function, is_function_name
from agentgym_roleagent._keys import without_keys
from agentgym_roleagent._support import did_you_mean
from agentgym_roleagent.envs.factory import with_functions

Count = Annotated[int, Field(ge=1)]
Whole = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Name = Annotated[str, Field(min_length=1)]
OwnFunction = Annotated[Function, BeforeValidator(Function.of)]
Env = Annotated[dict[str, Any], AfterValidator(with_functions)]
OneOrMany = BeforeValidator(lambda value: value if isinstance(value, list) else [value])


def _history(value: object) -> object:
    if isinstance(value, str) and value.strip().lower() == "all":
        return "all"
    if type(value) is not int or value < 0:
        raise ValueError(f"Give a whole number of turns, 0 or more, or all; got {value!r}.")
    return value


History = Annotated[int | Literal["all"], BeforeValidator(_history)]

FREE_FORM = ("env", "eval", "extra_body")
_INCIDENTAL = {
    "iterations",
    "save_every",
    "eval.every",
    "eval.final_repeats",
    "model.device",
    "model.precision",
    "model.compile",
    "rollout.batch_size",
    "rollout.engine",
    "rollout.vllm_memory",
    "update.microbatch_size",
    "update.microbatch_tokens",
    "model.gradient_checkpointing",
    "parallel",
    "log_to",
    "base_url",
    "send_seed",
    "judge_url",
    "judge_key",
    "editact.base_url",
}
_INCIDENTAL_TO_AN_ENV = {
    "step_timeout",
    "data_dir",
    "workers",
    "timeout",
    "device",
    "user_url",
    "user_key",
}


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, arbitrary_types_allowed=True
    )

    @classmethod
    def read(cls, settings: Mapping[str, Any]) -> Self:
        """Any mistakes become one error, with a line for each."""
        try:
            return cls.model_validate(plain(settings))
        except ValidationError as error:
            raise ValueError("\n".join(map(cls._explain, error.errors()))) from None

    @classmethod
    def dotted_keys(cls) -> list[str]:
        keys = []
        for name, field in cls.model_fields.items():
            keys.append(name)
            if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
                keys += [f"{name}.{key}" for key in field.annotation.dotted_keys()]
        return keys

    def stored(self, *, with_unset: bool = False) -> dict[str, Any]:
        """As a file holds it: each function by its name, and no key."""
        return storable(_by_name(self.model_dump(exclude_none=not with_unset), "", with_unset))

    def differences(self, now: Self, but: Collection[str] = ()) -> str:
        """In words. "" if there are none that matter, `but` those keys."""
        old, new = (flatten(each.stored(with_unset=True)) for each in (self, now))
        return "; ".join(
            f"{key} was {_shown(old.get(key))}, and is now {_shown(new.get(key))}"
            for key in {**old, **new}
            if old.get(key) != new.get(key) and not (is_incidental(key) or key in but)
        )

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            known = cls.dotted_keys()
            elsewhere = [each for each in known if each.endswith(f".{problem['loc'][-1]}")]
            hint = did_you_mean(key, elsewhere) or did_you_mean(key, known)
            return f"Unknown setting {key}.{hint}"
        if problem["type"] == "missing":
            return f"The setting {'model.name' if key == 'model' else key} is required."
        if problem["type"] == "value_error":
            cause = str(problem["ctx"]["error"])
            return f"{key}: {cause}" if key else cause
        return f"{key}: {problem['msg']}; got {problem['input']!r}."


def storable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Only the free-form settings can hold a key."""
    return {
        name: without_keys(value) if name in FREE_FORM else value
        for name, value in settings.items()
    }


def is_incidental(key: str) -> bool:
    """Whether a setting changes how long or where a run goes on, and not what it computes."""
    of_an_env = key.startswith(("env.", "eval.env."))
    return key in _INCIDENTAL or (of_an_env and key.rpartition(".")[2] in _INCIDENTAL_TO_AN_ENV)


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Give nested sections dotted keys, as on the command line."""
    flat = {}
    for key, value in settings.items():
        nested = isinstance(value, Mapping)
        flat.update(flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value})
    return flat


def plain(value: Any) -> Any:
    """A copy in which paths, tuples and NumPy's numbers are what a recipe would have."""
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value


def put(key: str, value: Any, settings: dict[str, Any]) -> None:
    """Set a dotted key. None takes it out, which leaves the default. An id replaces a function."""
    *sections, name = key.strip().split(".")
    for section in sections:
        inner = settings.setdefault(section, {})
        if callable(inner) or (isinstance(inner, str) and is_function_name(inner)):
            # The key is an argument of that function.
            inner = settings[section] = {"function": inner}
        settings = inner
        if not isinstance(settings, dict):
            raise ValueError(f"Cannot set {key}: {section} is a value, not a section.")
    if value is None:
        settings.pop(name, None)
    else:
        settings[name] = value
        if name == "id":
            settings.pop("function", None)


def key_and_text(assignment: str) -> tuple[str, str]:
    key, equals, text = assignment.partition("=")
    if not equals or not key:
        raise ValueError(f"A setting has the form key=value; got {assignment!r}.")
    return key.strip(), text


def assign(assignment: str, settings: dict[str, Any]) -> None:
    key, text = key_and_text(assignment)
    put(key, value_of(text), settings)


def read_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for assignment in assignments:
        assign(assignment, settings)
    return settings


def value_of(text: str) -> Any:
    """Read TOML, allowing for the quotes that a shell removes and for Python's True and False."""
    literal = text.lower() if text in ("True", "False") else text
    try:
        return tomllib.loads(f"value = {literal}")["value"]
    except tomllib.TOMLDecodeError:
        if text.startswith("[") and text.endswith("]"):
            return [value_of(item.strip()) for item in text[1:-1].split(",")]
        return text


def _shown(value: object) -> str:
    return "not set" if value is None else repr(value)


def _by_name(value: Any, key: str, with_unset: bool) -> Any:
    if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
        return {name: _by_name(each, f"{key}.{name}", with_unset) for name, each in value.items()}
    if isinstance(value, list):
        return [_by_name(each, key, with_unset) for each in value]
    if isinstance(value, Function):
        if not value.arguments:
            return value.name
        return {"function": value.name, **_by_name(without_keys(value.arguments), key, with_unset)}
    if isinstance(value, str | int | float | datetime.date | datetime.time) or (
        value is None and with_unset
    ):
        return value
    raise ValueError(
        f"{key[1:]} is {value!r:.80}, which cannot be stored with the settings. Give it "
        "inside a function of your own, such as one that makes the env."
    )
