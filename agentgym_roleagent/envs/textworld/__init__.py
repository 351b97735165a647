"""TextWorld: generated text adventures (Côté et al., 2018)."""

from agentgym_roleagent.envs.textworld.env import TextWorldEnv

__all__ = ["TextWorldEnv"]
