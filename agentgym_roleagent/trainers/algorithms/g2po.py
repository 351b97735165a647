"""G2PO, with the trainer's settings."""

from collections.abc import Sequence

from agentgym_roleagent import credit
from agentgym_roleagent.settings.training import AdvantageConfig
from agentgym_roleagent.trainers.algorithms import table
from agentgym_roleagent.types import Episode


def advantage(episodes: Sequence[Episode], settings: AdvantageConfig) -> list[list[float]]:
    advantages = credit.g2po_advantages(
        **table.columns(episodes, settings),
        **table.transitions(episodes, settings),
        **table.weights(settings),
        gamma=settings.gamma,
    )
    return table.by_episode(advantages, episodes)
