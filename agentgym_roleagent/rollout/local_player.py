"""A local model as one episode sees it: the player, and the chat model behind its roles."""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.chat.in_words import callable_tools, must_call, with_options_said
from agentgym_roleagent.chat.messages import as_conversation
from agentgym_roleagent.conversation import NO_OPTIONS, Conversation, Messages
from agentgym_roleagent.llm.batcher import Call, Purpose, wait_for
from agentgym_roleagent.llm.interfaces import Lease, Sampler, SampleRequest
from agentgym_roleagent.llm.sampler_chat import answer_those_that_fit
from agentgym_roleagent.llm.templates.chat_template import ChatTemplate
from agentgym_roleagent.llm.templates.transcript import Transcript
from agentgym_roleagent.response import split_predictions, tag_predictions
from agentgym_roleagent.response.reply import Reply
from agentgym_roleagent.response.tool_replies import message_for
from agentgym_roleagent.roles.situation import admissible_actions
from agentgym_roleagent.rollout.loop import Player
from agentgym_roleagent.rollout.players import reply_text
from agentgym_roleagent.rollout.suite import Source
from agentgym_roleagent.settings.training import Config, PromptConfig
from agentgym_roleagent.types import Completion, Response, Step, TextEnv, Tokens, with_whole_prompts

_PREDICT_TAG = "<predict>"


@dataclass(frozen=True, slots=True)
class Decoding:
    temperature: float
    max_new_tokens: int
    max_role_tokens: int
    restrict_actions: bool
    inline_predictions: bool

    @classmethod
    def of(cls, config: Config) -> Self:
        rollout, wia = config.rollout, config.wia
        return cls(
            temperature=rollout.temperature,
            max_new_tokens=rollout.max_new_tokens,
            max_role_tokens=wia.max_new_tokens,
            restrict_actions=rollout.restrict_actions,
            inline_predictions=wia.enabled and wia.mode == "inline",
        )


class ReplyEncoder:
    """The tokens with which a model should say a `Response`, under one env's prompt."""

    def __init__(self, template: ChatTemplate, prompt: PromptConfig, decoding: Decoding) -> None:
        self.prompt, self.decoding, self._template = prompt, decoding, template
        self.command = functools.lru_cache(maxsize=65536)(self._command)
        """What restricted decoding offers for a command."""

    def reply(self, response: Response) -> Tokens:
        """Split exactly as restricted decoding would offer them."""
        if not self.decoding.inline_predictions:
            return self._action(response)
        rest = tag_predictions(response.predictions).removeprefix(_PREDICT_TAG)
        template = self._template
        return (
            *self._action(response),
            *template.encode(template.plain(rest, "assistant")),
            template.stops[0],
        )

    def revision(self, step: Step, *, restricted: bool) -> Tokens:
        """How the policy would have written the turn that a judge executed, less predictions."""
        if restricted:
            return self.command(step.response.command)
        if self.prompt.parser and not self.prompt.writer:
            return self._template.encode_reply(
                step.action, finished=not self.decoding.inline_predictions
            )
        return self._action(step.response)

    def bare(self, response: Response) -> Tokens:
        """A whole turn with only its action."""
        style, writer = self.prompt.style, self.prompt.writer
        response = dataclasses.replace(response, reasoning="", predictions=())
        if style == "tools" and not writer:
            return self._template.encode_reply(message_for(response))
        style = "action" if style == "think" else style
        return self._template.encode_reply(reply_text(response, style, writer))

    def _command(self, command: str) -> Tokens:
        return self._action(Response(command=command))

    def _action(self, response: Response) -> Tokens:
        style, writer = self.prompt.style, self.prompt.writer
        if self.decoding.inline_predictions:
            text = reply_text(response, style, writer) + _PREDICT_TAG
            return self._template.encode_reply(text, finished=False)
        if style == "tools" and not writer:
            return self._template.encode_reply(message_for(response))
        return self._template.encode_reply(reply_text(response, style, writer))


class LocalPlayer(Player):
    """The players of one env may share an `encoder`, and so its cache."""

    may_block = False

    def __init__(self, sampler: Sampler, encoder: ReplyEncoder) -> None:
        self._sampler, self._encoder, self._decoding = sampler, encoder, encoder.decoding
        self._lease: Lease | None = None
        self._completions: list[Completion] = []

    def begin(self, env: TextEnv, seed: int) -> None:
        self._seeds = (derive_seed(seed, call) for call in itertools.count())
        self._completions = []
        self._transcript = Transcript(self._sampler.template)
        self._lease = Lease() if self._encoder.prompt.conversation else None

    def end(self) -> tuple[Completion, ...]:
        """Return each step's tokens. The sampler need no longer keep this episode."""
        if self._lease:
            self._lease.held = False
        return tuple(self._completions)

    async def act(self, prompt: Conversation, info: Mapping[str, Any]) -> Reply:
        sampler, decoding, template = self._sampler, self._decoding, self._sampler.template
        commands = admissible_actions(info) if decoding.restrict_actions else ()
        choices, tools = tuple(map(self._encoder.command, commands)), callable_tools(prompt)
        if prompt.options is not NO_OPTIONS:
            prompt = with_options_said(prompt, can_force_a_call=sampler.can_restrict)
            if must_call(prompt) and sampler.can_restrict:
                choices = template.call_openings(tools)
        ids = self._transcript.prompt(prompt) if self._lease else template.encode_prompt(prompt)
        limit, stop = decoding.max_new_tokens, prompt.options.stop
        sampler.check_fits(len(ids), limit)
        request = SampleRequest(
            ids, next(self._seeds), limit, decoding.temperature, choices, self._lease, stop
        )
        [completion] = await Call(sampler, [request])
        self._keep(completion)
        if commands and decoding.inline_predictions:
            # Stray text among the predictions must not become part of the chosen action.
            action, _, _ = completion.text.partition(_PREDICT_TAG)
            text = action + tag_predictions(split_predictions(completion.text)[1])
            reply = template.read(dataclasses.replace(completion, text=text), tools)
            reply.is_whole = _PREDICT_TAG in completion.text or not reply.cut_off
            reply.message = template.read(completion, tools).message
            return reply
        return template.read(completion, tools)

    def chat(self, conversations: Sequence[Messages]) -> list[str]:
        """A conversation that is too long for the model gets an empty reply."""
        encode, decoding = self._sampler.template.encode_prompt, self._decoding
        prompts = [encode(as_conversation(each)) for each in conversations]
        answering = self._answer(
            prompts, decoding.max_role_tokens, decoding.temperature, "side question"
        )
        return [*map(str, wait_for(answering))]

    async def ask(
        self,
        questions: Sequence[tuple[int, str]],
        max_new_tokens: int | None = None,
        *,
        temperature: float | None = None,
        purpose: Purpose = "side question",
    ) -> list[Reply]:
        """Answer each question in place of acting at the step that it names."""
        seen = [each.prompt_ids for each in with_whole_prompts(self._completions)]
        prompts = [self._sampler.template.with_question(seen[at], text) for at, text in questions]
        limit = max_new_tokens or self._decoding.max_role_tokens
        temperature = self._decoding.temperature if temperature is None else temperature
        # The latest first, since a question overwrites what follows its step in the cache.
        return (await self._answer(prompts[::-1], limit, temperature, purpose))[::-1]

    def _keep(self, completion: Completion) -> None:
        if self._transcript.continued:
            last = self._completions[-1]
            shared = dataclasses.replace(last, prompt_ids=(), continued_at=len(last.prompt_ids))
            self._completions[-1] = shared
        self._completions.append(completion)
        if self._lease:
            self._transcript.replied(completion.text, completion.token_ids)

    async def _answer(
        self, prompts: Sequence[Tokens], limit: int, temperature: float, purpose: Purpose
    ) -> list[Reply]:
        requests = [
            SampleRequest(
                ids, next(self._seeds), limit, temperature, lease=self._lease, is_aside=True
            )
            for ids in prompts
        ]
        if self._lease and not all(self._sampler.fits(len(ids), limit) for ids in prompts):
            warnings.warn("Some side questions do not fit the model's context.", stacklevel=1)
        return await answer_those_that_fit(self._sampler, requests, purpose)


def local_players(sampler: Sampler, decoding: Decoding) -> Callable[[Source], LocalPlayer]:
    """Return what makes a player for an env."""
    encoders: dict[str, ReplyEncoder] = {}

    def make(source: Source) -> LocalPlayer:
        if source.name not in encoders:
            encoders[source.name] = ReplyEncoder(sampler.template, source.prompt, decoding)
        return LocalPlayer(sampler, encoders[source.name])

    return make
