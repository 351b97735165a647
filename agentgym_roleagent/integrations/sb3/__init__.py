"""Stable-Baselines3 on text envs. docs/wrappers.md shows how the parts fit."""

from agentgym_roleagent._support import require_extra

require_extra("sb3", "stable_baselines3", "sb3_contrib")

from agentgym_roleagent.integrations.sb3.action_slots import ActionSlots  # noqa: E402
from agentgym_roleagent.integrations.sb3.curriculum import SharedCurriculum  # noqa: E402
from agentgym_roleagent.integrations.sb3.policy import ActionScoringPolicy  # noqa: E402
from agentgym_roleagent.integrations.sb3.returns import WorldInAgentReturns  # noqa: E402

__all__ = ["ActionScoringPolicy", "ActionSlots", "SharedCurriculum", "WorldInAgentReturns"]
