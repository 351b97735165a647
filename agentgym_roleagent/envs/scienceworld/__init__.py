"""ScienceWorld: school science experiments in text (Wang et al., EMNLP 2022)."""

from agentgym_roleagent.envs.scienceworld.env import ScienceWorldEnv

__all__ = ["ScienceWorldEnv"]
