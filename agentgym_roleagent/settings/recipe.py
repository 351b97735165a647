"""Reads a recipe, and the settings that override it, into a `Config`."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from agentgym_roleagent._storage import read_toml, reading
from agentgym_roleagent._support import did_you_mean
from agentgym_roleagent.settings.algorithms import ALGORITHMS
from agentgym_roleagent.settings.base import assign, plain, put
from agentgym_roleagent.settings.training import Config

Recipe: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | None

DEMO_RECIPE = Path(__file__).with_name("recipes") / "demo.toml"
_OWN_FILES = tuple(sorted(each.stem for each in DEMO_RECIPE.parent.glob("*-*.toml")))
BUILT_IN = (*ALGORITHMS, *_OWN_FILES)
_ABLATION_RECIPE = DEMO_RECIPE.with_name("ablation.toml")


def load_config(
    recipe: Recipe = None, overrides: Sequence[str] = (), changes: Sequence[Mapping[str, Any]] = ()
) -> Config:
    """`recipe` is a file, a built-in name or a dict. With none, this gives the demo.

    `overrides` are `key=value`, and each of `changes` has dotted keys. Later ones win.
    """
    if isinstance(recipe, Mapping):
        settings = _extended(_change({}, recipe), Path(), ())
    else:
        settings = _read(Path(recipe or DEMO_RECIPE))
    for override in overrides:
        assign(override, settings)
    for each in changes:
        _change(settings, each)
    return Config.read(settings)


def _read(recipe: Path, extended_by: tuple[Path, ...] = ()) -> dict[str, Any]:
    if not recipe.is_file() and str(recipe) in ALGORITHMS:
        return {**_read(_ABLATION_RECIPE), "algorithm": str(recipe)}
    if not recipe.is_file() and str(recipe) in _OWN_FILES:
        recipe = DEMO_RECIPE.with_name(f"{recipe}.toml")
    if not recipe.exists():
        hint = did_you_mean(str(recipe), BUILT_IN)
        raise FileNotFoundError(
            f"There is no recipe {recipe}. Give a file, or one of {', '.join(BUILT_IN)}.{hint}"
        )
    if recipe.resolve() in extended_by:
        raise ValueError(f"{recipe} extends itself.")
    with reading(recipe, "valid TOML in UTF-8"):
        settings = read_toml(recipe)
    return _extended(settings, recipe.parent, (*extended_by, recipe.resolve()))


def _extended(
    settings: dict[str, Any], folder: Path, extended_by: tuple[Path, ...]
) -> dict[str, Any]:
    if "extends" not in settings:
        return settings
    name = str(settings.pop("extends"))
    base = Path(name) if name in BUILT_IN else folder / name
    return _merge(_read(base, extended_by), settings)


def _change(settings: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A section that is given as a dict adds to what is there."""
    for key, value in plain(changes).items():
        if isinstance(value, dict) and value and _is_a_section(key):
            _change(settings, {f"{key}.{name}": each for name, each in value.items()})
        else:
            put(key, value, settings)
    return settings


def _is_a_section(key: str) -> bool:
    """Any other dict is one value, such as an argument of an env, and stays as it is."""
    return "." not in key or re.fullmatch(r"(eval\.)?env(\.mix(\.[^.]+)?)?", key) is not None


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_sections = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merge(base[key], value) if both_sections else value
    return merged
