"""`Prompt`."""

from collections.abc import Callable
from typing import Any

from agentgym_roleagent._support import check_choice
from agentgym_roleagent.roles.actor import STYLES, Guide, acting_prompt
from agentgym_roleagent.roles.situation import Situation, first_situation, next_situation
from agentgym_roleagent.spaces import TextSpace
from agentgym_roleagent.types import ResetResult, StepResult, TextEnv
from agentgym_roleagent.wrappers.base import TextWrapper, executed, inline_horizon, raw_observation


class Prompt(TextWrapper):
    """Replaces each observation by a prompt; the env's text moves to `info["raw_observation"]`.

    The history holds executed commands only. If a wrapper inside reads inline predictions, the
    prompt asks for them. An env's `action_guide`, if it has one, says how actions are written.

    Args:
        style: `think` asks for reasoning and an action, and `action` for the action alone.
            `compact` is one line with no instructions. A function of the `Situation` writes your
            own prompt.
        history: How many earlier turns the built-in styles show.

    >>> import gymnasium
    >>> env = Prompt(gymnasium.make("RoleAgent-ALFWorld-v0", split="generated/test"), "compact")
    >>> _ = env.reset(seed=0)
    >>> env.step("inventory")[0].split(" | ")[1:]
    ['inventory', 'You are not carrying anything.']
    """

    def __init__(
        self, env: TextEnv, style: str | Callable[[Situation], str] = "think", *, history: int = 2
    ) -> None:
        if not callable(style):
            check_choice("style", style, STYLES)
        if not isinstance(history, int) or history < 0:
            raise ValueError(f"history must be a whole number, 0 or more; got {history!r}.")
        super().__init__(env, style=style, history=history)
        self.observation_space = TextSpace()
        self._style = style
        self._history = history

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        observation, info = self.env.reset(seed=seed, options=options)
        self._predictions = inline_horizon(self.env)
        text = raw_observation(observation, info)
        self._situation = first_situation(text, info)
        return self._prompt(), {**info, "raw_observation": text}

    def step(self, action: str) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        text = raw_observation(observation, info)
        command = executed(action, info).command
        self._situation = next_situation(self._situation, command, text, info)
        info = {**info, "raw_observation": text}
        return self._prompt(), float(reward), terminated, truncated, info

    def _prompt(self) -> str:
        if callable(self._style):
            return self._style(self._situation)
        guide = Guide.of(self.env)
        return acting_prompt(self._situation, guide, self._style, self._history, self._predictions)
