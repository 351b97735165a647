"""Batched sampling with a key-value cache, for any Hugging Face causal model."""

import random
from collections.abc import Sequence
from typing import Any

import torch

from agentgym_roleagent.llm.causal_lm import CausalLM, check_finite, policy_logprobs
from agentgym_roleagent.llm.decoders import Decoder, PackedDecoder, PaddedDecoder
from agentgym_roleagent.llm.interfaces import SampleRequest
from agentgym_roleagent.llm.local_sampler import LocalSampler
from agentgym_roleagent.types import Completion, Tokens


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


class TransformersSampler(LocalSampler):
    def __init__(self, model: CausalLM, tokenizer: Any, *, batch_size: int = 128) -> None:
        super().__init__(model, tokenizer)
        self._model = model
        self._batch_size = batch_size

    def _sample(self, requests: Sequence[SampleRequest]) -> list[Completion]:
        rows = [_Row(request) for request in requests]
        # Together go prompts that share a prefix, or else those that need the least padding.
        packed = self._model.packed
        ordered = sorted(
            rows, key=lambda r: (packed or len(r.request.prompt_ids), r.request.prompt_ids)
        )
        with self._model.decoding():
            for start in range(0, len(rows), self._batch_size):
                self._decode(ordered[start : start + self._batch_size])
        return [
            self._completion(row.request, row.tokens, row.logprobs, row.allowed) for row in rows
        ]

    def _decode(self, rows: list[_Row]) -> None:
        decoder: Decoder = (PackedDecoder if self._model.packed else PaddedDecoder)(
            self._model,
            [row.request.prompt_ids for row in rows],
            max(row.request.max_new_tokens for row in rows),
        )
        while True:
            self._draw(rows, decoder.logits)
            going = [index for index, row in enumerate(rows) if not self._finished(row)]
            if not going:
                return
            rows = [rows[index] for index in going]
            decoder.advance(going, [row.tokens[-1] for row in rows])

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
        return row.tokens[-1] in self.stops or len(row.tokens) >= row.request.max_new_tokens
