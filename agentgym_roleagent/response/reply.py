"""`Reply`, the one record of what a player said."""

import dataclasses
import functools
from typing import Self

from agentgym_roleagent.conversation import Message
from agentgym_roleagent.response.parsing import has_whole_action
from agentgym_roleagent.response.predictions import split_predictions
from agentgym_roleagent.response.tool_replies import message_for, with_calls_read
from agentgym_roleagent.response.tool_schemas import Tools
from agentgym_roleagent.types import Response


class Reply(str):
    """A model's `text`, with what it cost and whether it hit the token limit.

    It is an action as any text is. The wrappers also heed what it knows besides.

    Args:
        cut_off: Whether it hit that limit.
        prompt_tokens, reply_tokens: As the model counted them, or 0 if it did not say.
        reasoning: What a server sent apart from the content. The text begins with it, in
            `<think>` tags, unless it is all that the model wrote and so stands for its answer.
    """

    cut_off: bool
    prompt_tokens: int
    reply_tokens: int
    reasoning: str
    message: Message | None = None
    """Its structure, if that is known from a server or from the model's own markers."""
    response: Response | None = None
    """What it means, if a script or a judge wrote it from that."""
    began_in_reasoning: bool | None = None
    """Whether prose at its start is reasoning, though no marker opens it. None if not known."""

    def __new__(
        cls,
        text: str,
        *,
        cut_off: bool = False,
        prompt_tokens: int = 0,
        reply_tokens: int = 0,
        reasoning: str = "",
    ) -> Self:
        reply = super().__new__(cls, text)
        reply.cut_off, reply.reasoning = cut_off, reasoning
        reply.prompt_tokens, reply.reply_tokens = prompt_tokens, reply_tokens
        return reply

    @classmethod
    def of(cls, text: str) -> "Reply":
        """Plain `text` as a reply of which nothing else is known."""
        return text if isinstance(text, Reply) else cls(text)

    @classmethod
    def written(cls, text: str, response: Response) -> Self:
        """The `text` that means `response`."""
        reply = cls(text)
        reply.response = response
        return reply

    @functools.cached_property
    def is_whole(self) -> bool:
        """Whether its action, if it has one, was not cut short."""
        return not self.cut_off or has_whole_action(self, self.began_in_reasoning)

    def read(self, tools: Tools) -> Message:
        """Its structure. If that is not known yet, its calls of `tools` are read, only once."""
        if self.message is None:
            if tools and self.response is not None:
                self.message = message_for(self.response)
            else:
                self.message = with_calls_read(Message("assistant", str(self)), tools)
        return self.message

    def without_predictions(self) -> tuple["Reply", tuple[str, ...]]:
        """The rest of it, and the contents of its `<predict>` tags."""
        text, predictions = split_predictions(self)
        if text is self:
            return self, ()
        rest = Reply(text)
        vars(rest).update(vars(self), is_whole=self.is_whole)
        if self.message is not None:
            content = split_predictions(self.message.content)[0]
            rest.message = dataclasses.replace(self.message, content=content)
        return rest, predictions
