"""An episode as one growing row of token ids, which is what TRL learns from."""

import contextlib
from collections.abc import Iterator

from agentgym_roleagent.chat.in_words import callable_tools, with_options_said
from agentgym_roleagent.conversation import Conversation, conversation_in
from agentgym_roleagent.envs.base import EpisodeError
from agentgym_roleagent.llm.templates.chat_template import ChatTemplate
from agentgym_roleagent.llm.templates.transcript import Transcript
from agentgym_roleagent.types import Completion, Episode, TextEnv
from agentgym_roleagent.wrappers.base import check_task_began
from agentgym_roleagent.wrappers.recorder import Recorder


class EpisodeRow:
    """Replies keep the ids that were sampled; only the env's turns are encoded."""

    def __init__(self, env: TextEnv, template: ChatTemplate, task_id: str, seed: int) -> None:
        self._env, self._template = env, template
        self._transcript, self._recorder = Transcript(template, one_sequence=True), Recorder(env)
        self.completion_ids: list[int] = []
        self.logprobs: list[float] = []
        self.sampled: list[int] = []
        """1 for each of `completion_ids` that the model wrote, and 0 for the env's."""
        self.reply_lengths: list[int] = []
        self.ended, self.error = False, ""
        self._finished: Episode | None = None
        self.prompt_ids = template.stops[:1]
        with self._costing_one_episode():
            observation, self._info = env.reset(seed=seed, options={"task_id": task_id})
            check_task_began(task_id, self._info.get("task_id", task_id))
            self._recorder.begin(observation, {"task_id": task_id, **self._info}, None)
            self._ask(conversation_in(observation, self._info))
            self.prompt_ids = self.context

    @property
    def episode(self) -> Episode | None:
        """As far as it got, or None if it met an error."""
        if self.error:
            return None
        return self._finished or self._recorder.episode(self._info, False, outgrown=True)

    def step(self, completion: Completion) -> None:
        with self._costing_one_episode():
            self._step(completion)

    @contextlib.contextmanager
    def _costing_one_episode(self) -> Iterator[None]:
        """TRL needs a row for every episode, so this one gets a token that has no loss."""
        try:
            yield
        except EpisodeError as error:
            self.ended, self.error = True, str(error) or type(error).__name__
            self.completion_ids, self.logprobs, self.sampled = [self._template.stops[0]], [0.0], [0]

    def _step(self, completion: Completion) -> None:
        self.reply_lengths.append(len(completion.token_ids))
        # The env's turn joins the row only with its reply, so that a row ends in the model's turn.
        asked = self.context[len(self.prompt_ids) + len(self.completion_ids) :]
        self.completion_ids += asked + completion.token_ids
        self.logprobs += (0.0,) * len(asked) + completion.logprobs
        self.sampled += [0] * len(asked) + [1] * len(completion.token_ids)
        self._transcript.replied(completion.text, completion.token_ids)

        earlier = self._conversation
        reply = self._template.read(completion, callable_tools(earlier))
        observation, reward, terminated, truncated, info = self._env.step(reply)
        result = observation, float(reward), terminated, truncated, info
        self._finished, self._info = self._recorder.add(reply, result), info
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
