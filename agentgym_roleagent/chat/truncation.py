"""Notices a server that drops old messages to fit its window and says nothing, as Ollama does."""

from agentgym_roleagent.chat.client import TooLongError
from agentgym_roleagent.conversation import Conversation

# No window is smaller than this, so a lower count is not a real one.
_FEWEST_TOKENS = 200
# Every tokenizer needs more than this for a word.
_TOKENS_PER_WORD = 0.5


class TruncationCheck:
    """For one episode. Only the server's count of the prompt's tokens shows it."""

    def __init__(self) -> None:
        self._earlier = Conversation()
        self._least = 0.0

    def check(self, conversation: Conversation, prompt_tokens: int) -> None:
        earlier, self._earlier = self._earlier, conversation
        if earlier.shared_with(conversation) < len(earlier):
            earlier, self._least = Conversation(), 0.0
        added = conversation.since(len(earlier))
        words = sum(len(each.content.split()) for each in added if each.role != "assistant")
        least = self._least = self._least + _TOKENS_PER_WORD * words
        if any(each.role == "user" for each in added):
            # At a user's turn, a template may drop all of the model's earlier reasoning.
            least -= sum(
                len(each.reasoning) + each.content.find("</think>") + 1 for each in earlier
            )
        if _FEWEST_TOKENS <= prompt_tokens < least:
            raise TooLongError(
                f"The server read {prompt_tokens:,} tokens of a prompt that has at least "
                f"{least:,.0f}, so it has dropped messages. Raise its context length."
            )
        if prompt_tokens >= _FEWEST_TOKENS:
            self._least = prompt_tokens
