"""One group's episodes as the rows that the functions in `credit` take, and back."""

import itertools
from collections.abc import Sequence
from typing import Any

from agentgym_roleagent import credit
from agentgym_roleagent.settings.training import AdvantageConfig
from agentgym_roleagent.types import Episode, Floats, Step


def steps_of(episodes: Sequence[Episode]) -> list[Step]:
    return [step for episode in episodes for step in episode.steps]


def columns(episodes: Sequence[Episode], settings: AdvantageConfig) -> dict[str, Any]:
    """The arguments that every one of them takes, but for the states."""
    steps = steps_of(episodes)
    return {
        "rewards": [settings.reward_scale * step.reward for step in steps],
        "episodes": [number for number, episode in enumerate(episodes) for _ in episode.steps],
        "groups": [0] * len(steps),
        "penalties": [0.0 if step.valid else settings.invalid_penalty for step in steps],
        "divide_by_std": settings.divide_by_std,
    }


def weights(settings: AdvantageConfig, *, with_states: bool = True) -> dict[str, Any]:
    """How the episode's advantage joins the state's."""
    state_weight = 1.0 if settings.state_weight is None else settings.state_weight
    return {
        "episode_weight": settings.episode_weight,
        "state_weight": state_weight if with_states else 0.0,
        "baseline": settings.baseline,
    }


def states(episodes: Sequence[Episode], settings: AdvantageConfig) -> list[str | None]:
    """Each step's, and after all of those, the one that each episode ended in."""
    steps = steps_of(episodes)
    if settings.state_key != "similarity":
        return [step.state_hash for step in steps] + [each.final_state_hash for each in episodes]
    seen = [step.observation for step in steps] + [each.final_observation for each in episodes]
    return [*credit.cluster_states(seen, threshold=settings.similarity_threshold)]


def prediction_returns(episodes: Sequence[Episode], settings: AdvantageConfig) -> list[float]:
    return [settings.prediction_weight * step.prediction_return for step in steps_of(episodes)]


def transitions(episodes: Sequence[Episode], settings: AdvantageConfig) -> dict[str, Any]:
    keys = states(episodes, settings)
    before, ends = keys[: -len(episodes)], keys[-len(episodes) :]
    after, first = [], 0
    for episode, end in zip(episodes, ends, strict=True):
        after += [*before[first + 1 : first + len(episode.steps)], end]
        first += len(episode.steps)
    return {"states": before, "next_states": after}


def by_episode(advantages: Floats, episodes: Sequence[Episode]) -> list[list[float]]:
    left = iter(advantages.tolist())
    return [list(itertools.islice(left, len(episode.steps))) for episode in episodes]
