"""What every sampler of a local model shares: its tokenizer, its context and its stop tokens."""

import contextlib
import functools
import threading
from collections.abc import Sequence
from typing import Any

from agentgym_roleagent.llm.causal_lm import CausalLM
from agentgym_roleagent.llm.interfaces import ContextOverflowError, Messages, SampleRequest, Stream
from agentgym_roleagent.types import Completion, Tokens


class LocalSampler:
    def __init__(self, model: CausalLM, tokenizer: Any) -> None:
        if tokenizer.eos_token_id is None:
            raise ValueError("The tokenizer has no end-of-sequence token, so no reply could end.")
        self._tokenizer, self._context = tokenizer, model.context
        stops = model.module.generation_config.eos_token_id
        self.stops = {tokenizer.eos_token_id, *(stops if isinstance(stops, list) else [stops])} - {
            None
        }
        self._control_texts = [
            token.content for token in tokenizer.added_tokens_decoder.values() if token.special
        ]
        # Episodes encode from their own threads, and a fast tokenizer is not thread-safe.
        self._tokenizer_lock = threading.Lock()
        self._encode = functools.lru_cache(maxsize=4096)(self._encode_text)

    def encode_prompt(self, messages: Messages) -> Tokens:
        turns = [{**turn, "content": self._as_plain_text(turn["content"])} for turn in messages]
        if not self._tokenizer.chat_template:
            return self._encode("".join(f"{turn['content']}\n" for turn in turns), True)
        text = self._tokenizer.apply_chat_template(
            turns, tokenize=False, add_generation_prompt=True
        )
        return self._encode(text, False)

    def encode_reply(self, text: str, *, finished: bool = True) -> Tokens:
        ids = self._encode(self._as_plain_text(text), False)
        return (*ids, self._tokenizer.eos_token_id) if finished else ids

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

    def _as_plain_text(self, text: str) -> str:
        """Break up anything that would be read as a control token, such as the end of a turn."""
        for control in self._control_texts:
            text = text.replace(control, f"{control[0]} {control[1:]}")
        return text

    def _encode_text(self, text: str, add_special_tokens: bool) -> Tokens:
        with self._tokenizer_lock:
            ids = self._tokenizer.encode(text, add_special_tokens=add_special_tokens, verbose=False)
        return tuple(ids)

    def _completion(
        self,
        request: SampleRequest,
        tokens: Sequence[int],
        logprobs: Sequence[float],
        allowed: Sequence[Tokens] = (),
    ) -> Completion:
        stopped = tokens[-1] in self.stops
        text = self._tokenizer.decode(
            tokens[:-1] if stopped else tokens, clean_up_tokenization_spaces=False
        )
        return Completion(
            prompt_ids=request.prompt_ids,
            token_ids=tuple(tokens),
            logprobs=tuple(logprobs),
            text=text,
            finish_reason="stop" if stopped else "length",
            allowed=tuple(allowed),
        )
