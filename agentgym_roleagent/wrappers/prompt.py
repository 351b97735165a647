"""`Prompt`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from agentgym_roleagent._functions import wrong_result
from agentgym_roleagent._support import check_choice
from agentgym_roleagent.llm.interfaces import (
    Conversation,
    Messages,
    SafePart,
    is_messages,
    messages_of,
)
from agentgym_roleagent.roles.actor import STYLES, Guide, acting_prompt, next_message
from agentgym_roleagent.roles.situation import Situation, first_situation, next_situation
from agentgym_roleagent.roles.template import check_template, fill_template
from agentgym_roleagent.spaces import TextSpace
from agentgym_roleagent.types import ResetResult, StepResult, TextEnv
from agentgym_roleagent.wrappers.base import TextWrapper, executed, inline_horizon, raw_observation
from agentgym_roleagent.wrappers.tool_use import ToolUse

PromptFunction = Callable[[Situation], str | Messages]


class Prompt(TextWrapper):
    """Replaces each observation by a prompt; the env's text moves to `info["raw_observation"]`.

    A sliding history holds executed commands only. If a wrapper inside reads inline predictions,
    the prompt asks for them. An env's `action_guide`, if it has one, says how actions are written.
    A prompt of several messages is still a `str`, and has them in its attribute `messages`.

    Args:
        style: `think` asks for reasoning and an action, and `action` for the action alone.
            `compact` is one line with no instructions, and `brief` is that with each observation
            put through the env's `shorten`. `raw` is the env's text alone. `tools` offers the
            env's `tool_schemas` natively, in one conversation whatever the `history`; the prompt's
            attribute `tools` has them. A function of the `Situation` writes your own prompt, as
            text or as a list of messages.
        history: How many earlier turns the built-in styles and a template show. With `all`,
            the episode is one conversation: each prompt is the last, the whole reply that was
            executed, and one new message. Of a function's messages, that is the last.
        system: A system message to put first.
        examples: Turns to put before the prompt, each `{"user": ..., "assistant": ...}`.
        template: Text to use in place of the style's, with any of `{task}`, `{observation}`,
            `{history}`, `{admissible_actions}`, `{guide}` and `{step}`.

    >>> import gymnasium
    >>> env = Prompt(gymnasium.make("RoleAgent-ALFWorld-v0", split="generated/test"), "compact")
    >>> _ = env.reset(seed=0)
    >>> env.step("inventory")[0].split(" | ")[1:]
    ['inventory', 'You are not carrying anything.']
    """

    def __init__(
        self,
        env: TextEnv,
        style: str | PromptFunction = "think",
        *,
        history: int | Literal["all"] = 2,
        system: str | None = None,
        examples: Sequence[Mapping[str, str]] = (),
        template: str | None = None,
    ) -> None:
        if not callable(style):
            check_choice("style", style, STYLES)
        if history != "all" and (not isinstance(history, int) or history < 0):
            raise ValueError(
                f"history must be a whole number, 0 or more, or 'all'; got {history!r}."
            )
        if template is not None:
            check_template(template)
            if callable(style):
                raise ValueError("A prompt comes from a function or a template, and not both.")
        self._opening = _opening(system, examples)
        super().__init__(
            env, style=style, history=history, system=system, examples=examples, template=template
        )
        self.observation_space = TextSpace()
        self._style = style
        self._tools = ToolUse(env) if style == "tools" else None
        self.grows = history == "all" or style == "tools"
        self._history = 0 if history == "all" else history
        self._template = template

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        observation, info = self.env.reset(seed=seed, options=options)
        self._predictions = inline_horizon(self.env)
        text = raw_observation(observation, info)
        self._situation = first_situation(text, info)
        self._guide = Guide.of(self.env)
        prompt = self._prompt(observation)
        if self.grows:
            self._messages = [*messages_of(prompt)]
            prompt = Conversation(self._messages)
        return prompt, {**info, "raw_observation": text}

    def step(self, action: str) -> StepResult:
        observation, reward, terminated, truncated, info = self._step_env(action)
        text = raw_observation(observation, info)
        command = executed(action, info).command
        self._situation = next_situation(self._situation, command, text, info)
        info = {**info, "raw_observation": text}
        self._guide = Guide.of(self.env)
        prompt = self._extended(action, observation) if self.grows else self._prompt(observation)
        return prompt, float(reward), terminated, truncated, info

    def _extended(self, reply: str, observation: str) -> Conversation:
        style = self._style
        if self._tools:
            self._messages += self._tools.turn(reply, self._body(observation))
            return Conversation(self._messages)
        if callable(style) or style == "raw" or self._template is not None:
            message = messages_of(self._body(observation))[-1]
        else:
            message = {"role": "user", "content": next_message(self._situation, self._guide, style)}
        written = reply.written if isinstance(reply, SafePart) else str(reply)
        self._messages += [{"role": "assistant", "content": written}, message]
        return Conversation(self._messages)

    def _prompt(self, observation: str) -> str:
        body = self._body(observation)
        own = self._tools.opening(self._predictions) if self._tools else ()
        if not (self._opening or own):
            return body
        # Chat templates take one system message, and only at the start.
        messages = [*own, *self._opening, *messages_of(body)]
        system = "\n\n".join(each["content"] for each in messages if each["role"] == "system")
        turns = [each for each in messages if each["role"] != "system"]
        if system:
            turns.insert(1 if self._tools else 0, {"role": "system", "content": system})
        return Conversation(turns)

    def _body(self, observation: str) -> str:
        style, situation, guide = self._style, self._situation, self._guide
        if callable(style):
            written = style(situation)
            if isinstance(written, str):
                return written
            if not is_messages(written):
                wanted = 'text, or a list of {"role": text, "content": text}'
                raise wrong_result("prompt", style, wanted, written)
            return Conversation([dict(each) for each in written])
        if self._template is not None:
            return fill_template(self._template, situation, guide.text, self._history)
        if style in ("raw", "tools"):
            return observation
        return acting_prompt(situation, guide, style, self._history, self._predictions)


def _opening(system: str | None, examples: Sequence[Mapping[str, str]]) -> Messages:
    messages = [{"role": "system", "content": system}] if system else []
    for example in examples:
        if not isinstance(example, Mapping) or {*example} != {"user", "assistant"}:
            raise ValueError(f"An example has the keys user and assistant; got {example!r:.80}.")
        messages += [{"role": role, "content": example[role]} for role in ("user", "assistant")]
    if messages and not is_messages(messages):
        raise ValueError("The system prompt and the examples must be text.")
    return messages
