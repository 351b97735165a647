"""Gymnasium text environments, credit wrappers and a small RL trainer for LLM agents.

Importing the package registers the `RoleAgent-*` environment ids. It does not import torch.
"""

import importlib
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
    "sweep",
    "train",
    "wrappers",
]

_HOME_OF = {"train": "api", "evaluate": "api", "sweep": "sweeps.sweep"}

if TYPE_CHECKING:
    from agentgym_roleagent.api import evaluate, train
    from agentgym_roleagent.sweeps.sweep import sweep
else:

    def __getattr__(name: str) -> Any:
        """Those who want only the envs do not wait for the rest to load."""
        if name not in _HOME_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOME_OF[name]}"), name)
