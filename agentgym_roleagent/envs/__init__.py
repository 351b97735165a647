"""Registers the environment ids. An environment's module loads when it is first made."""

import gymnasium

from agentgym_roleagent.envs.base import EpisodeError

__all__ = ["EpisodeError"]

for _name, _module, _steps in (
    ("ALFWorld", "alfworld", 50),
    ("WebShop", "webshop", 15),
    ("SearchQA", "search", 4),
    ("TextWorld", "textworld", 50),
    ("ScienceWorld", "scienceworld", 100),
    ("Tau2", "tau2", 100),
):
    gymnasium.register(
        f"RoleAgent-{_name}-v0",
        entry_point=f"agentgym_roleagent.envs.{_module}:{_name}Env",
        max_episode_steps=_steps,
    )
