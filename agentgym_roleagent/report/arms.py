"""Sorts runs into arms, whose runs differ only in their seeds, and names each arm."""

import collections
import statistics
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from agentgym_roleagent.report.runs import Run
from agentgym_roleagent.runs.reader import default_settings
from agentgym_roleagent.settings.algorithms import ALGORITHMS, implied
from agentgym_roleagent.settings.base import is_incidental

_PARTS = ("wia", "aiw", "cope", "editact")
_OF_HINDSIGHT = ("aiw.hindsight", "aiw.achieved")
_IGNORED = {"seed", "algorithm", *(f"{part}.enabled" for part in _PARTS)}


def into_arms(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """An arm's name is its method, and the settings in which it departs from the other arms."""
    settings = [
        {key: setting_text(value) for key, value in run.settings.items() if _sets_apart(key)}
        for run in runs
    ]
    for number in _warm_started_by_seed(runs):
        settings[number]["model.name"] = "warm-started"
    names = [_method(run) for run in runs]
    for key in dict.fromkeys(key for each in settings for key in each):
        # A run of an earlier release stored none of the settings that came later.
        default = default_settings(training=True).get(key)
        values = {
            number: each.get(key, "unset" if default is None else setting_text(default))
            for number, each in enumerate(settings)
            if _applies(key, runs[number])
        }
        usual = statistics.mode(values.values()) if values else None
        for number, value in values.items():
            names[number] += f" {key}={value}" if value != usual else ""

    arms = collections.defaultdict[str, list[Run]](list)
    for name, run in zip(names, runs, strict=True):
        if twin := next((other for other in arms[name] if other.seed == run.seed), None):
            raise ValueError(
                f"{twin.path} and {run.path} have the same settings and seed; leave one out."
            )
        arms[name].append(run)
    return dict(arms)


def _sets_apart(key: str) -> bool:
    return key == "iterations" or not (key in _IGNORED or is_incidental(key))


def _method(run: Run) -> str:
    advantage = ALGORITHMS[run.settings["algorithm"]].advantage
    parts = tuple(part for part in _PARTS if run.settings.get(f"{part}.enabled"))
    named = (
        name
        for name, each in ALGORITHMS.items()
        if (each.advantage, each.parts) == (advantage, parts)
    )
    method = next(named, "+".join([advantage, *parts]))
    return f"{method}+hindsight" if run.settings.get("aiw.hindsight") else method


def _applies(key: str, run: Run) -> bool:
    """A setting that only follows from the method or the loss says nothing more."""
    settings, section = run.settings, key.partition(".")[0]
    defaults = implied(settings["algorithm"], settings.get("update.loss"))
    if key in defaults and defaults[key] == settings.get(key):
        return False
    if key in _OF_HINDSIGHT:
        return bool(settings.get("aiw.hindsight"))
    if key == "advantage.prediction_weight":
        section = "wia"
    return section not in _PARTS or bool(settings.get(f"{section}.enabled"))


def _warm_started_by_seed(runs: Sequence[Run]) -> list[int]:
    """The runs that start from another run's `model` folder, if each seed has just one such."""
    starts = {
        number: (run.seed, name)
        for number, run in enumerate(runs)
        if PurePath(name := str(run.settings.get("model.name"))).name == "model"
    }
    return [*starts] if len({*starts.values()}) == len(dict(starts.values())) else []


def setting_text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(setting_text, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)
