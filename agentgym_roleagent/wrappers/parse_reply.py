"""`ParseReply`."""

import dataclasses
from collections.abc import Callable
from typing import Any

from agentgym_roleagent._functions import wrong_result
from agentgym_roleagent.response import Written, parse_response
from agentgym_roleagent.roles.situation import admissible_actions
from agentgym_roleagent.spaces import TextSpace
from agentgym_roleagent.types import ResetResult, Response, StepResult, TextEnv
from agentgym_roleagent.wrappers.base import (
    TextWrapper,
    layers,
    refuse_outside_edits,
    refuse_to_hide_predictions,
)


class ParseReply(TextWrapper):
    """Takes a model's whole reply and sends its command inward; adds `info["response"]`.

    A reply with no action goes inward as "" and counts as an invalid step.

    Args:
        parser: Maps a reply to a `types.Response`, in place of `response.parse_response`. It is
            not asked about an empty reply.

    >>> import gymnasium
    >>> env = ParseReply(gymnasium.make("RoleAgent-ALFWorld-v0", split="generated/test"))
    >>> _ = env.reset(seed=0)
    >>> env.step("<think>What do I hold?</think><action>inventory</action>")[0]
    'You are not carrying anything.'
    """

    def __init__(self, env: TextEnv, parser: Callable[[str], Response] | None = None) -> None:
        refuse_to_hide_predictions("ParseReply", env)
        refuse_outside_edits("ParseReply", env)
        super().__init__(env, parser=parser)
        self._parser = parser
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
        response = self._read(action)
        # A parser further in must not read the command as another reply.
        command = Written.of(response.command, response) if self._overrules else response.command
        observation, reward, terminated, truncated, info = self.env.step(command)
        self._admissible = admissible_actions(info)
        valid = response.format_ok and bool(info.get("valid", True))
        info = {**info, "response": response, "valid": valid}
        return observation, float(reward), terminated, truncated, info

    def _read(self, reply: str) -> Response:
        if self._parser is None:
            # An admissible command needs no reading, however much it looks like prose.
            is_command = reply in self._admissible
            return Response(command=str(reply)) if is_command else parse_response(reply)
        if isinstance(reply, Written):
            response = reply.response
        else:
            response = self._parser(str(reply)) if reply else Response()
        if not isinstance(response, Response) or not all(
            isinstance(text, str) for text in (response.reasoning, response.command)
        ):
            raise wrong_result("parser", self._parser, "a types.Response of text", response)
        found = bool(response.format_ok and response.command)
        return dataclasses.replace(response, format_ok=found)


def own_reader(env: TextEnv) -> Callable[[str], Response] | None:
    """How a `ParseReply` in `env` reads replies, if it has a user's parser."""
    parsing = (each for each in layers(env) if isinstance(each, ParseReply))
    return next((each._read for each in parsing if each._parser), None)
