"""Registers the environment ids. An environment's module loads when it is first made."""

import gymnasium

from agentgym_roleagent.envs.base import EpisodeError
from agentgym_roleagent.envs.profile import BUILT_IN

__all__ = ["EpisodeError"]

for _id, (_entry_point, _steps) in BUILT_IN.items():
    gymnasium.register(_id, entry_point=_entry_point, max_episode_steps=_steps)
