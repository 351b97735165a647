"""The simulated customer: τ²-bench's prompt for it, on any OpenAI-compatible server."""

import json
from collections.abc import Callable
from typing import Any

from agentgym_roleagent.chat.client import ChatError, OpenAIChat
from agentgym_roleagent.envs.base import EpisodeError
from agentgym_roleagent.response.actions import find_calls
from agentgym_roleagent.response.reasoning import split_reasoning
from agentgym_roleagent.response.reply import Reply
from agentgym_roleagent.response.tool_schemas import Tools

ENDINGS = ("###STOP###", "###TRANSFER###", "###OUT-OF-SCOPE###")

_MOST_ROUNDS = 20


class Customer:
    def __init__(
        self,
        chat: OpenAIChat,
        prompt: str,
        tools: Tools,
        use_tool: Callable[[str, dict[str, Any]], str],
    ) -> None:
        self._chat, self._tools, self._use_tool = chat, tools, use_tool
        self._messages: list[dict[str, Any]] = [{"role": "system", "content": prompt}]

    def answer(self, said: str) -> str:
        """The customer may first use tools of their own, which the agent does not see."""
        self._messages.append({"role": "user", "content": said})
        for _ in range(_MOST_ROUNDS):
            try:
                [reply] = self._chat.chat([self._messages])
            except ChatError as error:
                raise EpisodeError(f"The user's model failed: {error}") from None
            text = _outside_reasoning(reply)
            blocks = find_calls(text, self._tools)
            # A customer may well name a tool in passing, so that alone is a message.
            if blocks and blocks[0].form == "unmarked" and not blocks[0].body.endswith(("}", "]")):
                blocks = []
            if not text or not all(block.calls for block in blocks):
                raise EpisodeError(f"The user's model gave no usable reply: {str(reply)!r:.200}")
            if not blocks:
                self._messages.append({"role": "assistant", "content": text})
                return text
            for block in blocks:
                for name, arguments in block.calls:
                    self._call(name, arguments)
        raise EpisodeError(f"The user's model called tools {_MOST_ROUNDS} times without a word.")

    def _call(self, name: str, arguments: dict[str, Any]) -> None:
        # Mistral's servers take only ids of nine letters and digits.
        call_id = f"call{len(self._messages):05}"
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": call_id, "type": "function", "function": function}
        self._messages += [
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": self._use_tool(name, arguments)},
        ]


def _outside_reasoning(reply: Reply) -> str:
    """Nothing that may be reasoning, since that would show the agent the scenario."""
    parts = split_reasoning(reply)
    # A template may have opened reasoning that was cut off before it closed.
    if reply.cut_off and not parts.has_closed:
        return ""
    if reply.reasoning and not reply.startswith(f"<think>{reply.reasoning}</think>"):
        return ""
    return parts.answer.strip()
