"""Model back ends. The public ones need no torch."""

from agentgym_roleagent.llm.interfaces import ChatModel, Reply
from agentgym_roleagent.llm.openai_chat import ChatError, OpenAIChat

__all__ = ["ChatError", "ChatModel", "OpenAIChat", "Reply"]
