"""The simulated customer: τ²-bench's prompt for it, on any OpenAI-compatible server."""

import json
import re
from collections.abc import Callable
from typing import Any

from agentgym_roleagent.envs.base import EpisodeError
from agentgym_roleagent.llm.openai_chat import ChatError, OpenAIChat
from agentgym_roleagent.tool_calls import TAGGED_CALL, read_call

ENDINGS = ("###STOP###", "###TRANSFER###", "###OUT-OF-SCOPE###")

_MOST_ROUNDS = 20
# The customer's reasoning would show the agent the scenario.
_REASONING = re.compile(r"\A.*</think>|<think>.*", re.DOTALL)


class Customer:
    def __init__(
        self, chat: OpenAIChat, prompt: str, use_tool: Callable[[str, dict[str, Any]], str]
    ) -> None:
        self._chat, self._use_tool = chat, use_tool
        self._messages: list[dict[str, Any]] = [{"role": "system", "content": prompt}]

    def answer(self, said: str) -> str:
        """The customer may first use tools of their own, which the agent does not see."""
        self._messages.append({"role": "user", "content": said})
        for _ in range(_MOST_ROUNDS):
            try:
                [reply] = self._chat.chat([self._messages])
            except ChatError as error:
                raise EpisodeError(f"The user's model failed: {error}") from None
            text = _REASONING.sub("", reply).strip()
            calls = [read_call(each.strip()) for each in TAGGED_CALL.findall(text)]
            if not text or None in calls:
                raise EpisodeError(f"The user's model gave no usable reply: {str(reply)!r:.200}")
            if not calls:
                self._messages.append({"role": "assistant", "content": text})
                return text
            for name, arguments in filter(None, calls):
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
