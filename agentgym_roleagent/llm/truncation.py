"""Notices a server that drops old messages to fit its window and says nothing, as Ollama does."""

from agentgym_roleagent.llm.interfaces import Messages
from agentgym_roleagent.llm.openai_chat import TooLongError

# No window is smaller than this, so a lower count is not a real one.
_FEWEST_TOKENS = 200
# Every tokenizer needs more than this for a word.
_TOKENS_PER_WORD = 0.5


class TruncationCheck:
    """For one episode. Only the server's count of the prompt's tokens shows it."""

    def __init__(self) -> None:
        self._messages: Messages = []
        self._least = 0.0

    def check(self, messages: Messages, prompt_tokens: int) -> None:
        earlier, self._messages = self._messages, messages
        if messages[: len(earlier)] != earlier:
            earlier, self._least = [], 0.0
        added = messages[len(earlier) :]
        read = (each["content"] for each in added if each["role"] not in ("assistant", "tools"))
        self._least += _TOKENS_PER_WORD * sum(len(text.split()) for text in read)
        least = self._least
        if any(each["role"] == "user" for each in added):
            # At a user's turn, a template may drop all of the model's earlier reasoning.
            least -= sum(
                each["content"].find("</think>") + 1
                for each in earlier
                if each["role"] == "assistant"
            )
        if _FEWEST_TOKENS <= prompt_tokens < least:
            raise TooLongError(
                f"The server read {prompt_tokens:,} tokens of a prompt that has at least "
                f"{least:,.0f}, so it has dropped messages. Raise its context length."
            )
        if prompt_tokens >= _FEWEST_TOKENS:
            self._least = prompt_tokens
