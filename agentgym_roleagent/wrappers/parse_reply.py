"""`ParseReply`."""

from typing import Any

from agentgym_roleagent.response import parse_response
from agentgym_roleagent.roles.situation import admissible_actions
from agentgym_roleagent.spaces import TextSpace
from agentgym_roleagent.types import ResetResult, Response, StepResult, TextEnv
from agentgym_roleagent.wrappers.base import (
    TextWrapper,
    refuse_outside_edits,
    refuse_to_hide_predictions,
)


class ParseReply(TextWrapper):
    """Takes a model's whole reply and sends its command inward; adds `info["response"]`.

    A reply with no action goes inward as "" and counts as an invalid step.

    >>> import gymnasium
    >>> env = ParseReply(gymnasium.make("RoleAgent-ALFWorld-v0", split="generated/test"))
    >>> _ = env.reset(seed=0)
    >>> env.step("<think>What do I hold?</think><action>inventory</action>")[0]
    'You are not carrying anything.'
    """

    def __init__(self, env: TextEnv) -> None:
        refuse_to_hide_predictions("ParseReply", env)
        refuse_outside_edits("ParseReply", env)
        super().__init__(env)
        self.action_space = TextSpace()
        self._admissible: tuple[str, ...] = ()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        observation, info = self.env.reset(seed=seed, options=options)
        self._admissible = admissible_actions(info)
        return observation, info

    def step(self, action: str) -> StepResult:
        # An admissible command needs no reading, however much it looks like prose.
        response = (
            Response(command=action) if action in self._admissible else parse_response(action)
        )
        observation, reward, terminated, truncated, info = self.env.step(response.command)
        self._admissible = admissible_actions(info)
        valid = response.format_ok and bool(info.get("valid", True))
        info = {**info, "response": response, "valid": valid}
        return observation, float(reward), terminated, truncated, info
