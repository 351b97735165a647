"""Values of `advantage.function`: WIA with no model, where scores keep one trait of real ones.

The numbers are rounded from the scores of a model that has had `methods.py`'s warm start.
"""

import dataclasses
import random
from collections.abc import Callable, Iterator, Sequence

from agentgym_roleagent.roles.situation import results_of
from agentgym_roleagent.settings.recipe import load_config
from agentgym_roleagent.trainers.algorithms import gigpo
from agentgym_roleagent.types import Episode, Step

SETTINGS = load_config("alfworld-cpu-rl").advantage
# What these will show cannot be known beforehand.
_REVEALING = ("go", "open", "examine", "look", "inventory")


def by_verb(group: Sequence[Episode]) -> list[list[float]]:
    return _advantage(group, _score_of_verb)


def by_result(group: Sequence[Episode]) -> list[list[float]]:
    """As `by_verb`, but an empty or closed place is easier to predict than a list of objects."""

    def score(step: Step, result: str) -> float:
        return max(_score_of_verb(step, result), 0.75 if is_bare(result) else 0)

    return _advantage(group, score)


def by_chance(group: Sequence[Episode]) -> list[list[float]]:
    rng = random.Random(" ".join(step.action for each in group for step in each.steps))
    return _advantage(group, lambda *_: rng.uniform(0.3, 1))


def is_bare(observation: str) -> bool:
    return "is closed" in observation or "see nothing" in observation


def rescored(group: Sequence[Episode], score: Callable[[Step, str], float]) -> Iterator[Episode]:
    """`score` gets a step and the observation that followed it."""
    for episode in group:
        steps = (
            dataclasses.replace(step, prediction_return=score(step, result))
            for step, result in zip(episode.steps, results_of(episode), strict=True)
        )
        yield dataclasses.replace(episode, steps=tuple(steps))


def _score_of_verb(step: Step, _: str) -> float:
    return 0.6 if step.response.command.split()[0] in _REVEALING else 0.9


def _advantage(group: Sequence[Episode], score: Callable[[Step, str], float]) -> list[list[float]]:
    return gigpo.advantage(list(rescored(group, score)), SETTINGS)
