"""`ParseReply`."""

import dataclasses
from collections.abc import Callable
from typing import Any, SupportsFloat

from agentgym_roleagent._functions import wrong_result
from agentgym_roleagent.conversation import Message, ToolCall
from agentgym_roleagent.envs.base import BETWEEN_RESULTS
from agentgym_roleagent.response import parse_response
from agentgym_roleagent.response.parsing import read_verbatim
from agentgym_roleagent.response.reply import Reply
from agentgym_roleagent.response.tool_calls import write_call
from agentgym_roleagent.response.tool_replies import response_of
from agentgym_roleagent.response.tool_schemas import definitions
from agentgym_roleagent.roles.situation import admissible_actions
from agentgym_roleagent.spaces import TextSpace
from agentgym_roleagent.types import ResetResult, Response, StepResult, TextEnv
from agentgym_roleagent.wrappers.base import (
    TextWrapper,
    layers,
    refuse_outside_edits,
    refuse_to_hide_predictions,
    tools_of,
)

_NOT_RUN = "This call was not run, since the episode had ended."


class ParseReply(TextWrapper):
    """Takes a model's whole reply and sends its command inward; adds `info["response"]`.

    A reply with no action goes inward as "" and counts as an invalid step.

    Args:
        parser: Maps a reply to a `types.Response`, in place of `response.parse_response`. It is
            not asked about an empty reply.
        style: The `Prompt`'s. Under `raw` all of a reply is its command, unless it marks one.
            Under `tools` the command is the reply's calls, one a line, or else its words.

    >>> import gymnasium
    >>> env = ParseReply(gymnasium.make("RoleAgent-ALFWorld-v0", split="generated/test"))
    >>> _ = env.reset(seed=0)
    >>> env.step("<think>What do I hold?</think><action>inventory</action>")[0]
    'You are not carrying anything.'
    """

    def __init__(
        self, env: TextEnv, parser: Callable[[str], Response] | None = None, *, style: str = "think"
    ) -> None:
        refuse_to_hide_predictions("ParseReply", env)
        refuse_outside_edits("ParseReply", env)
        super().__init__(env, parser=parser, style=style)
        self._parser, self._style = parser, style
        self._tools = definitions(tools_of(env)) if style == "tools" and not parser else {}
        self.has_its_own_forms = bool(parser) or style in ("raw", "tools")
        self._overrules = own_reader(env) is not None
        self.action_space = TextSpace()
        self._admissible: tuple[str, ...] = ()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        observation, info = self.env.reset(seed=seed, options=options)
        self._admissible = admissible_actions(info)
        return observation, info

    def step(self, action: str) -> StepResult:
        if not isinstance(action, str):
            raise TypeError(f"An action must be a str; got {action!r:.80}.")
        reply = Reply.of(action)
        response = self._read(reply)
        calls = reply.read(self._tools).calls if self._tools and response.format_ok else ()
        result: tuple[str, SupportsFloat, bool, bool, dict[str, Any]]
        if len(calls) > 1 and not getattr(self.unwrapped, "runs_every_call", False):
            result = self._step_for_each(calls)
        else:
            result = self.env.step(self._command(response, calls))
        observation, reward, terminated, truncated, info = result
        self._admissible = admissible_actions(info)
        valid = response.format_ok and bool(info.get("valid", True))
        info = {**info, "response": response, "valid": valid}
        return observation, float(reward), terminated, truncated, info

    def _read(self, action: str) -> Response:
        reply = Reply.of(action)
        if self.has_its_own_forms and reply.response is not None:
            return dataclasses.replace(reply.response, format_ok=bool(reply.response.command))
        if self._parser is not None:
            return self._checked(self._parser(str(reply)) if reply else Response())
        if not reply.is_whole:
            return Response(format_ok=False)
        if self._tools:
            return response_of(reply.read(self._tools), self._tools)
        if self._style == "raw":
            return read_verbatim(str(reply))
        # An admissible command needs no reading, however much it looks like prose.
        return (
            Response(command=str(reply))
            if reply in self._admissible
            else parse_response(str(reply))
        )

    def _checked(self, response: object) -> Response:
        if not isinstance(response, Response) or not all(
            isinstance(text, str) for text in (response.reasoning, response.command)
        ):
            raise wrong_result("parser", self._parser, "a types.Response of text", response)
        return dataclasses.replace(
            response, format_ok=bool(response.format_ok and response.command)
        )

    def _command(self, response: Response, calls: tuple[ToolCall, ...]) -> str:
        """What reads replies further in must not read the command as another."""
        if not (self._overrules or self._tools):
            return response.command
        command = Reply.written(response.command, response)
        if self._tools:
            command.message = Message("assistant", "" if calls else response.command, calls=calls)
        return command

    def _step_for_each(self, calls: tuple[ToolCall, ...]) -> StepResult:
        results, total, valid = [], 0.0, True
        for call in calls:
            command = self._command(
                Response(command=write_call(call.name, call.arguments)), (call,)
            )
            observation, reward, terminated, truncated, info = self.env.step(command)
            results.append(observation)
            total, valid = total + float(reward), valid and bool(info.get("valid", True))
            if terminated or truncated:
                break
        results += [_NOT_RUN] * (len(calls) - len(results))
        info = {**info, "valid": valid, "tool_results": tuple(results)}
        return BETWEEN_RESULTS.join(results), total, terminated, truncated, info


def own_reader(env: TextEnv) -> Callable[[str], Response] | None:
    """How a `ParseReply` in `env` reads replies, if that is not as `parse_response` does."""
    parsing = (each for each in layers(env) if isinstance(each, ParseReply))
    return next((each._read for each in parsing if each.has_its_own_forms), None)
