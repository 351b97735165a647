"""Conversations with tools, between our form and those that models take.

In ours every message is only a role and a text, so that it can be stored, compared and shown like
any other. The first has the role `tools`, and their definitions as JSON. An assistant's text has
its calls written out, and a `tool` message follows for each.
"""

import functools
import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from agentgym_roleagent.response.tool_replies import split_calls
from agentgym_roleagent.response.tool_schemas import Call, Tools, definitions

Native: TypeAlias = list[dict[str, Any]]
_Messages: TypeAlias = Sequence[Mapping[str, str]]

_HOW_TO_CALL = (
    'To use one of them, write <tool_call>{"name": "its name", "arguments": {...}}</tool_call> and '
    "wait for the result."
)


def offering(tools: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    return {"role": "tools", "content": json.dumps(tools, ensure_ascii=False)}


def has_tools(messages: _Messages) -> bool:
    return bool(messages) and messages[0]["role"] == "tools"


def tools_of(messages: _Messages) -> Native:
    tools: Native = json.loads(messages[0]["content"]) if has_tools(messages) else []
    return tools


def call_id(turn: int, number: int) -> str:
    """Mistral's models take exactly nine letters and digits."""
    return f"c{turn:05}{number:03}"


def native_calls(calls: Sequence[Call], turn: int, *, as_json: bool = True) -> Native:
    """Servers take the arguments as JSON, and chat templates as a dict."""
    return [
        {
            "id": call_id(turn, number),
            "type": "function",
            "function": {
                "name": name,
                "arguments": json.dumps(arguments, ensure_ascii=False) if as_json else arguments,
            },
        }
        for number, (name, arguments) in enumerate(calls)
    ]


def as_native(messages: _Messages, *, as_json: bool = True) -> Native:
    """OpenAI's form, without the definitions. Each result answers one call, as servers demand."""
    if not has_tools(messages):
        return [dict(each) for each in messages]
    offered, native = messages[0]["content"], list[dict[str, Any]]()
    for are_results, run in itertools.groupby(messages[1:], lambda each: each["role"] == "tool"):
        if not are_results:
            native += map(dict, run)
            continue
        results, calls = [each["content"] for each in run], list[dict[str, Any]]()
        if native and native[-1]["role"] == "assistant":
            text, found = _split(native[-1]["content"], offered)
            if calls := native_calls((found or [])[: len(results)], len(native), as_json=as_json):
                native[-1] = {"role": "assistant", "content": text, "tool_calls": calls}
        for call, result in zip(calls, results, strict=False):
            native.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        if unasked := results[len(calls) :]:
            native.append({"role": "user", "content": "\n".join(unasked)})
    return native


def as_plain(messages: _Messages) -> Native:
    """For a model that takes no tools: they are described, and their results are the user's."""
    if not has_tools(messages):
        return [dict(each) for each in messages]
    turns = [{**each, "role": "user"} if each["role"] == "tool" else each for each in messages[1:]]
    if described := describe(tools_of(messages)):
        # Some templates refuse a system message, so none is added.
        role = "system" if turns[0]["role"] == "system" else "user"
        turns.insert(0, {"role": role, "content": f"{described}\n{_HOW_TO_CALL}"})
    # Many templates want the roles to alternate.
    return [
        {"role": role, "content": "\n\n".join(each["content"] for each in run)}
        for role, run in itertools.groupby(turns, lambda each: each["role"])
    ]


def describe(tools: Sequence[Mapping[str, Any]]) -> str:
    listed = "\n".join(json.dumps(each, ensure_ascii=False) for each in definitions(tools).values())
    return listed and f"You have these tools:\n{listed}"


@functools.lru_cache(maxsize=4096)
def _split(reply: str, offered: str) -> tuple[str, list[Call] | None]:
    """Every request of an episode holds all its earlier replies."""
    return split_calls(reply, _definitions(offered))


@functools.lru_cache(maxsize=64)
def _definitions(offered: str) -> Tools:
    return definitions(json.loads(offered))
