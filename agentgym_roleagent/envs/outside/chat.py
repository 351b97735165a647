"""An outside agent's requests as prompts, and the policy's replies as chat completions."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agentgym_roleagent.envs.outside.endpoint import MODEL, Answer
from agentgym_roleagent.llm import tool_messages
from agentgym_roleagent.llm.interfaces import Conversation, Reply, SafePart, messages_to_read
from agentgym_roleagent.llm.messages import as_text, text_of
from agentgym_roleagent.response import Written
from agentgym_roleagent.response.reasoning import split_reasoning
from agentgym_roleagent.response.tool_replies import (
    read_tool_reply,
    split_calls,
    write_tool_reply,
)
from agentgym_roleagent.response.tool_schemas import Tools, definitions
from agentgym_roleagent.types import Response

_ROLES = {"developer": "system", "function": "tool"}
_TEXT_PARTS = ("text", "thinking", "reasoning")


@dataclass(frozen=True, slots=True)
class Request:
    prompt: Conversation
    tools: Tools
    stops: tuple[str, ...]
    streams: bool
    streams_usage: bool

    @property
    def observation(self) -> str:
        """What has come since the assistant's last message: usually the tools' results."""
        news = []
        for message in reversed(messages_to_read(self.prompt)):
            if message["role"] not in ("user", "tool"):
                break
            news.append(message["content"])
        return "\n".join(reversed(news))


class Chat:
    """One episode's side of the protocol."""

    def __init__(self) -> None:
        self._replies = 0
        self._as_written: dict[str, str] = {}
        """So that a reply which comes back unchanged extends the tokens that were sampled."""

    def read(self, body: bytes) -> Request:
        """Raises `ValueError` for a request that cannot be answered."""
        try:
            request = json.loads(body)
            tools, stop = request.get("tools") or [], request.get("stop") or []
            messages = [*map(self._message, _in_order(request["messages"]))]
            if not messages or request.get("n") not in (None, 1):
                raise ValueError("It must have messages, and ask for one reply.")
            if tools or any(each["role"] == "tool" for each in messages):
                messages.insert(0, tool_messages.offering(tools))
            return Request(
                Conversation(messages),
                definitions(tools),
                (stop,) if isinstance(stop, str) else tuple(map(str, filter(None, stop))),
                bool(request.get("stream")),
                bool((request.get("stream_options") or {}).get("include_usage")),
            )
        except (LookupError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError(f"It is no chat request: {type(error).__name__}: {error}") from None

    def answer(self, request: Request, reply: str) -> tuple[Answer, Response]:
        """Return what to send, and what the reply comes to."""
        whole = reply.written if isinstance(reply, SafePart) else str(reply)
        if isinstance(reply, Written):
            whole = write_tool_reply(reply.response)
        written = min([whole, *(whole.partition(stop)[0] for stop in request.stops)], key=len)
        text, calls = split_calls(written, request.tools) if request.tools else (written, [])
        parts, self._replies = split_reasoning(text), self._replies + 1
        reasoning = parts.reasoning or parts.unfinished
        content = parts.answer.strip() if reasoning or calls else text
        message: dict[str, Any] = {"role": "assistant", "content": content}
        if reasoning:
            message["reasoning_content"] = reasoning
        if calls:
            message["tool_calls"] = tool_messages.native_calls(calls, self._replies)
            message["content"] = content or None
        self._as_written[as_text(message)] = written
        counted = reply if isinstance(reply, Reply) else Reply(reply)
        ending = "length" if counted.cut_off and written == whole else "stop"
        answer = _completion(request, message, "tool_calls" if calls else ending, counted)
        if request.tools:
            return answer, read_tool_reply(written, request.tools, every_call=True)
        return answer, Response(reasoning, content.strip(), format_ok=bool(content.strip()))

    def _message(self, message: Mapping[str, Any]) -> dict[str, str]:
        role, content = _ROLES.get(message["role"], message["role"]), message.get("content")
        if role not in ("system", "user", "assistant", "tool"):
            raise ValueError(f"There is no role {role!r}.")
        for part in content if isinstance(content, list) else ():
            if part["type"] not in _TEXT_PARTS:
                raise ValueError(f"The policy reads only text, and not {part['type']}.")
        if role != "assistant":
            return {"role": role, "content": text_of(message)}
        text = as_text(message)
        return {"role": role, "content": self._as_written.get(text, text)}


def _in_order(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Results in the order of their calls, since our messages have no ids."""
    places, turn, ids = [], 0, list[str]()
    for message in messages:
        if message["role"] != "tool":
            turn, ids = turn + 1, [call.get("id") for call in message.get("tool_calls") or ()]
            places.append((turn, -1))
        else:
            own = message.get("tool_call_id")
            places.append((turn, ids.index(own) if own in ids else len(ids)))
    return [messages[number] for number in sorted(range(len(messages)), key=places.__getitem__)]


def _completion(request: Request, message: dict[str, Any], ending: str, reply: Reply) -> Answer:
    usage = {"prompt_tokens": reply.prompt_tokens, "completion_tokens": reply.reply_tokens}
    usage["total_tokens"] = sum(usage.values())
    head = {"id": "chatcmpl-policy", "created": int(time.time()), "model": MODEL}
    if not request.streams:
        choices = [{"index": 0, "message": message, "finish_reason": ending}]
        whole = {**head, "object": "chat.completion", "choices": choices, "usage": usage}
        return Answer(json.dumps(whole))
    for number, call in enumerate(message.get("tool_calls", ())):
        call["index"] = number
    chunks: list[dict[str, Any]] = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": ending}]},
        *([{"choices": [], "usage": usage}] if request.streams_usage else []),
    ]
    events = [json.dumps({**head, "object": "chat.completion.chunk", **each}) for each in chunks]
    body = "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
    return Answer(body, content_type="text/event-stream")
