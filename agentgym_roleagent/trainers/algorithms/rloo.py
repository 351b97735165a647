"""RLOO (Ahmadian et al., arXiv 2402.14740): an episode's reward, less the mean of the others."""

from collections.abc import Sequence

from agentgym_roleagent.settings.training import AdvantageConfig
from agentgym_roleagent.trainers.algorithms import grpo
from agentgym_roleagent.types import Episode


def advantage(episodes: Sequence[Episode], settings: AdvantageConfig) -> list[list[float]]:
    # Leaving an episode out of the mean moves the mean away from it by this factor.
    factor = len(episodes) / max(len(episodes) - 1, 1)
    return [[factor * each for each in row] for row in grpo.advantage(episodes, settings)]
