"""Reads OpenAI's messages, in the forms that servers and libraries use."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any

from agentgym_roleagent.conversation import (
    Conversation,
    Message,
    Messages,
    ToolCall,
    conversation_in,
)
from agentgym_roleagent.response.json_text import read_json
from agentgym_roleagent.response.reasoning import without_closing

REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_MEDIA = re.compile("image|audio|video|file|document")
_REASONING_PARTS = ("thinking", "reasoning")


def text_of(message: Mapping[str, Any]) -> str:
    """The content, without any parts that are reasoning."""
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, str):
        return content
    parts = (part for part in content if not _is_reasoning(part))
    return "\n".join(map(_text_of_part, parts))


def _text_of_part(part: str | Mapping[str, Any]) -> str:
    """What is not text leaves a mark, such as "[image]", so that a reader knows of it."""
    if isinstance(part, str):
        return part
    if medium := _MEDIA.search(str(part.get("type"))):
        return f"[{medium[0]}]"
    return part.get("text") or part.get("refusal") or ""


def reasoning_of(message: Mapping[str, Any]) -> str:
    """What a server has set apart as reasoning, in a field or in parts of the content."""
    for key in REASONING_KEYS:
        if (text := message.get(key)) and isinstance(text, str):
            return text
    content = message.get("content")
    parts = filter(_is_reasoning, content if isinstance(content, list) else ())
    return "\n".join(text_of({"content": p.get(p["type"]) or p.get("text")}) for p in parts)


def _is_reasoning(part: object) -> bool:
    return isinstance(part, Mapping) and part.get("type") in _REASONING_PARTS


def tool_calls_of(message: Mapping[str, Any]) -> tuple[ToolCall, ...]:
    """Arguments that are not JSON stay text."""
    calls = []
    legacy = [message["function_call"]] if message.get("function_call") else []
    for call in message.get("tool_calls") or legacy:
        function = call.get("function") or call.get("custom") or call
        free_text = {"input": function["input"]} if "input" in function else {}
        arguments = function.get("arguments") or function.get("args") or free_text
        if isinstance(arguments, str):
            with contextlib.suppress(ValueError):
                arguments = read_json(arguments)
        name, call_id = function.get("name") or "", call.get("id") or ""
        calls.append(ToolCall(str(name), arguments, str(call_id)))
    return tuple(calls)


def read_message(message: Mapping[str, Any]) -> Message:
    return Message(
        str(message.get("role", "assistant")),
        text_of(message),
        without_closing(reasoning_of(message)),
        tool_calls_of(message),
        str(message.get("tool_call_id") or ""),
    )


def as_conversation(prompt: str | Messages | Conversation) -> Conversation:
    """From any form in which a user gives a prompt."""
    if isinstance(prompt, Conversation):
        return prompt
    return (
        conversation_in(prompt, {})
        if isinstance(prompt, str)
        else Conversation(map(read_message, prompt))
    )


def is_messages(value: object) -> bool:
    if not isinstance(value, list | tuple) or not value:
        return False
    return all(
        isinstance(each, Mapping)
        and isinstance(each.get("role"), str)
        and (isinstance(each.get("content"), str) or each.get("tool_calls"))
        for each in value
    )


def user_turn(prompt: str) -> Messages:
    return [{"role": "user", "content": prompt}]
