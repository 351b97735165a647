"""HGPO, with the trainer's settings. As published, it has no `episode_weight`."""

from collections.abc import Sequence

import numpy as np

from agentgym_roleagent import credit
from agentgym_roleagent.settings.training import AdvantageConfig
from agentgym_roleagent.trainers.algorithms import grpo, table
from agentgym_roleagent.types import Episode

_LEVELS = 3


def advantage(episodes: Sequence[Episode], settings: AdvantageConfig) -> list[list[float]]:
    by_state = credit.hgpo_advantages(
        **table.columns(episodes, settings),
        **table.transitions(episodes, settings),
        prediction_returns=table.prediction_returns(episodes, settings),
        gamma=settings.gamma,
        levels=settings.levels or _LEVELS,
    )
    by_outcome = np.concatenate(grpo.advantage(episodes, settings))
    state_weight = table.weights(settings)["state_weight"]
    return table.by_episode(by_outcome + state_weight * by_state, episodes)
