"""TRL's `GRPOTrainer` on text envs. docs/wrappers.md shows how the parts fit."""

from agentgym_roleagent._support import require_extra

require_extra("trl", "trl", "datasets", "torch", "transformers")

from agentgym_roleagent.integrations.trl.rollout import (  # noqa: E402
    EnvRollout,
    episode_reward,
    task_dataset,
)
from agentgym_roleagent.integrations.trl.step_credit import StepCreditTrainer  # noqa: E402

__all__ = ["EnvRollout", "StepCreditTrainer", "episode_reward", "task_dataset"]
