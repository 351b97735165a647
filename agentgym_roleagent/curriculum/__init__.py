"""Agent-In-World: a distribution over tasks that follows an agent's failures."""

from agentgym_roleagent.curriculum.curriculum import Curriculum

__all__ = ["Curriculum"]
