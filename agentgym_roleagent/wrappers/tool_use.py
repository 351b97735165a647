"""The `tools` style: an env's tools are offered to a model natively."""

import functools

from agentgym_roleagent.llm.interfaces import Messages, SafePart
from agentgym_roleagent.llm.tool_messages import offering
from agentgym_roleagent.response import Written
from agentgym_roleagent.response.tool_replies import read_tool_reply, split_calls, write_tool_reply
from agentgym_roleagent.response.tool_schemas import definitions
from agentgym_roleagent.roles.predictor import prediction_instruction
from agentgym_roleagent.types import TextEnv

_NOT_RUN = "This call was not run. Make one call in a turn."


class ToolUse:
    def __init__(self, env: TextEnv) -> None:
        schemas = getattr(env.unwrapped, "tool_schemas", ())
        if not schemas:
            raise ValueError(
                f"The tools style needs an env with tool_schemas, and {env.unwrapped} has none. "
                "Search QA and τ²-bench have them with native_tools=true."
            )
        self._tools = definitions(schemas)
        self._offer = offering([{"type": "function", "function": d} for d in self._tools.values()])
        self._system = str(getattr(env.unwrapped, "system_prompt", ""))
        self.read = functools.partial(read_tool_reply, tools=self._tools)

    def opening(self, predictions: int) -> Messages:
        asked = predictions and f"At the end of each reply, {prediction_instruction(predictions)}"
        system = [{"role": "system", "content": text} for text in (self._system, asked) if text]
        return [self._offer, *system]

    def turn(self, reply: str, observation: str) -> Messages:
        """The reply, and then the observation as the result of its first call, if it has any."""
        written = reply.written if isinstance(reply, SafePart) else str(reply)
        if isinstance(reply, Written):
            written = write_tool_reply(reply.response)
        turn = [{"role": "assistant", "content": written}]
        _, calls = split_calls(written, self._tools)
        if not calls:
            return [*turn, {"role": "user", "content": observation}]
        results = [observation, *[_NOT_RUN] * (len(calls) - 1)]
        return [*turn, *({"role": "tool", "content": result} for result in results)]
