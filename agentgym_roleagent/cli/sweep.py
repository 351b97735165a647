"""`roleagent sweep`."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from agentgym_roleagent.cli.errors import plain_errors
from agentgym_roleagent.cli.train import RecipeAndSettings, split_recipe

_VALUES = "KEY=A,B"
# A comma inside brackets, braces or quotes belongs to its value.
_VALUE = re.compile(r"""(?:\[[^\]]*\]|\{[^}]*\}|"[^"]*"|'[^']*'|[^,])+""")


def sweep(
    out: Annotated[Path, typer.Option(help="A new folder, or that of the sweep to resume.")],
    arguments: RecipeAndSettings = None,
    vary: Annotated[
        list[str] | None, typer.Option(metavar=_VALUES, help="Values to try. May be repeated.")
    ] = None,
    arm: Annotated[
        list[str] | None,
        typer.Option(
            metavar="'NAME: KEY=VALUE ...'",
            help="A named arm, which may have its own seeds=0-9. May be repeated.",
        ),
    ] = None,
    seeds: Annotated[str, typer.Option(help="Such as 0,1,2 or 0-9.")] = "0,1,2",
    tune: Annotated[
        list[str] | None,
        typer.Option(metavar=_VALUES, help="Values of which each arm takes its best."),
    ] = None,
    tune_on: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="What gives the tuning runs other tasks."),
    ] = None,
    tune_seeds: Annotated[str, typer.Option(help="Those of the tuning runs.")] = "1000,1001",
    baseline: Annotated[
        str | None, typer.Option(help="The arm to measure from. Default: the first.")
    ] = None,
    difference: Annotated[
        float, typer.Option(help="The gap in success that matters, in points.")
    ] = 4.0,
    jobs: Annotated[
        int | None, typer.Option(help="Runs at a time. Default: one a GPU, or else one a core.")
    ] = None,
) -> None:
    """Train several settings with several seeds, and compare them. The same command resumes."""
    from agentgym_roleagent.sweeps import sweep

    recipe, overrides = split_recipe(arguments)
    with plain_errors():
        rows = sweep.sweep(
            recipe,
            out,
            settings=_changes(overrides),
            vary=_values(vary or []),
            arms=_arms(arm or []),
            seeds=_seeds(seeds),
            tune=_values(tune or []),
            tune_on=_changes(tune_on or []),
            tune_seeds=_seeds(tune_seeds),
            baseline=baseline,
            difference=difference,
            jobs=jobs,
        )
    if any(row["error"] for row in rows):
        raise typer.Exit(1)


def _changes(assignments: list[str]) -> dict[str, Any]:
    from agentgym_roleagent.settings.base import key_and_text, value_of

    return {key: value_of(text) for key, text in map(key_and_text, assignments)}


def _values(assignments: list[str]) -> dict[str, list[Any]]:
    from agentgym_roleagent.settings.base import key_and_text, value_of

    values: dict[str, list[Any]] = {}
    for key, text in map(key_and_text, assignments):
        items = filter(None, map(str.strip, _VALUE.findall(text)))
        values.setdefault(key, []).extend(map(value_of, items))
    return values


def _arms(texts: list[str]) -> dict[str, dict[str, Any]]:
    from agentgym_roleagent.settings.base import key_and_text

    arms = {}
    for text in texts:
        name, _, assignments = map(str.strip, text.partition(":"))
        if not name or "=" in name:
            raise ValueError(f"An arm has the form 'NAME: key=value ...'; got {text!r}.")
        if name in arms:
            raise ValueError(f"Two arms are named {name}.")
        words = shlex.split(assignments)
        arms[name] = _changes(words)
        if seeds := dict(map(key_and_text, words)).get("seeds"):
            arms[name]["seeds"] = _seeds(seeds)
    return arms


def _seeds(text: str) -> list[int]:
    seeds: list[int] = []
    for item in re.findall(r"[^,;\s]+", text):
        if not (found := re.fullmatch(r"([0-9]+)(?:-([0-9]{1,4}))?", item)):
            raise ValueError(f"Give seeds as 0,1,2 or 0-9; got {text!r}.")
        seeds += range(int(found[1]), int(found[2] or found[1]) + 1)
    return seeds
