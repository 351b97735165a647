"""A local model as one episode sees it: the player, and the chat model behind its roles."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from agentgym_roleagent._functions import Function, wrong_result
from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.llm.batcher import current_line
from agentgym_roleagent.llm.interfaces import Messages, Reply, Sampler, SampleRequest, messages_of
from agentgym_roleagent.response import split_predictions, tag_predictions, whole_reply
from agentgym_roleagent.roles.actor import write_reply
from agentgym_roleagent.roles.situation import admissible_actions
from agentgym_roleagent.types import Completion, Response, TextEnv, Tokens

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


class Sampled(Reply):
    """The part of a `completion` that is safe to send to the env."""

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


def _encode_action(sampler: Sampler, response: Response, decoding: Decoding) -> Tokens:
    text = reply_text(response, decoding.style, decoding.writer)
    if decoding.inline_predictions:
        return sampler.encode_reply(text + _PREDICT_TAG, finished=False)
    return sampler.encode_reply(text)


class Agent:
    """It plays in one of a batcher's workers."""

    def __init__(self, sampler: Sampler, decoding: Decoding) -> None:
        self._sampler = sampler
        self._decoding = decoding

    def begin(self, env: TextEnv, seed: int) -> None:
        line = current_line.get()
        assert line is not None
        self._line = line
        self._seeds = (derive_seed(seed, call) for call in itertools.count())

    def act(self, prompt: str, info: Mapping[str, Any]) -> Sampled:
        decoding = self._decoding
        commands = admissible_actions(info) if decoding.restrict_actions else ()
        choices = tuple(
            _encode_action(self._sampler, Response(command=command), decoding)
            for command in commands
        )
        request = self._request(messages_of(prompt), decoding.max_new_tokens, choices)
        self._sampler.check_fits(len(request.prompt_ids), request.max_new_tokens)
        [completion] = self._line.sample([request])
        cut_off = completion.finish_reason == "length"
        # The sampler has marked any reasoning that the template opened.
        text = whole_reply(completion.text, cut_off, began_in_reasoning=False)
        if text and choices and decoding.inline_predictions:
            # Stray text among the predictions must not become part of the chosen action.
            text = text.partition(_PREDICT_TAG)[0] + tag_predictions(split_predictions(text)[1])
        reply = Sampled.of(completion, text)
        reply.completion = completion
        return reply

    def chat(self, conversations: Sequence[Messages]) -> list[str]:
        """A conversation that is too long for the model gets an empty reply."""
        limit = self._decoding.max_role_tokens
        requests = [self._request(messages, limit) for messages in conversations]
        fitting = [each for each in requests if self._sampler.fits(len(each.prompt_ids), limit)]
        answers = dict(zip(fitting, self._line.sample(fitting, deferred=True), strict=True))
        return [answers[each].text if each in answers else "" for each in requests]

    def _request(
        self, messages: Messages, max_new_tokens: int, choices: tuple[Tokens, ...] = ()
    ) -> SampleRequest:
        prompt_ids = self._sampler.encode_prompt(messages)
        temperature = self._decoding.temperature
        return SampleRequest(prompt_ids, next(self._seeds), max_new_tokens, temperature, choices)
