"""The log-probs of replies: each shared prefix is read once, and logits exist a chunk at a time."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from agentgym_roleagent.llm.local.model.causal_lm import CausalLM, policy_logprobs
from agentgym_roleagent.llm.local.model.compiling import varying
from agentgym_roleagent.llm.local.model.tensors import padded, send
from agentgym_roleagent.llm.local.scoring.prefix_tree import PrefixTree, packs, padded_batches
from agentgym_roleagent.types import Tokens, TrainingSample

_LOGITS_AT_ONCE = {"cpu": 1 << 24, "cuda": 1 << 27}
# It stands for every token that was the only one allowed.
_CERTAIN = (0, 0, (0,), 1.0)


class Scores(NamedTuple):
    """One entry for each token of each reply. Without `detail`, only `logprobs` is computed."""

    logprobs: Tensor
    entropy: Tensor
    likeliest: Tensor
    """The log-prob of the model's first choice."""


class Request:
    """A plain object, so that FSDP does not search it for tensors.

    The temperature is that of the policy's rows. Cross-entropy is at 1.
    """

    def __init__(self, rows: Sequence[TrainingSample], temperature: float, detail: bool) -> None:
        self.rows, self.temperature, self.detail = rows, temperature, detail


def text_of(row: TrainingSample) -> Tokens:
    """What the model reads to score a row."""
    return row.prompt_ids + row.token_ids[:-1]


class Scorer(torch.nn.Module):
    """A module, so that FSDP can gather the embeddings and the head around it."""

    def __init__(self, model: CausalLM) -> None:
        super().__init__()
        self.model = model
        self.module = model.module

    def split(self, texts: Iterable[Tokens], budget: int, most: int | None) -> list[list[Tokens]]:
        return (packs if self.model.packed else padded_batches)(texts, budget, most)

    def forward(self, request: Request) -> Scores:
        rows, device = request.rows, self.model.device
        features, places = self._packed(rows) if self.model.packed else self._padded(rows)
        allowed = (options for row in rows for options in row.options)
        targets = (token for row in rows for token in row.scored)
        heats = (
            request.temperature if row.loss == "pg" else 1.0 for row in rows for _ in row.scored
        )
        # A token that follows the same text, under the same restriction, is scored once.
        numbers: dict[tuple[int, int, Tokens, float], int] = {}
        keys = zip(places, targets, allowed, heats, strict=True)
        sources = [
            numbers.setdefault(_CERTAIN if key[2] == key[1:2] else key, len(numbers))
            for key in keys
        ]
        distinct, parts = list(numbers), []
        size = max(logits_at_once(device.type, self.model.compiled) // self.model.vocabulary, 1)
        for start in range(0, len(distinct), size):
            where, tokens, options, heat = zip(*distinct[start : start + size], strict=True)
            table = varying(send(padded(options, -1), device), 0, 1) if any(options) else None
            temperature: float | Tensor = heat[0]
            if len(set(heat)) > 1:
                temperature = varying(send(heat, device, np.float32)[:, None], 0)
            chosen = varying(send(tokens, device), 0)
            score = functools.partial(self._chunk, chosen, temperature, table, request.detail)
            # All but the last chunk are computed again in the backward pass, instead of kept.
            if torch.is_grad_enabled() and start + size < len(distinct):
                score = functools.partial(checkpoint, score, use_reentrant=False)
            parts.append(score(features.index_select(0, send(where, device))))
        return Scores(*torch.cat(parts, 1).index_select(1, send(sources, device)))

    def _chunk(
        self,
        tokens: Tensor,
        temperature: float | Tensor,
        allowed: Tensor | None,
        detail: bool,
        features: Tensor,
    ) -> Tensor:
        logits = self.model.head(features) if self.model.packed else varying(features, 0)
        scores: Tensor = self.model.fused(_scores)(logits, tokens, temperature, allowed, detail)
        return scores.expand(3, -1)

    def _packed(self, rows: Sequence[TrainingSample]) -> tuple[Tensor, list[int]]:
        """Hidden states, and the one that predicts each token."""
        texts = [*map(text_of, rows)]
        tree = PrefixTree(texts)
        places = list[int]()
        for text, row in zip(texts, rows, strict=True):
            places += _masked(tree.paths[text][-len(row.token_ids) :].tolist(), row)
        # A token that was the only one allowed needs no hidden state.
        options = (each for row in rows for each in row.options)
        used = [0, *(place for place, own in zip(places, options, strict=True) if len(own) != 1)]
        model = self.model
        final = None if model.flash else model.layout_of(tree, used)
        return model.hidden(*model.inputs_of(tree), model.layout_of(tree), (), final), places

    def _padded(self, rows: Sequence[TrainingSample]) -> tuple[Tensor, list[int]]:
        """Logits, since only the model knows what it does to them after its head."""
        texts = [*map(text_of, rows)]
        lines = {text: number for number, text in enumerate(dict.fromkeys(texts))}
        width, places = max(map(len, lines)), list[int]()
        for text, row in zip(texts, rows, strict=True):
            end = width * (1 + lines[text])
            places += _masked(range(end - len(row.token_ids), end), row)
        numbers = {place: number for number, place in enumerate(dict.fromkeys(places))}
        model = self.model
        logits = model.logits_at(*model.pad_left([*lines]), send([*numbers], model.device))
        return logits, [numbers[place] for place in places]


def _masked(places: Iterable[int], row: TrainingSample) -> Iterable[int]:
    return itertools.compress(places, row.mask) if row.mask else places


def logits_at_once(device_type: str, compiled: bool) -> int:
    """Compiled, a logit takes 4 bytes with its gradient, and otherwise 20."""
    return _LOGITS_AT_ONCE[device_type] * (4 if compiled else 1)


def _scores(
    logits: Tensor,
    tokens: Tensor,
    temperature: float | Tensor,
    allowed: Tensor | None,
    detail: bool,
) -> Tensor:
    """Compiled, this and its gradient read the logits and store nothing else of their size."""
    distributions = policy_logprobs(logits, temperature, allowed)
    # The gradient of a gather would be a table of zeros, as large as the logits and in float32.
    chosen = torch.arange(logits.shape[1], device=logits.device) == tokens[:, None]
    logprobs = torch.where(chosen, distributions, 0).sum(1)
    if not detail:
        return logprobs[None]
    entropy = -(distributions.exp() * distributions).sum(1)
    return torch.stack([logprobs, entropy, distributions.detach().amax(1)])
