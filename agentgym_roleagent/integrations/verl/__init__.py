"""A plug-in for verl, which loads it by itself. docs/wrappers.md shows how the parts fit."""

from agentgym_roleagent._support import require_extra

require_extra("verl", "verl", "transfer_queue")

from agentgym_roleagent.integrations.verl.agent_loop import EnvLoop  # noqa: E402
from agentgym_roleagent.integrations.verl.step_credit import StepCreditTrainer  # noqa: E402
from agentgym_roleagent.integrations.verl.tasks import write_tasks  # noqa: E402

__all__ = ["EnvLoop", "StepCreditTrainer", "write_tasks"]
