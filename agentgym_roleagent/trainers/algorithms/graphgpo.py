"""GraphGPO, with the trainer's settings. The env says which episodes reach the goal."""

from collections.abc import Sequence

from agentgym_roleagent import credit
from agentgym_roleagent.settings.training import AdvantageConfig
from agentgym_roleagent.trainers.algorithms import table
from agentgym_roleagent.types import Episode

_DECAY = 0.1
# Unless they are divided by their std, scores that fall as fast as that would do nothing.
_DECAY_WITHOUT_STD = 0.8


def advantage(episodes: Sequence[Episode], settings: AdvantageConfig) -> list[list[float]]:
    usual = _DECAY if settings.divide_by_std else _DECAY_WITHOUT_STD
    advantages = credit.graphgpo_advantages(
        **table.columns(episodes, settings),
        **table.transitions(episodes, settings),
        **table.weights(settings),
        won=[episode.success for episode in episodes for _ in episode.steps],
        decay=settings.distance_decay or usual,
        goal_reward=settings.reward_scale,
    )
    return table.by_episode(advantages, episodes)
