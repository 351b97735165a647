"""Reads the parts of an OpenAI-style message, in the forms that servers and libraries use."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any


def text_of(message: Mapping[str, Any]) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part if isinstance(part, str) else part.get("text") or "" for part in content)


def reasoning_of(message: Mapping[str, Any]) -> str:
    found = (message.get(key) for key in ("reasoning_content", "reasoning"))
    return next((text for text in found if text and isinstance(text, str)), "")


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
                arguments = json.loads(arguments)
        calls.append((str(function.get("name")), arguments))
    return calls
