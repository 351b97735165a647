"""Puts an algorithm together from its settings, and checks all that its functions return."""

import dataclasses
import functools
import importlib
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from agentgym_roleagent._functions import Function, FunctionError, wrong_result
from agentgym_roleagent.chat.messages import is_messages
from agentgym_roleagent.display import for_terminal
from agentgym_roleagent.envs.base import EpisodeError
from agentgym_roleagent.envs.outages import is_outage
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.settings.algorithms import ALGORITHMS
from agentgym_roleagent.settings.training import Config
from agentgym_roleagent.trainers.algorithms import (
    cope,
    dynamic,
    progpo,
    teaching,
    wia,
)
from agentgym_roleagent.types import Episode, Target

Episodes: TypeAlias = tuple[Episode, ...]

_OBJECTIVE_WEIGHT = 0.1


@dataclass(frozen=True, slots=True)
class Objective:
    name: str
    """What the keys of its metrics begin with."""
    functions: Sequence[Callable[[list[Episodes]], Any]]
    weight: float
    joint: bool = True
    """Whether it is part of the policy's optimiser steps, or has its own after them."""
    strength: Callable[[Sequence[Episode]], float] = lambda episodes: 1.0
    """The share of `weight` that it has in an iteration which played these episodes."""

    def targets(self, groups: list[Episodes]) -> list[Target]:
        targets: list[Target] = []
        for function in self.functions:
            result = function(list(groups))
            if not isinstance(result, Iterable):
                raise wrong_result("objective", function, "a list of types.Target", result)
            for target in result:
                if not _is_sound(target):
                    wanted = "types.Target(prompt, reply, weight), with no weight below 0"
                    raise wrong_result("objective", function, wanted, target)
                if target.weight:
                    targets.append(target)
        return targets


@dataclass(frozen=True, slots=True)
class Algorithm:
    advantage: Callable[[Episodes], Any]
    reward: Function | None
    keep_group: Function | None
    objectives: tuple[Objective, ...]
    progress_weight: float
    verdicts: teaching.Verdicts
    needs_a_signal: bool

    @classmethod
    def of(cls, config: Config, suite: Suite) -> Self:
        own, update = config.advantage, config.update
        for role, function, arguments in (
            ("reward", own.reward, ["episode"]),
            ("filter", own.keep_group, ["episodes"]),
            *(("objective", each, ["groups"]) for each in update.objectives or ()),
        ):
            if function:
                function.check(role, *arguments)
        if loss := update.policy_loss:
            more = {"replies": None} if loss.takes("replies") else {}
            loss.check("policy loss", "logprobs", "old_logprobs", "advantages", **more)
        objectives = []
        if config.cope.enabled:
            forecast = functools.partial(cope.objective, settings=config.cope, suite=suite)
            joint = config.cope.update == "joint"
            objectives.append(Objective("forecast", [forecast], config.cope.loss_weight, joint))
        if config.wia.teaches:
            predict = functools.partial(wia.objective, suite=suite)
            strength = functools.partial(wia.strength, warm_start=config.warm_start)
            objectives.append(
                Objective("wia", [predict], config.wia.loss_weight, strength=strength)
            )
        if update.objectives:
            weight = update.objective_weight or _OBJECTIVE_WEIGHT
            objectives.append(Objective("objective", update.objectives, weight))
        if config.editact.enabled and (weight := config.editact.revision_weight):
            objectives.append(Objective("revision", [teaching.objective], weight))
        return cls(
            _advantage(config),
            own.reward,
            own.keep_group,
            tuple(objectives),
            own.progress_weight,
            teaching.Verdicts.of(config.editact, own),
            needs_a_signal=config.rollout.rounds > 1,
        )

    @property
    def filters(self) -> bool:
        return self.needs_a_signal or self.keep_group is not None

    def rewarded(self, episodes: Episodes) -> list[Episode | None]:
        """With the user's rewards, if any. None stands for one that could not be given any."""
        if self.reward is None:
            return [*episodes]
        rewarded: list[Episode | None] = []
        for episode in episodes:
            try:
                rewarded.append(_rewarded(self.reward, episode))
            except EpisodeError as error:
                warnings.warn(for_terminal(f"An episode is left out. {error}"), stacklevel=1)
                rewarded.append(None)
        return rewarded

    def credit(self, groups: Sequence[Episodes]) -> list[Episodes]:
        """The groups, with their advantages."""
        stuck = progpo.advantages(groups, self.progress_weight) if self.progress_weight else {}
        return [
            self._with_advantages(group, stuck.get(number) or self._table(group))
            for number, group in enumerate(groups)
        ]

    def _table(self, episodes: Episodes) -> list[list[float]]:
        result = self.advantage(episodes)
        table = [_floats(row) for row in result] if isinstance(result, Iterable) else []
        lengths = [len(episode.steps) for episode in episodes]
        if [len(row) for row in table] != lengths:
            wanted = f"a list for each episode with a finite number for each step, here {lengths}"
            raise wrong_result("advantage", self.advantage, wanted, result)
        return table

    def _with_advantages(self, episodes: Episodes, table: list[list[float]]) -> Episodes:
        credited = []
        for episode, row in zip(episodes, table, strict=True):
            steps = tuple(
                dataclasses.replace(step, advantage=self.verdicts.advantage(step, own))
                for step, own in zip(episode.steps, row, strict=True)
            )
            credited.append(dataclasses.replace(episode, steps=steps))
        return tuple(credited)

    def keeps(self, episodes: Episodes) -> bool:
        if self.needs_a_signal and not dynamic.has_a_signal(episodes):
            return False
        if self.keep_group is None:
            return True
        if not isinstance(verdict := self.keep_group(episodes), bool | np.bool_):
            raise wrong_result("filter", self.keep_group, "True or False", verdict)
        return bool(verdict)


def _advantage(config: Config) -> Callable[[Episodes], Any]:
    """The user's, which gets the built-in one if it asks for it, or else that one."""
    module = importlib.import_module(f"{__package__}.{ALGORITHMS[config.algorithm].advantage}")
    built_in = functools.partial(module.advantage, settings=config.advantage)
    if (own := config.advantage.function) is None:
        return built_in
    if own.takes("built_in"):
        own = Function.of({"function": own, "built_in": built_in})
    return own.check("advantage", "episodes")


def _rewarded(reward: Function, episode: Episode) -> Episode:
    try:
        result = reward(episode)
    except FunctionError as error:
        if is_outage(error):
            raise EpisodeError(f"The reward {error}") from error
        raise
    count = len(episode.steps)
    is_one = not isinstance(result, Iterable) or getattr(result, "ndim", 1) == 0
    rewards = [0.0] * (count - 1) + [result] if is_one else [*result]
    wanted = f"a finite number, or one for each of the {count} steps"
    if len(rewards) != count or not all(
        each is None or hasattr(each, "__float__") for each in rewards
    ):
        raise wrong_result("reward", reward, wanted, result)
    if not (rewards := _floats(rewards)):
        raise EpisodeError(str(wrong_result("reward", reward, wanted, result)))
    steps = zip(episode.steps, rewards, strict=True)
    return dataclasses.replace(
        episode, steps=tuple(dataclasses.replace(step, reward=each) for step, each in steps)
    )


def _floats(row: Any) -> list[float]:
    """Empty, unless `row` is a flat sequence of finite numbers."""
    try:
        values = list(row)
        if all(map(math.isfinite, values)):
            return [float(each) for each in values]
    except (TypeError, ValueError):
        pass
    return []


def _is_sound(target: object) -> bool:
    if not isinstance(target, Target) or not isinstance(target.reply, str):
        return False
    has_prompt = isinstance(target.prompt, str) or is_messages(target.prompt)
    return has_prompt and bool(_floats([target.weight])) and target.weight >= 0
