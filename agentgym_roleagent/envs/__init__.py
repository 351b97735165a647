"""Registers the environment ids. An environment's module loads when it is first made."""

import pkgutil
from typing import TYPE_CHECKING, Any

import gymnasium

from agentgym_roleagent.envs.base import EpisodeError
from agentgym_roleagent.envs.profile import BUILT_IN

__all__ = ["AgentEnv", "EpisodeError", "Grader", "Rubric", "ToolEnv"]

_HOME_OF = {
    "AgentEnv": "agent_env.env",
    "Grader": "grader",
    "Rubric": "rubric",
    "ToolEnv": "tools.env",
}

for _id, (_entry_point, _steps) in BUILT_IN.items():
    gymnasium.register(_id, entry_point=_entry_point, max_episode_steps=_steps)

if TYPE_CHECKING:
    from agentgym_roleagent.envs.agent_env.env import AgentEnv
    from agentgym_roleagent.envs.grader import Grader
    from agentgym_roleagent.envs.rubric import Rubric
    from agentgym_roleagent.envs.tools.env import ToolEnv
else:

    def __getattr__(name: str) -> Any:
        if name not in _HOME_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return pkgutil.resolve_name(f"{__name__}.{_HOME_OF[name]}:{name}")
