"""Reads a TOML recipe and `key=value` overrides into a `Config`."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from agentgym_roleagent._settings import ALGORITHMS, assign
from agentgym_roleagent._support import did_you_mean
from agentgym_roleagent.trainers.config import Config, Section

DEMO_RECIPE = Path(__file__).with_name("demo.toml")
_ABLATION_RECIPE = DEMO_RECIPE.with_name("ablation.toml")


def load_config(recipe: Path | None = None, overrides: Sequence[str] = ()) -> Config:
    """`recipe` is a file, or an algorithm's name. With none, this gives the demo."""
    settings = _read(recipe or DEMO_RECIPE)
    for override in overrides:
        assign(override, settings)
    try:
        return Config.model_validate(settings)
    except ValidationError as error:
        raise ValueError("\n".join(map(_explain, error.errors()))) from None


def _read(recipe: Path, extended_by: tuple[Path, ...] = ()) -> dict[str, Any]:
    if not recipe.is_file() and str(recipe) in ALGORITHMS:
        return {**_read(_ABLATION_RECIPE), "algorithm": str(recipe)}
    if not recipe.exists():
        hint = did_you_mean(str(recipe), ALGORITHMS)
        raise FileNotFoundError(
            f"There is no recipe {recipe}. Give a file, or one of {', '.join(ALGORITHMS)}.{hint}"
        )
    if recipe.resolve() in extended_by:
        raise ValueError(f"{recipe} extends itself.")
    try:
        settings = tomllib.loads(recipe.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{recipe} is not valid TOML in UTF-8: {error}") from None
    if "extends" not in settings:
        return settings
    name = str(settings.pop("extends"))
    base = Path(name) if name in ALGORITHMS else recipe.parent / name
    return _merge(_read(base, (*extended_by, recipe.resolve())), settings)


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_sections = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both_sections else value
    return merged


def _explain(problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        known = _keys(Config)
        elsewhere = [each for each in known if each.endswith(f".{problem['loc'][-1]}")]
        return f"Unknown setting {key}.{did_you_mean(key, elsewhere) or did_you_mean(key, known)}"
    if problem["type"] == "missing":
        return f"The setting {'model.name' if key == 'model' else key} is required."
    if not key:
        return str(problem["ctx"]["error"])
    return f"{key}: {problem['msg']}; got {problem['input']!r}."


def _keys(section: type[Section]) -> list[str]:
    keys = []
    for name, field in section.model_fields.items():
        keys.append(name)
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            keys += [f"{name}.{key}" for key in _keys(field.annotation)]
    return keys
