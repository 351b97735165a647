"""What every sampler of a local model shares: its template, its context and its stops."""

import bisect
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from agentgym_roleagent.llm.interfaces import ContextOverflowError, SampleRequest, Stream
from agentgym_roleagent.llm.local.model.causal_lm import CausalLM
from agentgym_roleagent.llm.templates.chat_template import ChatTemplate
from agentgym_roleagent.types import Completion, Tokens


def template_of(
    model: CausalLM, tokenizer: Any, arguments: Mapping[str, Any] | None = None
) -> ChatTemplate:
    """`arguments` go to the chat template, as `{"enable_thinking": False}` may."""
    stops = model.module.generation_config.eos_token_id
    return ChatTemplate(tokenizer, arguments, stops if isinstance(stops, list) else [stops])


class LocalSampler:
    can_restrict = True

    def __init__(self, template: ChatTemplate, context: int | None) -> None:
        self.template, self.stops, self._context = template, template.stops, context
        self.computed_tokens = 0

    def fits(self, prompt_tokens: int, reply_tokens: int) -> bool:
        return self._context is None or prompt_tokens + reply_tokens <= self._context

    def check_fits(self, prompt_tokens: int, reply_tokens: int) -> None:
        if not self.fits(prompt_tokens, reply_tokens):
            raise ContextOverflowError(
                f"A prompt of {prompt_tokens} tokens and a reply of up to {reply_tokens} do not "
                f"fit the model's context of {self._context}."
            )

    def session(self) -> contextlib.AbstractContextManager[Stream | None]:
        return contextlib.nullcontext()

    def sample(self, requests: Sequence[SampleRequest]) -> list[Completion]:
        for request in requests:
            self.check_fits(len(request.prompt_ids), request.max_new_tokens)
        return self._sample(requests)

    def _sample(self, requests: Sequence[SampleRequest]) -> list[Completion]:
        raise NotImplementedError

    def has_stop_text(self, request: SampleRequest, tokens: Sequence[int]) -> bool:
        """Whether the latest of these tokens completes one of the request's `stop` texts."""
        # A token has at least a byte.
        latest = self.template.decode(
            tokens[-max(len(each.encode()) for each in request.stop) - 1 :]
        )
        return any(stop in latest for stop in request.stop)

    def _completion(
        self,
        request: SampleRequest,
        tokens: Sequence[int],
        logprobs: Sequence[float],
        allowed: Sequence[Tokens] = (),
    ) -> Completion:
        decode, stopped = self.template.decode, tokens[-1] in self.stops
        text = decode(tokens[:-1] if stopped else tokens)
        if found := [stop for stop in request.stop if stop in text]:
            # An engine that knows no text has run on past the stop.
            def has_stop(count: int) -> bool:
                return any(stop in decode(tokens[:count]) for stop in found)

            count = bisect.bisect_left(range(len(tokens)), True, key=has_stop)
            tokens, logprobs, allowed = tokens[:count], logprobs[:count], allowed[:count]
            text, stopped = text[: min(map(text.index, found))], True
        return Completion(
            prompt_ids=request.prompt_ids,
            token_ids=tuple(tokens),
            logprobs=tuple(logprobs),
            text=text,
            finish_reason="stop" if stopped else "length",
            allowed=tuple(allowed),
            choices=request.choices,
        )
