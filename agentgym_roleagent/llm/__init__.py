"""Model back ends. The public ones need no torch."""

from agentgym_roleagent.chat.client import ChatError, OpenAIChat
from agentgym_roleagent.llm.interfaces import ChatModel
from agentgym_roleagent.response.reply import Reply

__all__ = ["ChatError", "ChatModel", "OpenAIChat", "Reply"]
