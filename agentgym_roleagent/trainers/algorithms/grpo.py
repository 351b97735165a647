"""GRPO (Shao et al., arXiv 2402.03300): an episode's reward, against the others of its group."""

from collections.abc import Sequence

from agentgym_roleagent import credit
from agentgym_roleagent.settings.training import AdvantageConfig
from agentgym_roleagent.trainers.algorithms import table
from agentgym_roleagent.types import Episode


def advantage(episodes: Sequence[Episode], settings: AdvantageConfig) -> list[list[float]]:
    advantages = credit.step_advantages(
        **table.columns(episodes, settings),
        **table.weights(settings, with_states=False),
        states=range(len(table.steps_of(episodes))),
    )
    return table.by_episode(advantages, episodes)
