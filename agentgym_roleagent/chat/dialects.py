"""Turns in the form of OpenAI's Responses API and of Anthropic's content blocks.

Both are read as chat messages, so that everything else knows one form.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from agentgym_roleagent._support import digest
from agentgym_roleagent.chat.messages import reasoning_of, text_of, tool_calls_of

Message: TypeAlias = Mapping[str, Any]

ROLES = {
    **{role: role for role in ("system", "user", "assistant", "tool")},
    **{"developer": "system", "function": "tool"},
}
"""Each role that a message may have, and the one that a chat template knows it by."""
TEXT_PARTS = ("text", "input_text", "output_text", "thinking", "reasoning", "refusal")
_OF_ANY_ITEM = ("type", "id", "call_id", "status")


def read_history(messages: str | Sequence[Any]) -> list[Message]:
    """The Responses API takes plain text too, as the user's only message."""
    if isinstance(messages, str):
        return [{"role": "user", "content": messages}]
    history: list[Message] = []
    items: list[Message] = []
    for message in map(_as_dict, messages):
        only_reasoned = items and all(item.get("type") == "reasoning" for item in items)
        if _is_output_item(message) or (only_reasoned and message.get("role") == "assistant"):
            items.append(message)
            continue
        if items:
            history.append(_of_items(items))
            items = []
        history += _of_message(message)
        # The calls that follow an assistant's message are part of its turn.
        if history[-1].get("role") == "assistant" and not tool_calls_of(history[-1]):
            items.append(history.pop())
    return [*history, _of_items(items)] if items else history


def read_proposal(turn: Any) -> Message:
    if (items := _items_in(turn)) is not None:
        return _of_items(items)
    if isinstance(turn, list | tuple):
        turn = {"role": "assistant", "content": turn}
    return _of_assistant(_as_dict(turn))


def write_like(proposed: Any, message: dict[str, Any]) -> Any:
    """The chat `message`, in the form of `proposed`."""
    is_list = isinstance(proposed, list | tuple)
    if _items_in(proposed) is not None:
        items = list(as_items(message))
        if is_list:
            return items
        whole = _as_dict(proposed)
        if "output" not in whole:
            return items[-1]
        return {key: whole[key] for key in whole if key != "output_text"} | {"output": items}
    if is_list:
        return list(as_blocks(message))
    whole = _as_dict(proposed)
    if _tool_uses(whole) or "stop_reason" in whole:
        return {"role": "assistant", "content": list(as_blocks(message))}
    return message


def read_tools(tools: Sequence[Any]) -> list[Message]:
    """Anthropic's definitions have another name for the parameters."""
    renamed = {"input_schema": "parameters"}
    return [{renamed.get(key, key): tool[key] for key in tool} for tool in map(_as_dict, tools)]


def _as_dict(message: Any) -> Message:
    plain = _dumped(message)
    if not isinstance(plain, Mapping):
        raise TypeError(f"A message must be a dict with a role and content; got {message!r:.80}.")
    # Anthropic's users put the blocks of a reply into a dict as they came.
    if isinstance(plain.get("content"), list | tuple):
        return {**plain, "content": list(map(_dumped, plain["content"]))}
    return plain


def _dumped(value: Any) -> Any:
    return value.model_dump() if hasattr(value, "model_dump") else value


def _blocks(message: Message, kind: str) -> list[Message]:
    content = message.get("content")
    parts = content if isinstance(content, list) else []
    return [part for part in parts if isinstance(part, Mapping) and part.get("type") == kind]


def _tool_uses(message: Message) -> list[Message]:
    """LangChain gives the same calls as `tool_calls` too, and its agents execute those."""
    return [] if message.get("tool_calls") else _blocks(message, "tool_use")


def _is_output_item(message: Message) -> bool:
    kind = str(message.get("type"))
    return kind == "reasoning" or kind.endswith("_call") or bool(_blocks(message, "output_text"))


def _items_in(turn: Any) -> list[Message] | None:
    """None unless `turn` is a response, its output, or one item of that."""
    if isinstance(turn, list | tuple):
        items = list(map(_as_dict, turn))
        return items if any(_is_output_item(each) or "role" in each for each in items) else None
    whole = _as_dict(turn)
    if isinstance(whole.get("output"), list):
        return list(map(_as_dict, whole["output"]))
    return [whole] if _is_output_item(whole) else None


def _of_message(message: Message) -> list[Message]:
    if str(message.get("type")).endswith("_call_output"):
        output = message.get("output")
        shown = json.dumps(output) if isinstance(output, Mapping) else output
        return [_result(message.get("call_id"), shown)]
    if message.get("role") == "assistant":
        return [_of_assistant(message)]
    results = _blocks(message, "tool_result")
    if not results:
        return [message]
    said = [part for part in message["content"] if part not in results]
    answers = [_result(each.get("tool_use_id"), each.get("content")) for each in results]
    return [*answers, {"role": "user", "content": said}] if said else answers


def _result(call_id: object, content: object) -> Message:
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def _of_assistant(message: Message) -> Message:
    uses = _tool_uses(message)
    if not uses:
        return message
    calls = [
        _call(use.get("id"), use.get("name"), json.dumps(use.get("input") or {})) for use in uses
    ]
    return _assistant(reasoning_of(message), [text_of(message)], calls)


def _of_items(items: Sequence[Message]) -> Message:
    if len(items) == 1 and not _is_output_item(items[0]):
        return items[0]
    thoughts, texts, calls = [], [], []
    for item in items:
        if item.get("type") == "reasoning":
            thoughts.append(text_of(item) or text_of({"content": item.get("summary")}))
        elif item.get("type") == "custom_tool_call":
            custom = {"name": item.get("name"), "input": item.get("input")}
            calls.append({"id": item.get("call_id"), "type": "custom", "custom": custom})
        elif item.get("type") == "function_call":
            calls.append(_call(item.get("call_id"), item.get("name"), item.get("arguments")))
        elif str(item.get("type")).endswith("_call") and item.get("call_id"):
            # The client runs these too: shell_call, apply_patch_call, computer_call and the like.
            asked = {key: item[key] for key in item if key not in _OF_ANY_ITEM and item[key]}
            name = item["type"].removesuffix("_call")
            calls.append(_call(item["call_id"], name, json.dumps(asked)))
        else:
            texts.append(text_of(item))
    return _assistant("\n".join(thoughts), texts, calls)


def _call(call_id: object, name: object, arguments: object) -> dict[str, Any]:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _assistant(reasoning: str, texts: list[str], calls: list[dict[str, Any]]) -> Message:
    text = "\n".join(filter(None, texts)).strip()
    return {"role": "assistant", "reasoning": reasoning, "content": text, "tool_calls": calls}


def as_items(message: Message) -> Iterator[dict[str, Any]]:
    """A call keeps its `call_id` but not its item's id, which is tied to the dropped reasoning."""
    calls = message.get("tool_calls") or ()
    if text := text_of(message):
        yield {
            "type": "message",
            "id": f"msg_{digest(text, calls)}",
            "role": "assistant",
            "status": "completed",
            "content": [{"type": "output_text", "text": text, "annotations": []}],
        }
    for call in calls:
        if "custom" in call:
            yield {"type": "custom_tool_call", "call_id": call["id"], **call["custom"]}
        else:
            yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def as_blocks(message: Message) -> Iterator[dict[str, Any]]:
    """The reasoning is text, since only Anthropic can sign a block of thinking."""
    if (text := text_of(message)).strip():
        yield {"type": "text", "text": text}
    for call in tool_calls_of(message):
        yield {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
