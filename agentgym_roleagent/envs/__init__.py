"""Registers the environment ids. An environment's module loads when it is first made."""

import gymnasium

gymnasium.register(
    "RoleAgent-ALFWorld-v0",
    entry_point="agentgym_roleagent.envs.alfworld:ALFWorldEnv",
    max_episode_steps=50,
)
