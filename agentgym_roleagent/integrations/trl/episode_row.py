"""An episode as one growing row of token ids, which is what TRL learns from."""

from collections.abc import Mapping
from typing import Any

from agentgym_roleagent.chat.in_words import callable_tools, with_options_said
from agentgym_roleagent.conversation import Conversation, conversation_in
from agentgym_roleagent.llm.templates.chat_template import ChatTemplate
from agentgym_roleagent.llm.templates.transcript import Transcript
from agentgym_roleagent.types import Completion, TextEnv
from agentgym_roleagent.wrappers.recorder import stated_success


class EpisodeRow:
    """Replies keep the ids that were sampled; only the env's turns are encoded."""

    def __init__(
        self, env: TextEnv, template: ChatTemplate, observation: str, info: Mapping[str, Any]
    ) -> None:
        self._env, self._template = env, template
        self._transcript = Transcript(template, one_sequence=True)
        self._ask(conversation_in(observation, info))
        self.prompt_ids = self.context
        self.completion_ids: list[int] = []
        self.logprobs: list[float] = []
        self.sampled: list[int] = []
        """1 for each of `completion_ids` that the model wrote, and 0 for the env's."""
        self.reward, self.success, self.ended = 0.0, False, False

    def step(self, completion: Completion) -> None:
        # The env's turn joins the row only with its reply, so that a row ends in the model's turn.
        asked = self.context[len(self.prompt_ids) + len(self.completion_ids) :]
        self.completion_ids += asked + completion.token_ids
        self.logprobs += (0.0,) * len(asked) + completion.logprobs
        self.sampled += [0] * len(asked) + [1] * len(completion.token_ids)
        self._transcript.replied(completion.text, completion.token_ids)

        earlier = self._conversation
        reply = self._template.read(completion, callable_tools(earlier))
        observation, reward, terminated, truncated, info = self._env.step(reply)
        stated = stated_success(info)
        self.reward += float(reward)
        self.success = terminated and float(reward) > 0 if stated is None else stated
        self.ended = terminated or truncated
        if not self.ended:
            prompt = conversation_in(observation, info)
            if earlier.shared_with(prompt) < len(earlier) or len(prompt) < len(earlier) + 2:
                # A prompt that stands alone becomes the next message.
                prompt = earlier.extended(reply.read({}), prompt.last)
            self._ask(prompt)

    def _ask(self, prompt: Conversation) -> None:
        self._conversation, self.stop = prompt, prompt.options.stop
        self.context = self._transcript.prompt(with_options_said(prompt, can_force_a_call=False))
        """What the next reply follows."""
