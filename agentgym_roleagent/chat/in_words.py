"""Tools and the options of a request, said in words to a model that cannot be given them."""

import itertools
import json
from typing import Any

from agentgym_roleagent.conversation import Conversation, Message, Messages
from agentgym_roleagent.response.tool_schemas import Tools, definitions

TOOLS_HEADING = "You have these tools:"
HOW_TO_CALL = (
    'To use one of them, write <tool_call>{"name": "its name", "arguments": {...}}</tool_call> and '
    "wait for the result."
)


def describe(tools: Messages) -> str:
    listed = "\n".join(json.dumps(each, ensure_ascii=False) for each in definitions(tools).values())
    return listed and f"{TOOLS_HEADING}\n{listed}"


def as_plain(conversation: Conversation) -> list[dict[str, Any]]:
    """Only roles and texts: the tools are described, and their results are the user's."""
    turns = [("user" if each.role == "tool" else each.role, each.text) for each in conversation]
    if not conversation.tools:
        return [{"role": role, "content": text} for role, text in turns]
    # Some templates refuse a system message, so none is added.
    first = "system" if turns[0][0] == "system" else "user"
    turns.insert(0, (first, f"{describe(conversation.tools)}\n{HOW_TO_CALL}"))
    # Many templates want the roles to alternate.
    return [
        {"role": role, "content": "\n\n".join(text for _, text in run)}
        for role, run in itertools.groupby(turns, lambda turn: turn[0])
    ]


def callable_tools(conversation: Conversation) -> Tools:
    """Those that the request's `tool_choice` lets the reply call."""
    tools, choice = definitions(conversation.tools), conversation.options.tool_choice
    if choice is None or isinstance(choice, str):
        return {} if choice == "none" else tools
    named = definitions(choice.get("allowed_tools", {}).get("tools") or [choice])
    return {name: tools[name] for name in tools if name in named or not named}


def must_call(conversation: Conversation) -> bool:
    choice = conversation.options.tool_choice
    if choice is None or isinstance(choice, str):
        return choice == "required"
    return bool(choice.get("allowed_tools", {}).get("mode", "required") == "required")


def with_options_said(conversation: Conversation, *, can_force_a_call: bool) -> Conversation:
    """For a model that is not behind a server, which would enforce them."""
    wanted = conversation.options.response_format or {}
    if wanted.get("type") in ("json_object", "json_schema"):
        schema = (wanted.get("json_schema") or {}).get("schema")
        form = (
            f" that fits this schema: {json.dumps(schema, ensure_ascii=False)}" if schema else "."
        )
        # At the start, so that the next request can go on from this one's tokens.
        first, *rest = conversation
        said = f"{first.content}\n\nGive your final answer as nothing but JSON{form}"
        conversation = conversation.with_messages([Message(first.role, said), *rest])
    if must_call(conversation) and not can_force_a_call:
        names = " or ".join(callable_tools(conversation))
        conversation = conversation.followed_by(f"Reply with a call of {names}.")
    return conversation
