"""ALFWorld: household tasks in text (Shridhar et al., ICLR 2021).

`TASK_TYPES` holds the names of the six types of task, as in `Task.kind` and `task_types=`.
"""

from agentgym_roleagent.envs.alfworld.env import ALFWorldEnv
from agentgym_roleagent.envs.alfworld.game import UnsupportedGameError
from agentgym_roleagent.envs.alfworld.goals import TASK_TYPES

__all__ = ["TASK_TYPES", "ALFWorldEnv", "UnsupportedGameError"]
