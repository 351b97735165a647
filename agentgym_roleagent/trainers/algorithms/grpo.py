"""GRPO (Shao et al., arXiv 2402.03300): an episode's reward, against the others of its group."""

import itertools
from collections.abc import Hashable, Sequence

from agentgym_roleagent import credit
from agentgym_roleagent.runs.config import AdvantageConfig
from agentgym_roleagent.types import Episode


def advantage(episodes: Sequence[Episode], settings: AdvantageConfig) -> list[list[float]]:
    each_alone = range(sum(len(episode.steps) for episode in episodes))
    return group_relative(episodes, settings, each_alone, state_weight=0.0)


def group_relative(
    episodes: Sequence[Episode],
    settings: AdvantageConfig,
    states: Sequence[Hashable],
    state_weight: float,
) -> list[list[float]]:
    """`credit.step_advantages` for one group. `states` has one for each step of each episode."""
    steps = [step for episode in episodes for step in episode.steps]
    advantages = credit.step_advantages(
        rewards=[settings.reward_scale * step.reward for step in steps],
        episodes=[number for number, episode in enumerate(episodes) for _ in episode.steps],
        groups=[0] * len(steps),
        states=states,
        penalties=[0.0 if step.valid else settings.invalid_penalty for step in steps],
        prediction_returns=[step.prediction_return for step in steps],
        gamma=settings.gamma,
        episode_weight=settings.episode_weight,
        state_weight=state_weight,
        divide_by_std=settings.divide_by_std,
        baseline=settings.baseline,
    )
    left = iter(advantages.tolist())
    return [list(itertools.islice(left, len(episode.steps))) for episode in episodes]
