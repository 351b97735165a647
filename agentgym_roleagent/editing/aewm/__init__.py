"""AEWM's published model (RUCAIBox/Agent-Editing-World-Model), asked as its own code asks it."""

from agentgym_roleagent.editing.aewm.model import AEWM

__all__ = ["AEWM"]
