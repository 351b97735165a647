"""Attention over a prefix tree, and over a cache of rows, for transformers' own decoder layers.

Every other part of a layer treats tokens one by one, so only attention needs to know the layout.
"""

import collections
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from agentgym_roleagent.llm.prefix_tree import Indices, PrefixTree

IMPLEMENTATION = "roleagent"

_USUAL = transformers.AttentionInterface()["sdpa"]
_ALIGNMENT = 16


class Layout(Protocol):
    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """Each tensor is (tokens, heads, width)."""


def _attention(
    module: Any, *arguments: Any, layout: Layout | None = None, **options: Any
) -> tuple[Tensor, Any]:
    if layout is None:
        usual: tuple[Tensor, Any] = _USUAL(module, *arguments, **options)
        return usual
    # Under autocast, the rotary embedding leaves queries and keys in float32.
    query, key, value = (each[0].transpose(0, 1).to(arguments[2].dtype) for each in arguments[:3])
    return layout.attend(module.layer_idx, query, key, value, options["scaling"])[None], None


transformers.AttentionInterface.register(IMPLEMENTATION, _attention)
transformers.AttentionMaskInterface.register(
    IMPLEMENTATION, transformers.AttentionMaskInterface()["sdpa"]
)


def padded(rows: Sequence[Indices], *, left: bool = False) -> Indices:
    table = np.zeros((len(rows), max(map(len, rows))), np.int64)
    for line, row in zip(table, rows, strict=True):
        start = len(line) - len(row) if left else 0
        line[start : start + len(row)] = row
    return table


def gather(values: Tensor, table: Tensor) -> Tensor:
    """From (tokens, heads, width) to (rows, heads, length, width)."""
    picked = values.index_select(0, table.flatten())
    return picked.view(*table.shape, *values.shape[1:]).transpose(1, 2)


class TreeLayout:
    """Each sequence attends along its own path, in a batch with others of about its size."""

    def __init__(self, tree: PrefixTree, device: torch.device) -> None:
        alike = collections.defaultdict(list)
        for sequence, path in tree.paths.items():
            own = tree.own[sequence]
            # Causal kernels skip half the work, which outweighs repeating a short shared part.
            asking = len(path) if 2 * own >= len(path) else own
            alike[asking == len(path), (asking // 16).bit_length()].append((path, asking, own))
        self._batches = []
        places, offset = np.zeros(len(tree.tokens), np.int64), 0
        for (whole, _), rows in alike.items():
            batch = _Batch([(path, asking) for path, asking, _ in rows], whole, device)
            for path, asking, own in rows:
                places[path[-own:]] = offset + np.arange(asking - own, asking)
                offset += batch.queries.shape[1]
            self._batches.append(batch)
        self._places = torch.from_numpy(places).to(device)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        outputs = [batch.attend(query, key, value, scale) for batch in self._batches]
        return torch.cat(outputs).index_select(0, self._places)


class _Batch:
    def __init__(self, rows: list[tuple[Indices, int]], whole: bool, device: torch.device) -> None:
        """Each row is a path, and how many of its last tokens ask."""
        self.keys = torch.from_numpy(padded([path for path, _ in rows])).to(device)
        self.queries = torch.from_numpy(padded([path[-count:] for path, count in rows])).to(device)
        self._first = None if whole else [len(path) - count for path, count in rows]
        self._bias: Tensor | None = None

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        query = gather(query, self.queries)
        key, value = gather(key, self.keys), gather(value, self.keys)
        if self._first is None:
            output = scaled_dot_product_attention(
                query, key, value, is_causal=True, scale=scale, enable_gqa=True
            )
        else:
            if self._bias is None:
                first = torch.tensor(self._first, device=query.device)[:, None, None]
                columns = torch.arange(key.shape[2], device=query.device)
                visible = columns <= first + columns[: query.shape[2], None]
                groups = query.shape[1] // key.shape[1]
                self._bias = _as_bias(visible.repeat(1, groups, 1), query.dtype)
            output = _grouped(query, key, value, self._bias, scale)
        return output.transpose(1, 2).flatten(0, 1)


def _as_bias(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """Given booleans or unaligned rows, the kernels would make their own copy in each layer."""
    rows, queries, keys = visible.shape
    bias = visible.new_zeros(rows, 1, queries, keys + -keys % _ALIGNMENT, dtype=dtype)[..., :keys]
    return bias.masked_fill_(~visible[:, None], -torch.inf)


def _grouped(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float) -> Tensor:
    """Heads that share their keys go in as further queries, so that the keys are read once."""
    folded = query.reshape(len(query), key.shape[1], -1, query.shape[3])
    output = scaled_dot_product_attention(folded, key, value, bias, scale=scale)
    return output.reshape(query.shape)


class RowCache:
    """The keys and values of rows that are being decoded. Their prompts end in one column."""

    def __init__(self, lengths: Sequence[int], new_tokens: int, device: torch.device) -> None:
        self.width = max(lengths)
        self._slots, self._room = len(lengths), self.width + new_tokens
        self._layers: dict[int, Tensor] = {}
        self._live = torch.arange(len(lengths), device=device)
        starts = self.width - torch.tensor(lengths, device=device)
        self._visible = torch.arange(self._room, device=device) >= starts[:, None, None]
        self._bias: Tensor | None = None

    def fill(self, layer: int, rows: Tensor, paths: Tensor, key: Tensor, value: Tensor) -> None:
        """`paths` are padded on the left to `width`."""
        if layer not in self._layers:
            heads, size = key.shape[1:]
            self._layers[layer] = key.new_empty(2, self._slots, heads, self._room, size)
        for stored, new in zip(self._layers[layer], (key, value), strict=True):
            stored[rows, :, : self.width] = gather(new, paths)

    def advance(self, going: Sequence[int]) -> None:
        """Make room for a token in each of these rows, and forget the others."""
        if len(going) < len(self._live):
            self._live = self._live[going]
        # Moving the cache costs more than a step's attention, so it waits until much is gained.
        if 4 * len(going) <= 3 * self._slots:
            for layer, stored in self._layers.items():
                self._layers[layer] = stored[:, : len(going)]
                self._layers[layer][..., : self.width, :] = stored[:, self._live, :, : self.width]
            self._visible, self._bias = self._visible[self._live], None
            self._slots, self._live = len(going), torch.arange(len(going)).to(self._live)
        self.width += 1

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        gaps = len(query) < self._slots
        if gaps:
            query, key, value = (
                each.new_zeros(self._slots, *each.shape[1:]).index_copy_(0, self._live, each)
                for each in (query, key, value)
            )
        keys, values = self._layers[layer][..., : self.width, :]
        keys[:, :, -1], values[:, :, -1] = key, value
        if self._bias is None:
            self._bias = _as_bias(self._visible, query.dtype)
        bias = self._bias[..., : self.width]
        output = _grouped(query[:, :, None], keys, values, bias, scale)[:, :, 0]
        return output[self._live] if gaps else output
