"""`Prompt`."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import gymnasium

from agentgym_roleagent._functions import wrong_result
from agentgym_roleagent._support import check_choice
from agentgym_roleagent.chat.messages import as_conversation, is_messages
from agentgym_roleagent.conversation import (
    Conversation,
    Message,
    Messages,
    PromptText,
    conversation_in,
)
from agentgym_roleagent.envs.base import BETWEEN_RESULTS
from agentgym_roleagent.response.reply import Reply
from agentgym_roleagent.response.tool_schemas import definitions
from agentgym_roleagent.roles.actor import STYLES, Guide, acting_prompt, next_message
from agentgym_roleagent.roles.predictor import prediction_instruction
from agentgym_roleagent.roles.situation import Situation, first_situation, next_situation
from agentgym_roleagent.roles.template import check_template, fill_template
from agentgym_roleagent.spaces import TextSpace
from agentgym_roleagent.types import ResetResult, StepResult, TextEnv
from agentgym_roleagent.wrappers.base import (
    TextWrapper,
    executed,
    inline_horizon,
    raw_observation,
    tools_of,
)

PromptFunction = Callable[[Situation], str | Messages]


class Prompt(TextWrapper):
    """Replaces each observation by a prompt; the env's text moves to `info["raw_observation"]`.

    A sliding history holds executed commands only. If a wrapper inside reads inline predictions,
    the prompt asks for them. An env's `action_guide`, if it has one, says how actions are written.
    A prompt of several messages is still a `str`, and has them in its attribute `messages`.
    `info["conversation"]` always has them, and outlasts a wrapper that changes the text.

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
        self._tools = tools_of(env) if style == "tools" else []
        self._definitions = definitions(self._tools)
        self.grows = history == "all" or style == "tools"
        self._history = 0 if history == "all" else history
        self._template = template
        self.passes_the_text_on = style in ("raw", "tools") and template is None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        observation, info = self.env.reset(seed=seed, options=options)
        self._predictions = inline_horizon(self.env)
        text = raw_observation(observation, info)
        self._situation = first_situation(text, info)
        self._guide = Guide.of(self.env)
        self._begin(observation, info)
        return self._shown, {**info, "raw_observation": text, "conversation": self._conversation}

    def step(self, action: str) -> StepResult:
        if self.grows and isinstance(action, str):
            action = Reply.of(action)
            message = action.read(self._definitions)
        observation, reward, terminated, truncated, info = self._step_env(action)
        text = raw_observation(observation, info)
        command = executed(action, info).command
        self._situation = next_situation(self._situation, command, text, info)
        self._guide = Guide.of(self.env)
        if self.grows:
            self._extend(message, observation, info)
        else:
            self._begin(observation, info)
        info = {**info, "raw_observation": text, "conversation": self._conversation}
        return self._shown, float(reward), terminated, truncated, info

    def prompts_for(
        self, seen: Sequence[ResetResult], replies: Sequence[str]
    ) -> list[Conversation]:
        """The prompts that it would write, had the env given what was `seen` to these `replies`."""
        twin = copy.copy(self)
        twin.env = _Replay(self.env, seen)
        infos = [twin.reset()[1], *(twin.step(reply)[4] for reply in replies[: len(seen) - 1])]
        return [info["conversation"] for info in infos]

    def _begin(self, observation: str, info: Mapping[str, Any]) -> None:
        body = self._body(observation, info)
        messages = [*self._tool_instructions(), *self._opening, *body]
        if len(messages) > len(body):
            # Chat templates take one system message, and only at the start.
            system = "\n\n".join(each.content for each in messages if each.role == "system")
            turns = [each for each in messages if each.role != "system"]
            messages = [Message("system", system), *turns] if system else turns
        self._conversation = Conversation(messages, self._tools or body.tools, body.options)
        is_one_text = [each.role for each in messages] == ["user"] and not self.grows
        self._shown = messages[0].content if is_one_text else PromptText(self._conversation)

    def _extend(self, reply: Message, observation: str, info: Mapping[str, Any]) -> None:
        style = self._style
        if callable(style) or style in ("raw", "tools") or self._template is not None:
            news = self._body(observation, info).last
        else:
            news = Message("user", next_message(self._situation, self._guide, style))
        if not reply.calls:
            added = [reply, news]
        elif self._tools and executed("", info).format_ok:
            reply = reply.with_call_ids(len(self._conversation))
            added = [reply, *_results(reply, news.content, info)]
        else:
            # No result answers these, so they are only words.
            written = Message("assistant", reply.content, calls=reply.calls).text
            added = [Message("assistant", written, reply.reasoning), news]
        self._conversation = self._conversation.extended(*added)
        text = "\n\n".join([self._shown, *(each.text for each in added)])
        self._shown = PromptText(self._conversation, text)

    def _tool_instructions(self) -> list[Message]:
        if not self._tools:
            return []
        own, count = str(getattr(self.unwrapped, "system_prompt", "")), self._predictions
        asked = f"At the end of each reply, {prediction_instruction(count)}" if count else ""
        return [Message("system", text) for text in (own, asked) if text]

    def _body(self, observation: str, info: Mapping[str, Any]) -> Conversation:
        style, situation, guide = self._style, self._situation, self._guide
        if callable(style):
            written = style(situation)
            if not (isinstance(written, str) or is_messages(written)):
                wanted = 'text, or a list of {"role": text, "content": text}'
                raise wrong_result("prompt", style, wanted, written)
            return as_conversation(written)
        if self._template is not None:
            return Conversation.of_user(
                fill_template(self._template, situation, guide.text, self._history)
            )
        if style in ("raw", "tools"):
            return conversation_in(observation, info)
        return Conversation.of_user(
            acting_prompt(situation, guide, style, self._history, self._predictions)
        )


class _Replay(gymnasium.Wrapper[str, str, str, str]):
    """It has the env's attributes, and leaves its state alone."""

    def __init__(self, env: TextEnv, seen: Sequence[ResetResult]) -> None:
        super().__init__(env)
        self._seen = iter(seen)

    def reset(self, **_: Any) -> ResetResult:
        return next(self._seen)

    def step(self, action: str) -> StepResult:
        observation, info = next(self._seen)
        return observation, 0.0, False, False, info


def _results(reply: Message, observation: str, info: Mapping[str, Any]) -> list[Message]:
    results = info.get("tool_results", ())
    # A wrapper may have changed the observation, and then that is what the model must see.
    if len(results) != len(reply.calls) or BETWEEN_RESULTS.join(results) != observation:
        results = [observation, *["Its result is with the first."] * (len(reply.calls) - 1)]
    pairs = zip(reply.calls, results, strict=True)
    return [Message("tool", result, call_id=call.id) for call, result in pairs]


def _opening(system: str | None, examples: Sequence[Mapping[str, str]]) -> list[Message]:
    messages = [Message("system", system)] if system else []
    for example in examples:
        if not isinstance(example, Mapping) or {*example} != {"user", "assistant"}:
            raise ValueError(f"An example has the keys user and assistant; got {example!r:.80}.")
        messages += [Message(role, example[role]) for role in ("user", "assistant")]
    if not all(isinstance(each.content, str) for each in messages):
        raise ValueError("The system prompt and the examples must be text.")
    return messages
