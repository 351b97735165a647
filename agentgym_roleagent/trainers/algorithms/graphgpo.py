"""GraphGPO, with the trainer's settings. The env says which episodes reach the goal."""

from collections.abc import Sequence

from agentgym_roleagent import credit
from agentgym_roleagent.runs.config import AdvantageConfig
from agentgym_roleagent.trainers.algorithms import table
from agentgym_roleagent.types import Episode

_DECAY = 0.1


def advantage(episodes: Sequence[Episode], settings: AdvantageConfig) -> list[list[float]]:
    advantages = credit.graphgpo_advantages(
        **table.columns(episodes, settings),
        **table.transitions(episodes, settings),
        **table.weights(settings),
        won=[episode.success for episode in episodes for _ in episode.steps],
        decay=settings.distance_decay or _DECAY,
        goal_reward=settings.reward_scale,
    )
    return table.by_episode(advantages, episodes)
