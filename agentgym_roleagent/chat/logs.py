"""Reads logged chats: OpenAI's `messages`, or the episodes that the proxy and the trainer write."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from agentgym_roleagent.chat import dialects
from agentgym_roleagent.chat.answers import UNREADABLE
from agentgym_roleagent.chat.messages import read_message
from agentgym_roleagent.conversation import Conversation, Message
from agentgym_roleagent.response.reasoning import split_leading
from agentgym_roleagent.response.tool_replies import with_calls_read
from agentgym_roleagent.response.tool_schemas import definitions
from agentgym_roleagent.types import Episode

# A table gives null to the turns that have no weight, and may save the others as floats or text.
_WEIGHTS = {
    **dict.fromkeys(("0", "0.0", "false"), False),
    **dict.fromkeys(("1", "1.0", "true", "none"), True),
}


@dataclass(frozen=True, slots=True)
class Chat:
    turns: tuple[tuple[Conversation, Message], ...]
    """Each reply to imitate, after its prompt."""

    @property
    def question(self) -> str:
        prompt = self.turns[0][0]
        return next((each.content for each in prompt if each.role == "user"), "")

    def texts(self) -> Iterator[str]:
        prompt, reply = self.turns[-1]
        return (each.text for each in (*prompt, reply))


def chat_of_messages(messages: Any, tools: Any) -> Chat:
    """A turn with a `weight` of 0 is not imitated. Raises `ValueError` for a malformed chat."""
    if not isinstance(messages, list) or not all(isinstance(m, Mapping) for m in messages):
        raise ValueError("its messages must be a list of objects")
    try:
        offered = definitions(dialects.read_tools(tools or ())).values()
        conversation = Conversation((), [{"type": "function", "function": d} for d in offered])
        read = [_message(number, each) for number, each in enumerate(messages, start=1)]
    except UNREADABLE as error:
        cause = error if type(error) is ValueError else f"a message or a tool is malformed: {error}"
        raise ValueError(cause) from None
    turns = []
    for number, (written, message) in enumerate(zip(messages, read, strict=True), start=1):
        says_something = message.role == "assistant" and (message.content or message.calls)
        if says_something and len(conversation) and _is_wanted(number, written.get("weight")):
            turns.append((conversation, message))
        conversation = conversation.extended(message)
    return Chat((*turns,))


def chat_of_episode(episode: Episode) -> Chat:
    """A reply that was cut off is not imitated."""
    if episode.steps and not episode.exchanges:
        raise ValueError("the episode has no prompts. To replay it, use warm_start.recorded")
    turns = []
    for prompt, step, sent in zip(
        episode.conversations(), episode.steps, episode.exchanges, strict=False
    ):
        reasoning, content = split_leading(step.action, "think")
        reply = with_calls_read(Message("assistant", content, reasoning), definitions(prompt.tools))
        if step.valid and not sent.cut_off:
            turns.append((prompt, reply))
    return Chat((*turns,))


def _is_wanted(number: int, weight: object) -> bool:
    if (wanted := _WEIGHTS.get(str(weight).strip().lower())) is None:
        raise ValueError(f"message {number} has the weight {weight!r:.40}, and needs 0 or 1")
    return wanted


def _message(number: int, written: Mapping[str, Any]) -> Message:
    if (role := dialects.ROLES.get(str(written.get("role")).strip().lower())) is None:
        raise ValueError(f"message {number} has the role {written.get('role')!r:.40}")
    content = written.get("content")
    if not isinstance(content, str | list | None):
        raise ValueError(f"the content of message {number} is neither text nor a list of parts")
    for part in content if isinstance(content, list) else ():
        if not isinstance(part, str) and part["type"] not in dialects.TEXT_PARTS:
            raise ValueError(f"message {number} has {part['type']!r:.40}, and only text is read")
    message = dataclasses.replace(read_message(written), role=role)
    for call in message.calls:
        if not call.name.strip():
            raise ValueError(f"in message {number}, a call has no name")
        if not isinstance(call.arguments, dict):
            raise ValueError(f"in message {number}, the arguments of a call are not a JSON object")
    return message
