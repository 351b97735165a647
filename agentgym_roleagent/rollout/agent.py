"""A local model as one episode sees it: the player, and the chat model behind its roles."""

import functools
import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agentgym_roleagent._functions import Function, wrong_result
from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.llm.batcher import current_line
from agentgym_roleagent.llm.interfaces import (
    Lease,
    Messages,
    Reply,
    SafePart,
    Sampler,
    SampleRequest,
    messages_to_read,
)
from agentgym_roleagent.llm.transcript import Transcript
from agentgym_roleagent.response import split_predictions, tag_predictions, whole_reply
from agentgym_roleagent.roles.actor import write_reply
from agentgym_roleagent.roles.situation import admissible_actions
from agentgym_roleagent.types import Completion, Response, Step, TextEnv, Tokens

_PREDICT_TAG = "<predict>"


@dataclass(frozen=True, slots=True)
class Decoding:
    temperature: float
    max_new_tokens: int
    max_role_tokens: int
    style: str
    restrict_actions: bool
    inline_predictions: bool
    writer: Function | None = None
    conversation: bool = False
    """Whether each prompt of an episode extends the last."""
    own_parser: bool = False


class Sampled(SafePart):
    completion: Completion


def reply_text(response: Response, style: str, writer: Function | None) -> str:
    """What a model should write to mean `response`."""
    if writer is None:
        return write_reply(response, style)
    if not isinstance(text := writer(response), str):
        raise wrong_result("writer", writer, "text", text)
    return text


def encode_reply(sampler: Sampler, response: Response, decoding: Decoding) -> Tokens:
    """The tokens of a reply, split exactly as restricted decoding would offer them."""
    opening = _encode_action(sampler, response, decoding)
    if not decoding.inline_predictions:
        return opening
    rest = tag_predictions(response.predictions).removeprefix(_PREDICT_TAG)
    return opening + sampler.encode_reply(rest)


def command_encoder(sampler: Sampler, decoding: Decoding) -> Callable[[str], Tokens]:
    """Gives what restricted decoding offers for a command."""

    @functools.lru_cache(maxsize=16384)
    def encode(command: str) -> Tokens:
        return _encode_action(sampler, Response(command=command), decoding)

    return encode


def encode_revision(
    sampler: Sampler, step: Step, decoding: Decoding, *, restricted: bool
) -> Tokens:
    """How the policy would have written the turn that a judge executed, short of predictions."""
    if restricted:
        return _encode_action(sampler, Response(command=step.response.command), decoding)
    if decoding.own_parser and not decoding.writer:
        return sampler.encode_reply(step.action, finished=not decoding.inline_predictions)
    return _encode_action(sampler, step.response, decoding)


def _encode_action(sampler: Sampler, response: Response, decoding: Decoding) -> Tokens:
    text = reply_text(response, decoding.style, decoding.writer)
    if decoding.inline_predictions:
        return sampler.encode_reply(text + _PREDICT_TAG, finished=False)
    if decoding.style == "tools":
        return sampler.encode_tool_reply(text)
    return sampler.encode_reply(text)


class Agent:
    """It plays in one of a batcher's workers. Agents may share the cache in `encode_command`."""

    def __init__(
        self,
        sampler: Sampler,
        decoding: Decoding,
        encode_command: Callable[[str], Tokens] | None = None,
    ) -> None:
        self._sampler = sampler
        self._decoding = decoding
        self._encode_command = encode_command or command_encoder(sampler, decoding)
        self._lease: Lease | None = None

    def begin(self, env: TextEnv, seed: int) -> None:
        line = current_line.get()
        assert line is not None
        self._line = line
        self._seeds = (derive_seed(seed, call) for call in itertools.count())
        self._prompts: list[Tokens] = []
        if self._decoding.conversation:
            self._transcript, self._lease = Transcript(self._sampler), Lease()

    def end(self) -> None:
        """The sampler need no longer keep this episode."""
        if self._lease:
            self._lease.held = False

    def act(self, prompt: str, info: Mapping[str, Any]) -> Sampled:
        decoding = self._decoding
        commands = admissible_actions(info) if decoding.restrict_actions else ()
        choices = tuple(map(self._encode_command, commands))
        encode = self._transcript.prompt if decoding.conversation else self._sampler.encode_prompt
        prompt_ids, limit = encode(messages_to_read(prompt)), decoding.max_new_tokens
        self._sampler.check_fits(len(prompt_ids), limit)
        self._prompts.append(prompt_ids)
        request = SampleRequest(
            prompt_ids, next(self._seeds), limit, decoding.temperature, choices, self._lease
        )
        [completion] = self._line.sample([request])
        if decoding.conversation:
            self._transcript.replied(completion.text, completion.token_ids)
        cut_off = completion.finish_reason == "length"
        # The sampler has marked any reasoning that the template opened.
        text = whole_reply(completion.text, cut_off, began_in_reasoning=False)
        if text and choices and decoding.inline_predictions:
            # Stray text among the predictions must not become part of the chosen action.
            text = text.partition(_PREDICT_TAG)[0] + tag_predictions(split_predictions(text)[1])
        reply = Sampled.of(completion, text)
        reply.completion, reply.written = completion, completion.text
        return reply

    def chat(self, conversations: Sequence[Messages]) -> list[str]:
        """A conversation that is too long for the model gets an empty reply."""
        prompts = [*map(self._sampler.encode_prompt, conversations)]
        replies = self._answer(prompts, self._decoding.max_role_tokens, self._decoding.temperature)
        return [*map(str, replies)]

    def ask(
        self,
        questions: Sequence[tuple[int, str]],
        max_new_tokens: int | None = None,
        *,
        temperature: float | None = None,
        editing: bool = False,
    ) -> list[Reply]:
        """Answer each question in place of acting at the step that it names."""
        prompts = [self._sampler.with_question(self._prompts[at], text) for at, text in questions]
        limit = max_new_tokens or self._decoding.max_role_tokens
        temperature = self._decoding.temperature if temperature is None else temperature
        # The latest first, since a question overwrites what follows its step in the cache.
        return self._answer(prompts[::-1], limit, temperature, editing)[::-1]

    def _answer(
        self, prompts: Sequence[Tokens], limit: int, temperature: float, editing: bool = False
    ) -> list[Reply]:
        requests = [
            SampleRequest(ids, next(self._seeds), limit, temperature, lease=self._lease)
            for ids in prompts
        ]
        fitting = [each for each in requests if self._sampler.fits(len(each.prompt_ids), limit)]
        if self._lease and len(fitting) < len(requests):
            warnings.warn("Some side questions do not fit the model's context.", stacklevel=1)
        if editing:
            completions = self._line.sample(fitting, sampler=self._sampler)
        else:
            completions = self._line.sample(fitting, deferred=True)
        answers = dict(zip(fitting, map(Reply.of, completions), strict=True))
        return [answers.get(each, Reply("", cut_off=True)) for each in requests]
