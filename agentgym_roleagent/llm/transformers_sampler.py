"""Batched sampling with a key-value cache, for any Hugging Face causal model."""

import functools
import random
import threading
from collections.abc import Sequence
from typing import Any

import torch

from agentgym_roleagent.llm.causal_lm import CausalLM, check_finite, policy_logprobs
from agentgym_roleagent.llm.interfaces import Messages, SampleRequest
from agentgym_roleagent.types import Completion, Tokens


class ContextOverflowError(ValueError):
    """A prompt and its reply do not fit the model."""


class _Row:
    """A completion in progress. It has its own generator, so its batch does not affect it."""

    def __init__(self, request: SampleRequest) -> None:
        self.request = request
        self.rng = random.Random(request.seed)
        self.tokens: list[int] = []
        self.logprobs: list[float] = []
        self.allowed: list[Tokens] = []
        self._choices = request.choices

    def next_allowed(self) -> Tokens:
        """The tokens that continue some choice; none once a choice is complete."""
        position = len(self.tokens)
        if any(len(choice) == position for choice in self._choices):
            return ()
        return tuple(sorted({choice[position] for choice in self._choices}))

    def append(self, token: int, logprob: float, allowed: Tokens) -> None:
        position = len(self.tokens)
        self.tokens.append(token)
        self.logprobs.append(logprob)
        if allowed:
            self.allowed.append(allowed)
        self._choices = tuple(
            choice for choice in self._choices if allowed and choice[position] == token
        )


class TransformersSampler:
    def __init__(self, model: CausalLM, tokenizer: Any, *, batch_size: int = 128) -> None:
        if tokenizer.eos_token_id is None:
            raise ValueError("The tokenizer has no end-of-sequence token, so no reply could end.")
        self._model = model
        self._tokenizer = tokenizer
        self._batch_size = batch_size
        stops = model.module.generation_config.eos_token_id
        self._stops = {tokenizer.eos_token_id, *(stops if isinstance(stops, list) else [stops])}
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
        return self._model.context is None or prompt_tokens + reply_tokens <= self._model.context

    def check_fits(self, prompt_tokens: int, reply_tokens: int) -> None:
        if not self.fits(prompt_tokens, reply_tokens):
            raise ContextOverflowError(
                f"A prompt of {prompt_tokens} tokens and a reply of up to {reply_tokens} do not "
                f"fit the model's context of {self._model.context}."
            )

    def sample(self, requests: Sequence[SampleRequest]) -> list[Completion]:
        for request in requests:
            self.check_fits(len(request.prompt_ids), request.max_new_tokens)
        rows = [_Row(request) for request in requests]
        by_length = sorted(rows, key=lambda row: len(row.request.prompt_ids))
        for start in range(0, len(rows), self._batch_size):
            self._decode(by_length[start : start + self._batch_size])
        return [self._completion(row) for row in rows]

    def _as_plain_text(self, text: str) -> str:
        """Break up anything that would be read as a control token, such as the end of a turn."""
        for control in self._control_texts:
            text = text.replace(control, f"{control[0]} {control[1:]}")
        return text

    def _encode_text(self, text: str, add_special_tokens: bool) -> Tokens:
        with self._tokenizer_lock:
            ids = self._tokenizer.encode(text, add_special_tokens=add_special_tokens, verbose=False)
        return tuple(ids)

    @torch.no_grad()
    def _decode(self, rows: list[_Row]) -> None:
        model = self._model
        # The episodes of a group often ask the same thing, so each distinct prompt is read once.
        prompts: dict[Tokens, int] = {}
        sources = [prompts.setdefault(row.request.prompt_ids, len(prompts)) for row in rows]
        ids, mask = model.pad_left(list(prompts))
        logits, cache = model.forward(ids, mask, 1, use_cache=True)
        logits = logits[sources]
        while True:
            self._draw(rows, logits[:, -1])
            going = [index for index, row in enumerate(rows) if not self._finished(row)]
            if not going:
                return
            rows, sources = [rows[index] for index in going], [sources[index] for index in going]
            if sources != list(range(len(ids))):
                kept = torch.tensor(sources, device=model.device)
                ids, mask = ids[kept], mask[kept]
                if cache is not None:
                    cache.reorder_cache(kept)
            sources = list(range(len(rows)))
            drawn = torch.tensor([row.tokens[-1:] for row in rows], device=model.device)
            ids, mask = torch.cat([ids, drawn], 1), torch.cat([mask, torch.ones_like(drawn)], 1)
            # A model that returns no key-value cache reads the whole text again.
            unread = ids if cache is None else drawn
            logits, cache = model.forward(unread, mask, 1, use_cache=True, cache=cache)

    def _draw(self, rows: list[_Row], logits: torch.Tensor) -> None:
        def column(values: list[float], dtype: torch.dtype) -> torch.Tensor:
            return torch.tensor(values, dtype=dtype, device=logits.device)[:, None]

        allowed = [row.next_allowed() for row in rows]
        temperature = column([row.request.temperature for row in rows], torch.float32)
        greedy = temperature == 0
        logprobs = policy_logprobs(logits, temperature.masked_fill(greedy, 1.0), allowed)
        cumulative = logprobs.exp().cumsum(-1, dtype=torch.float64)
        total = cumulative[:, -1:]
        check_finite(total)
        points = column([row.rng.random() for row in rows], torch.float64) * total
        sampled = torch.searchsorted(cumulative, points, right=True)
        tokens = torch.where(greedy, logprobs.argmax(-1, keepdim=True), sampled)
        chosen = zip(tokens[:, 0].tolist(), logprobs.gather(1, tokens)[:, 0].tolist(), strict=True)
        for row, (token, logprob), options in zip(rows, chosen, allowed, strict=True):
            row.append(token, logprob, options)

    def _finished(self, row: _Row) -> bool:
        return row.tokens[-1] in self._stops or len(row.tokens) >= row.request.max_new_tokens

    def _completion(self, row: _Row) -> Completion:
        stopped = row.tokens[-1] in self._stops
        text = self._tokenizer.decode(
            row.tokens[:-1] if stopped else row.tokens, clean_up_tokenization_spaces=False
        )
        return Completion(
            prompt_ids=row.request.prompt_ids,
            token_ids=tuple(row.tokens),
            logprobs=tuple(row.logprobs),
            text=text,
            finish_reason="stop" if stopped else "length",
            allowed=tuple(row.allowed),
        )
