"""τ²-bench: customer service with tools and a simulated user (Barres et al., 2025)."""

from agentgym_roleagent.envs.tau2.env import Tau2Env

__all__ = ["Tau2Env"]
