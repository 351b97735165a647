"""Keeps a conversation's cache between its turns, for a model that runs in padded batches.

Recurrent states and sliding windows cannot be cut back, or have padding in their middle. So each
conversation reads its own news, and a copy of its cache joins a batch for the reply.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from agentgym_roleagent.llm.interfaces import Lease
from agentgym_roleagent.llm.local.model.causal_lm import CausalLM
from agentgym_roleagent.llm.local.sampling.bursts import Decode
from agentgym_roleagent.types import Tokens

TAIL = 16
"""A prompt's last tokens are not kept, since a template or a side question may change them."""

_KNOWN_LAYERS = {
    "DynamicLayer",
    "DynamicSlidingWindowLayer",
    "LinearAttentionLayer",
    "LinearAttentionAndFullAttentionLayer",
    "LinearAttentionAndSlidingWindowAttentionLayer",
    "DummyLayer",
}
_BY_TOKEN, _BY_ROW = ("keys", "values"), ("conv_states", "recurrent_states")
_PROBE = (1, 2, 3, 5, 4, 2, 1, 4, 5, 3, 3, 1)
_ROUNDING = 1e-3


@dataclass(frozen=True, slots=True)
class Prefix:
    """A text and the model's cache of it, which nothing changes."""

    tokens: Tokens = ()
    cache: Any = None


class KeptCaches:
    def __init__(self, model: CausalLM) -> None:
        self._model = model
        self._kept: dict[Lease, Prefix] = {}
        rope = getattr(model.module.config.get_text_config(), "rope_parameters", None) or {}
        # In a pass that goes beyond this, Phi turns every position by other angles.
        rescales = rope.get("rope_type") == "longrope"
        self._edge = rope["original_max_position_embeddings"] if rescales else math.inf

    def kind(self, row: Decode) -> str | None:
        """Rows of one kind may share a batch. None is for one that must be read whole."""
        if row.request.lease is None or row.length <= TAIL:
            return None
        if row.length + row.left <= self._edge:
            return "short"
        return "long" if row.length - TAIL > self._edge else None

    def read(self, rows: Sequence[Decode]) -> list[Prefix]:
        """All but the tail of each prompt. Within a conversation, shorter ones must come first."""
        self._kept = {lease: each for lease, each in self._kept.items() if lease.held}
        by_text: dict[Tokens, Prefix] = {}
        latest, prefixes = dict(self._kept), []
        for row in rows:
            lease, text = row.request.lease, row.request.prompt_ids[:-TAIL]
            assert lease is not None
            start = by_text.get(text) or self._start(latest.get(lease), text)
            row.read = len(text) - len(start.tokens)
            by_text[text] = latest[lease] = _extended(self._model, start, text)
            prefixes.append(by_text[text])
            if not row.request.is_aside:
                self._kept[lease] = by_text[text]
        return prefixes

    def _start(self, known: Prefix | None, text: Tokens) -> Prefix:
        if known is None or text[: len(known.tokens)] != known.tokens:
            return Prefix()
        return Prefix() if len(known.tokens) <= self._edge < len(text) else known


@torch.no_grad()
def can_keep_caches(model: CausalLM) -> bool:
    """Whether reading in parts, and then in one batch, gives what one pass does."""
    exact, texts = CausalLM(model.module, pack=False), [_PROBE, _PROBE[5:]]
    starts = [_extended(exact, Prefix(), text[:2]) for text in texts]
    layers = getattr(starts[0].cache, "layers", [None])
    if any(type(layer).__name__ not in _KNOWN_LAYERS for layer in layers):
        return False
    ids, mask = exact.pad_left(texts)
    try:
        pairs = zip(starts, texts, strict=True)
        cache = joined([_extended(exact, start, text[:-2]) for start, text in pairs])
        found = exact.forward(ids[:, -2:], mask, 1, use_cache=True, cache=cache)[0]
    except (RuntimeError, ValueError, IndexError):
        # Some models go on from a cache only one token at a time.
        return False
    return torch.allclose(found, exact.forward(ids, mask, 1)[0], atol=_ROUNDING)


def joined(prefixes: Sequence[Prefix]) -> Any:
    """A new cache with a row for each, as if their texts had been padded on the left."""
    longest = max(prefixes, key=lambda each: len(each.tokens)).cache
    cache = copy.copy(longest)
    cache.layers = [*map(copy.copy, longest.layers)]
    for number, layer in enumerate(cache.layers):
        own = [vars(each.cache.layers[number]) for each in prefixes]
        for name, value in vars(layer).items():
            if name in _BY_TOKEN or name in _BY_ROW:
                setattr(layer, name, _stacked([each[name] for each in own], name in _BY_TOKEN))
            else:
                setattr(layer, name, copy.deepcopy(value))
    return cache


def _stacked(parts: Sequence[Any], by_token: bool) -> Any:
    if parts[0] is None:
        return None
    if isinstance(parts[0], dict):
        return {key: _stacked([each[key] for each in parts], by_token) for key in parts[0]}
    if not by_token:
        return torch.cat([*parts])
    _, heads, _, width = parts[0].shape
    whole = parts[0].new_zeros(len(parts), heads, max(each.shape[2] for each in parts), width)
    for row, each in zip(whole, parts, strict=True):
        row[:, whole.shape[2] - each.shape[2] :] = each[0]
    return whole


def _extended(model: CausalLM, start: Prefix, text: Tokens) -> Prefix:
    if start.tokens == text:
        return start
    news = torch.tensor([text[len(start.tokens) :]], device=model.device)
    cache = joined([start]) if start.tokens else None
    mask = news.new_ones(1, len(text))
    return Prefix(text, model.forward(news, mask, 1, use_cache=True, cache=cache)[1])
