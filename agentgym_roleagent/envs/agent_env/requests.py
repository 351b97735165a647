"""An outside agent's requests as conversations, and the policy's replies in its own API."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agentgym_roleagent.chat import requests
from agentgym_roleagent.chat.answers import Choice
from agentgym_roleagent.chat.dialects import ROLES, TEXT_PARTS
from agentgym_roleagent.chat.in_words import callable_tools
from agentgym_roleagent.chat.messages import read_message
from agentgym_roleagent.chat.responses import History
from agentgym_roleagent.chat.routes import request_for
from agentgym_roleagent.conversation import Conversation, Message, ReplyOptions
from agentgym_roleagent.envs.agent_env.endpoint import MODEL, Answer
from agentgym_roleagent.response.reasoning import opened_by, split_leading
from agentgym_roleagent.response.reply import Reply
from agentgym_roleagent.response.tool_replies import response_of
from agentgym_roleagent.response.tool_schemas import definitions
from agentgym_roleagent.types import Response


@dataclass(frozen=True, slots=True)
class Request:
    conversation: Conversation
    as_sent: requests.Request


class Chat:
    """One episode's side of the protocol."""

    def __init__(self) -> None:
        self._replies, self._history = 0, History()
        self._known: dict[str, Message] = {}
        """Each message so far, by its text as the agent sends it. Requests share these."""

    def read(self, route: str, body: bytes) -> Request:
        """Raises `ValueError` for a request that cannot be answered."""
        try:
            as_sent = request_for(route, body, self._history)
            for feature in as_sent.needs_a_provider():
                raise ValueError(f"The policy does not support {feature}.")
            request = as_sent.as_chat
            messages = [*map(self._message, _in_order(request["messages"]))]
            if not messages or request.get("n") not in (None, 1):
                raise ValueError("It must have messages, and ask for one reply.")
            conversation = Conversation(messages, request.get("tools") or (), _options(request))
            choice = conversation.options.tool_choice
            if choice not in (None, "auto", "none") and not callable_tools(conversation):
                raise ValueError(f"tool_choice is {choice!r:.80}, and no such tool is offered.")
            return Request(conversation, as_sent)
        except (LookupError, TypeError, AttributeError, RecursionError) as error:
            raise ValueError(f"It is no chat request: {type(error).__name__}: {error}") from None

    def answer(self, request: Request, action: str) -> tuple[Answer, Message, Response]:
        """Return what to send, the message in that, and what the reply comes to."""
        conversation, whole = request.conversation, Reply.of(action)
        options, tools = conversation.options, callable_tools(conversation)
        # A function or a script in the model's place knows of no stops.
        text = min((whole.partition(stop)[0] for stop in options.stop), key=len, default=whole)
        reply = whole if text == whole else Reply(text)
        self._replies += 1
        written = reply.read(tools).with_call_ids(self._replies)
        if options.parallel_tool_calls is False:
            written = dataclasses.replace(written, calls=written.calls[:1])
        sent = written if written.reasoning else _with_reasoning_apart(written, conversation)
        self._known[repr(read_message(request.as_sent.echo(sent.as_dict())))] = written
        response = response_of(sent, tools)
        if not tools:
            response = Response(
                sent.reasoning, sent.content.strip(), format_ok=bool(sent.content.strip())
            )
        ending = "tool_calls" if sent.calls else "length" if reply.cut_off else "stop"
        return _answer(request.as_sent, Choice(sent.as_dict(), ending), whole), sent, response

    def _message(self, sent: Mapping[str, Any]) -> Message:
        role, content = ROLES.get(sent["role"]), sent.get("content")
        if role is None:
            raise ValueError(f"There is no role {sent['role']!r}.")
        for part in content if isinstance(content, list) else ():
            if part["type"] not in TEXT_PARTS:
                raise ValueError(f"The policy reads only text, and not {part['type']}.")
        message = read_message({**sent, "role": role})
        return self._known.setdefault(repr(message), message)


def _options(request: Mapping[str, Any]) -> ReplyOptions:
    stop, wanted = request.get("stop") or (), request.get("response_format")
    if wanted and wanted["type"] not in ("text", "json_object", "json_schema"):
        raise ValueError(f"The policy does not support a response_format of {wanted['type']!r}.")
    has_tools = bool(definitions(request.get("tools") or ()))
    return ReplyOptions(
        (stop,) if isinstance(stop, str) else tuple(map(str, filter(None, stop))),
        wanted,
        request.get("tool_choice")
        if has_tools or request.get("tool_choice") not in ("auto", "none")
        else None,
        request.get("parallel_tool_calls") if has_tools else None,
    )


def _with_reasoning_apart(message: Message, conversation: Conversation) -> Message:
    """As a server would send it, unless the agent asked for those very tags."""
    reasoning, content = split_leading(message.content)
    if content is message.content:
        return message
    opening = opened_by(message.content.lstrip().partition(">")[0] + ">")
    if opening and any(
        opening in each.content for each in conversation if each.role != "assistant"
    ):
        return message
    return dataclasses.replace(message, content=content.strip(), reasoning=reasoning)


def _in_order(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Results in the order of their calls, since most templates show no ids."""
    places, turn, ids = [], 0, list[str]()
    for message in messages:
        if message["role"] != "tool":
            turn, ids = turn + 1, [call.get("id") for call in message.get("tool_calls") or ()]
            places.append((turn, -1))
        else:
            own = message.get("tool_call_id")
            places.append((turn, ids.index(own) if own in ids else len(ids)))
    return [messages[number] for number in sorted(range(len(messages)), key=places.__getitem__)]


def _answer(request: requests.Request, choice: Choice, reply: Reply) -> Answer:
    body = request.write(choice, MODEL, reply.prompt_tokens, reply.reply_tokens)
    streams = request.fields.get("stream")
    return Answer(body, content_type="text/event-stream" if streams else "application/json")
