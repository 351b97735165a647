"""Reads the parts of an OpenAI-style message, in the forms that servers and libraries use."""

import contextlib
import re
from collections.abc import Mapping
from typing import Any

from agentgym_roleagent.response.json_text import read_json
from agentgym_roleagent.response.reasoning import without_closing
from agentgym_roleagent.response.tool_replies import with_calls

_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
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
    for key in _REASONING_KEYS:
        if (text := message.get(key)) and isinstance(text, str):
            return text
    content = message.get("content")
    parts = filter(_is_reasoning, content if isinstance(content, list) else ())
    return "\n".join(text_of({"content": p.get(p["type"]) or p.get("text")}) for p in parts)


def _is_reasoning(part: object) -> bool:
    return isinstance(part, Mapping) and part.get("type") in _REASONING_PARTS


def tool_calls_of(message: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Each call's name and arguments. Arguments that are not JSON stay text."""
    calls = []
    legacy = [message["function_call"]] if message.get("function_call") else []
    for call in message.get("tool_calls") or legacy:
        function = call.get("function") or call.get("custom") or call
        free_text = {"input": function["input"]} if "input" in function else {}
        arguments = function.get("arguments") or function.get("args") or free_text
        if isinstance(arguments, str):
            with contextlib.suppress(ValueError):
                arguments = read_json(arguments)
        calls.append((str(function.get("name")), arguments))
    return calls


def as_text(message: Mapping[str, Any]) -> str:
    """All of a message, as `OpenAIChat` gives a reply: its reasoning, content and calls."""
    reasoning = without_closing(reasoning_of(message))
    thought = f"<think>{reasoning}</think>" if reasoning else ""
    return with_calls(thought + text_of(message), tool_calls_of(message))
