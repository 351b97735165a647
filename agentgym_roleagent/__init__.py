"""Gymnasium text environments, credit wrappers and a small RL trainer for LLM agents.

Importing the package registers the `RoleAgent-*` environment ids. It does not import torch.
"""

from typing import TYPE_CHECKING, Any

from agentgym_roleagent import credit, curriculum, editing, envs, llm, roles, wrappers

__all__ = [
    "credit",
    "curriculum",
    "editing",
    "envs",
    "evaluate",
    "llm",
    "roles",
    "train",
    "wrappers",
]

if TYPE_CHECKING:
    from agentgym_roleagent.api import evaluate, train
else:

    def __getattr__(name: str) -> Any:
        """Those who want only the envs do not wait for the rest to load."""
        if name not in ("train", "evaluate"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from agentgym_roleagent import api

        return getattr(api, name)
