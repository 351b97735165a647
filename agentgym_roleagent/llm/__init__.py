"""Model back ends. Only the interface that roles need is public; this import needs no torch."""

from agentgym_roleagent.llm.interfaces import ChatModel

__all__ = ["ChatModel"]
