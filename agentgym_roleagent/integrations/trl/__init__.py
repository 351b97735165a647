"""TRL's `GRPOTrainer` on text envs. docs/wrappers.md shows how the parts fit."""

from agentgym_roleagent._support import require_extra

require_extra("trl", "trl", "datasets", "torch", "transformers")

from agentgym_roleagent.integrations.trl.rollout import (  # noqa: E402
    EnvRollout,
    episode_reward,
    task_dataset,
)

__all__ = ["EnvRollout", "episode_reward", "task_dataset"]
