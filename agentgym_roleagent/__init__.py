"""Gymnasium text environments, credit wrappers and a small RL trainer for LLM agents.

Importing the package registers the `RoleAgent-*` environment ids. It does not import torch.
"""

from agentgym_roleagent import credit, curriculum, editing, envs, llm, roles, wrappers

__all__ = ["credit", "curriculum", "editing", "envs", "llm", "roles", "wrappers"]
