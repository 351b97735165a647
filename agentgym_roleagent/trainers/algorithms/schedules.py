"""Chooses each iteration's tasks. Each env of a run has a schedule, and its weight's share."""

import itertools
import json
import math
import random
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from agentgym_roleagent._functions import Function, FunctionError, check_signature, wrong_result
from agentgym_roleagent._support import derive_seed, shuffled_for_ever
from agentgym_roleagent.rollout.suite import Source, Suite
from agentgym_roleagent.settings.base import plain
from agentgym_roleagent.settings.training import RolloutConfig
from agentgym_roleagent.trainers.algorithms.aiw import Steered
from agentgym_roleagent.types import Group, Task

_METHODS = {
    "draw": ("iteration", "count"),
    "learn": ("iteration", "episodes"),
    "save": ("folder",),
    "load": ("folder",),
}
"""A schedule's methods, with their arguments. Only the first is required."""


class Uniform:
    """Every task in turn, in shuffled passes."""

    def __init__(self, tasks: Sequence[Task], seed: int) -> None:
        self._tasks, self._seed = tasks, derive_seed(seed, "tasks")

    def draw(self, iteration: int, count: int) -> list[Task]:
        stream = shuffled_for_ever(self._tasks, self._seed)
        return list(itertools.islice(stream, (iteration - 1) * count, iteration * count))


def own_schedule(make: Function, source: Source) -> Any:
    schedule = make.check("schedule", "tasks")(source.tasks)
    if not hasattr(schedule, "draw"):
        raise wrong_result("schedule", make, "an object with draw(iteration, count)", schedule)
    for name, arguments in _METHODS.items():
        if hasattr(schedule, name):
            check_signature(getattr(schedule, name), f"{make.name}'s {name}", *arguments)
    if hasattr(schedule, "save") != hasattr(schedule, "load"):
        raise FunctionError(f"The schedule {make.name} needs both save and load, or neither.")
    return schedule


def most_tasks(suite: Suite, count: int) -> dict[str, int]:
    """How many of an iteration's `count` tasks each env may have to give."""
    total = sum(source.weight for source in suite.sources.values())
    return {
        name: math.ceil(round(count * source.weight / total, 9))
        for name, source in suite.sources.items()
    }


class Schedules:
    def __init__(
        self, suite: Suite, make: Callable[[Source], Any], settings: RolloutConfig, seed: int
    ) -> None:
        self._suite, self._seed = suite, seed
        self._count, self._rounds = settings.tasks, settings.rounds
        self._schedules = {name: make(source) for name, source in suite.sources.items()}
        self._known = {task.id: task for task in suite.tasks}

    def draw(self, iteration: int) -> list[Task]:
        """The tasks of the first round, and then those that any further rounds may take.

        A schedule is asked for the same count every time, and the last may go unused.
        """
        first, further = list[Task](), list[Task]()
        most = most_tasks(self._suite, self._count)
        for name, count in zip(self._schedules, self._counts(iteration), strict=True):
            asked = min(most[name] * self._rounds, len(self._suite.sources[name].tasks))
            own = itertools.cycle(self._checked_draw(name, iteration, asked))
            first += itertools.islice(own, count)
            further += itertools.islice(own, count * (self._rounds - 1))
        # A round takes only as many as it needs, and each env must keep its share of those.
        random.Random(derive_seed(self._seed, "rounds", iteration)).shuffle(further)
        return first + further

    def _checked_draw(self, name: str, iteration: int, count: int) -> list[Task]:
        draw = self._schedules[name].draw
        drawn = draw(iteration, count)
        listed = list(drawn) if isinstance(drawn, Iterable) else []
        # By id, since an episode's task may have a fuller description than the list's.
        found = (self._known.get(each.id) for each in listed if isinstance(each, Task))
        own = [each for each in found if each and self._suite.source_of(each).name == name]
        if not len(own) == len(listed) == count:
            raise wrong_result("method", draw, f"{count} of the schedule's tasks", drawn)
        return own

    def learn(self, iteration: int, groups: Sequence[Group]) -> dict[str, Any] | None:
        """Return what to log, or None if no schedule learns."""
        logs: dict[str, Any] = {}
        for name, learn in self._with("learn"):
            own = [each for each in groups if self._suite.source_of(each.task).name == name]
            if isinstance(schedule := self._schedules[name], Steered):
                schedule.hear(own)
            episodes = [episode for group in own for episode in group.episodes]
            logs[name] = _loggable(learn, learn(iteration, episodes) or {})
        if not logs:
            return None
        return {"schedule_by_env": logs} if self._suite.is_mix else {**logs[""]}

    def save(self, checkpoint: Path) -> None:
        for name, save in self._with("save"):
            self._folder(checkpoint, name).mkdir(exist_ok=True)
            save(self._folder(checkpoint, name))

    def load(self, checkpoint: Path) -> None:
        for name, load in self._with("load"):
            load(self._folder(checkpoint, name))
        if self._with("learn") and not self._with("load"):
            warnings.warn("The schedule has no save and load, so it starts afresh.", stacklevel=1)

    def _with(self, method: str) -> list[tuple[str, Any]]:
        having = ((name, getattr(each, method, None)) for name, each in self._schedules.items())
        return [(name, bound) for name, bound in having if bound is not None]

    def _counts(self, iteration: int) -> list[int]:
        """Each env gets its share, rounded up or down by a draw that keeps the mean exact."""
        weights = np.cumsum([source.weight for source in self._suite.sources.values()])
        offset = random.Random(derive_seed(self._seed, "mix", iteration)).random()
        ends = np.floor(self._count * (weights / weights[-1]) + offset)
        return [int(count) for count in np.diff(ends, prepend=0)]

    @staticmethod
    def _folder(checkpoint: Path, name: str) -> Path:
        return checkpoint / f"schedule-{name}" if name else checkpoint


def _loggable(learn: Callable[..., Any], figures: object) -> Any:
    try:
        if isinstance(figures, Mapping):
            return json.loads(json.dumps(plain(figures)), parse_constant=lambda _: None)
    except TypeError:
        pass
    raise wrong_result("method", learn, "None, or a dict of numbers to log", figures)
