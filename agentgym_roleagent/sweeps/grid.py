"""Turns arms, varied settings and seeds into named runs."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agentgym_roleagent._functions import Function
from agentgym_roleagent._keys import without_keys
from agentgym_roleagent._support import digest
from agentgym_roleagent.report.arms import setting_text
from agentgym_roleagent.settings.base import flatten, plain
from agentgym_roleagent.settings.recipe import Recipe, load_config
from agentgym_roleagent.settings.training import Config
from agentgym_roleagent.settings.trust import refuse_hidden_keys

Changes = Mapping[str, Any]
Values = Mapping[str, Iterable[Any]]

_LONGEST_FOLDER, _MOST_ARMS = 80, 10_000


@dataclass(frozen=True, slots=True)
class Arm:
    """Runs that differ only in their seeds."""

    label: str
    """What the user called it, if anything."""
    changes: Changes
    values: Changes
    """One of each setting that is varied or tuned."""
    seeds: Sequence[int]

    @classmethod
    def named(cls, label: str, changes: Changes, seeds: Sequence[int]) -> "Arm":
        """`changes` may have "seeds", which take the place of the sweep's."""
        settings = {**changes}
        if "seeds" in settings:
            [seeds] = listed({f"seeds in {label}": settings.pop("seeds")}).values()
        return cls(label, settings, {}, seeds)

    @property
    def name(self) -> str:
        shown = [
            text if key == "algorithm" else f"{key}={text}"
            for key, text in self.shown_values.items()
        ]
        return " ".join(filter(None, [self.label, *shown])) or "recipe"

    @property
    def shown_values(self) -> dict[str, Any]:
        return {key: _shown(key, value) for key, value in self.values.items()}

    def with_each(self, values: Values) -> list["Arm"]:
        """One for each combination."""
        combinations = itertools.islice(itertools.product(*values.values()), _MOST_ARMS + 1)
        arms = [
            replace(self, values={**self.values, **dict(zip(values, each, strict=True))})
            for each in combinations
        ]
        if len(arms) > _MOST_ARMS:
            raise ValueError(f"A sweep can have at most {_MOST_ARMS:,} combinations of values.")
        return arms


@dataclass(frozen=True, slots=True)
class Job:
    arm: Arm
    config: Config
    folder: Path

    @property
    def name(self) -> str:
        return f"{self.arm.name}, seed {self.config.seed}"


def listed(values: Values | None) -> dict[str, list[Any]]:
    lists = {}
    for key, each in (values or {}).items():
        if isinstance(each, str | Mapping) or not isinstance(each, Iterable):
            raise ValueError(f"{key} needs a list of values to try; got {each!r}.")
        if not (own := plain([*each])):
            raise ValueError(f"{key} has no value to try.")
        lists[key] = own
    return lists


def with_controls(arms: Sequence[Arm], baseline: str) -> list[Arm]:
    """The baseline also gets the other arms' seeds, so that every run has a partner."""
    seeds = dict.fromkeys(seed for arm in arms for seed in arm.seeds)
    return [
        replace(arm, seeds=[*arm.seeds, *(seed for seed in seeds if seed not in arm.seeds)])
        if arm.name == baseline
        else arm
        for arm in arms
    ]


def jobs_for(
    recipe: Recipe, shared: Sequence[Changes], arms: Sequence[Arm], out: Path
) -> list[Job]:
    """An arm's seeds come together, so runs that start at once need different warm starts."""
    jobs = [job for arm in arms for job in _of_an_arm(recipe, shared, arm, out)]
    folders: dict[str, Job] = {}
    for job in jobs:
        if folders.setdefault(job.folder.name.lower(), job) is not job:
            raise ValueError(f"The sweep has {job.name} twice. Give each value and seed once.")
    return jobs


def _of_an_arm(recipe: Recipe, shared: Sequence[Changes], arm: Arm, out: Path) -> Iterator[Job]:
    changes = [*shared, arm.changes, arm.values]
    if any("seed" in flatten(each) for each in changes):
        raise ValueError("A sweep has no setting seed. Give --seeds, or seeds=0-9 in an arm.")
    for seed in arm.seeds:
        try:
            config = load_config(recipe, changes=[*changes, {"seed": seed}])
            config.stored()
            refuse_hidden_keys(config)
            if config.only_imitates:
                raise ValueError("A sweep compares held-out success, so it needs an env.")
        except ValueError as error:
            raise ValueError(f"{arm.name}: {error}") from None
        yield Job(arm, config, out / f"{_folder_name(arm.name)}-seed{seed}")


def _folder_name(name: str) -> str:
    """It depends on this arm alone, so a sweep can be resumed with further arms."""
    safe = re.sub(r"[^\w.=+ -]|^\W", "_", name)[:_LONGEST_FOLDER]
    return re.sub("[ =]", "-", safe) + ("" if safe == name else f"-{digest(name)[:6]}")


def _shown(key: str, value: Any) -> Any:
    if callable(value):
        return Function.of(value).name
    if type(value) in (int, float):
        return value
    return setting_text(without_keys(value, key.rpartition(".")[2]))
