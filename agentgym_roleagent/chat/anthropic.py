"""Anthropic's Messages API."""

import contextlib
import functools
import json
import secrets
from collections.abc import Iterator

from agentgym_roleagent.chat import dialects
from agentgym_roleagent.chat.answers import Choice
from agentgym_roleagent.chat.messages import read_message, reasoning_of
from agentgym_roleagent.chat.requests import (
    Json,
    OneTurnRequest,
    OneTurnStream,
    function_tool,
    only,
)

_CHOICES = {"auto": "auto", "none": "none", "any": "required"}
_OF_A_PROVIDER = ("container", "mcp_servers")
_INPUT_SO_FAR = "partial_json"


class MessagesRequest(OneTurnRequest):
    @functools.cached_property
    def as_chat(self) -> Json:
        fields, messages = self.fields, dialects.read_history(self.fields["messages"])
        if fields.get("system"):
            messages.insert(0, {"role": "system", "content": fields["system"]})
        tools = [
            function_tool(**only(tool, "name", "description"), parameters=tool.get("input_schema"))
            for tool in fields.get("tools") or ()
            if "name" in tool
        ]
        chat = {"messages": messages, "tools": tools, "stop": fields.get("stop_sequences")}
        if choice := fields.get("tool_choice"):
            chat["tool_choice"] = _CHOICES.get(choice["type"]) or function_tool(name=choice["name"])
            if choice.get("disable_parallel_tool_use"):
                chat["parallel_tool_calls"] = False
        if wanted := (fields.get("output_config") or {}).get("format", fields.get("output_format")):
            chat["response_format"] = {
                "type": wanted["type"],
                "json_schema": only(wanted, "schema"),
            }
        return chat

    def needs_a_provider(self) -> Iterator[str]:
        yield from filter(self.fields.get, _OF_A_PROVIDER)
        for tool in self.fields.get("tools") or ():
            if "input_schema" not in tool:
                yield f"the tool {tool.get('type')}"
        if [each["role"] for each in self.fields["messages"][-1:]] == ["assistant"]:
            yield "a prefilled reply"

    def stream(self) -> OneTurnStream:
        return _Stream(self)

    def choice_in(self, whole: Json) -> Choice:
        turn = dialects.read_proposal({"role": "assistant", "content": [*whole["content"]]})
        return Choice(read_message(turn).as_dict(), whole.get("stop_reason"))

    def with_choice(self, whole: Json, choice: Choice) -> Json:
        blocks = [*dialects.as_blocks(choice.message)]
        ending = "tool_use" if choice.message.get("tool_calls") else "end_turn"
        if choice.finish_reason and (reasoning := reasoning_of(choice.message)):
            blocks.insert(0, {"type": "thinking", "thinking": reasoning, "signature": ""})
        ending = "max_tokens" if choice.cut_off else ending
        return whole | {"content": blocks, "stop_reason": ending, "stop_sequence": None}

    def empty_answer(self, model: str, prompt_tokens: int, reply_tokens: int) -> Json:
        return {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "usage": {"input_tokens": prompt_tokens, "output_tokens": reply_tokens},
        }

    def events_of(self, whole: Json) -> Iterator[Json]:
        yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None}}
        for index, block in enumerate(whole["content"]):
            if (kind := block["type"]) == "tool_use":
                empty = block | {"input": {}}
                delta = {"type": "input_json_delta", _INPUT_SO_FAR: json.dumps(block["input"])}
            else:
                empty, delta = block | {kind: ""}, {"type": f"{kind}_delta", kind: block[kind]}
            yield {"type": "content_block_start", "index": index, "content_block": empty}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield {"type": "content_block_stop", "index": index}
        ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": ending, "usage": whole.get("usage", {})}
        yield {"type": "message_stop"}


class _Stream(OneTurnStream):
    def _add(self, event: Json) -> None:
        match event["type"]:
            case "message_start":
                self.whole = event["message"] | {"content": []}
            case "content_block_start":
                self.whole["content"].append(event["content_block"])
            case "content_block_delta":
                block = self.whole["content"][event["index"]]
                for key, piece in only(event["delta"], "text", "thinking", _INPUT_SO_FAR).items():
                    block[key] = block.get(key, "") + piece
            case "content_block_stop":
                block = self.whole["content"][event["index"]]
                # The token limit may have cut it short.
                with contextlib.suppress(ValueError):
                    block["input"] = json.loads(block.pop(_INPUT_SO_FAR, ""))
            case "message_delta":
                usage = event.get("usage") or {}
                self.whole["usage"] = self.whole.get("usage", {}) | only(usage, *usage)
                self.whole |= event["delta"]
            case "message_stop":
                self._finish()
