"""Three ways for each sequence of a prefix tree to attend along its own path."""

import collections
import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from agentgym_roleagent.llm.local.model import attention
from agentgym_roleagent.llm.local.model.attention import Stored
from agentgym_roleagent.llm.local.model.compiling import varying
from agentgym_roleagent.llm.local.model.tensors import padded, send
from agentgym_roleagent.llm.local.scoring.prefix_tree import Indices, PrefixTree

_BLOCK = 128
_ALIGNMENT = 16
_SHORT = 24


class FlashTreeLayout:
    """For a GPU: one call, in which no masked block is computed."""

    compilable = True

    def __init__(self, tree: PrefixTree, device: torch.device) -> None:
        lengths = [len(path) for path in tree.paths.values()]
        self._paths = varying(send(np.concatenate([*tree.paths.values()]), device), 0)
        self._query_starts = varying(send(np.cumsum([0, *tree.own.values()]), device, np.int32), 0)
        self._key_starts = varying(send(np.cumsum([0, *lengths]), device, np.int32), 0)
        # As a plain number, each new value would be compiled again.
        self._longest = varying(torch.empty(max(lengths), 0, device=device), 0)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, stored: Stored
    ) -> Tensor:
        # A shared token's gradient is a sum over many paths, which bfloat16 would round away.
        key, value = (
            each.float().index_select(0, self._paths).to(each.dtype) for each in (key, value)
        )
        starts, longest = (self._query_starts, self._key_starts), self._longest.shape[0]
        return attention.flash(query.contiguous(), key, value, starts, (longest, longest), scale)


class BlockTreeLayout:
    """For a CPU: each block of a sequence's own tokens is one call.

    A block gets the keys up to its end and no further, so little is computed and then masked.
    """

    compilable = False

    def __init__(self, tree: PrefixTree, device: torch.device) -> None:
        self._paths = send(np.concatenate([*tree.paths.values()]), device)
        self._lengths = [len(path) for path in tree.paths.values()]
        self._blocks = []
        """The sequence, the number of queries, and the number of keys."""
        for number, (length, own) in enumerate(zip(self._lengths, tree.own.values(), strict=True)):
            count = math.ceil(own / _BLOCK)
            edges = [length - own + own * part // count for part in range(count + 1)]
            self._blocks += [(number, end - start, end) for start, end in itertools.pairwise(edges)]
        self._bias: Tensor | None = None

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, stored: Stored
    ) -> Tensor:
        groups = query.shape[1] // key.shape[1]
        queries = attention.in_blocks(query, key.shape[1], [count for _, count, _ in self._blocks])
        keys, values = (
            each.index_select(0, self._paths).transpose(0, 1)[None].split(self._lengths, 2)
            for each in (key, value)
        )
        outputs = [
            scaled_dot_product_attention(
                block,
                keys[number][:, :, :end],
                values[number][:, :, :end],
                self._causal_bias(block, groups, end),
                scale=scale,
            )
            for block, (number, _, end) in zip(queries, self._blocks, strict=True)
        ]
        return attention.from_blocks(outputs, query)

    def _causal_bias(self, block: Tensor, groups: int, keys: int) -> Tensor:
        if self._bias is None:
            self._bias = attention.causal_table(block, _BLOCK, max(self._lengths), groups)
        return self._bias[-block.shape[2] :, -keys:]


class BatchedTreeLayout:
    """For where calls cost more than padding: sequences of about one size share a call."""

    compilable = False

    def __init__(
        self, tree: PrefixTree, device: torch.device, used: Sequence[int] | None = None
    ) -> None:
        """With `used`, the answers for all other tokens may be any."""
        is_used = np.full(len(tree.tokens), used is None)
        is_used[[] if used is None else used] = True
        alike = collections.defaultdict(list)
        for sequence, path in tree.paths.items():
            start = len(path) - tree.own[sequence]
            if len(asking := start + np.flatnonzero(is_used[path[start:]])):
                # Causal kernels skip half the work, which outweighs answering for a few too many.
                whole = 2 * len(asking) >= len(path)
                size = len(path) if whole else math.isqrt(len(path) * len(asking))
                alike[whole, _size_class(size, device)].append((path, asking))
        self._batches = [_Batch(rows, whole, device) for (whole, _), rows in alike.items()]
        places, offset = np.zeros(len(tree.tokens), np.int64), 0
        for ((whole, _), rows), batch in zip(alike.items(), self._batches, strict=True):
            for path, asking in rows:
                places[path[asking]] = offset + (asking if whole else np.arange(len(asking)))
                offset += batch.queries.shape[1]
        self._places = send(places, device)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, stored: Stored
    ) -> Tensor:
        outputs = [batch.attend(query, key, value, scale) for batch in self._batches]
        return torch.cat(outputs).index_select(0, self._places)


def _size_class(tokens: int, device: torch.device) -> int:
    """Calls are cheaper on a CPU, so it pads less."""
    return int(math.log(max(tokens, _SHORT) / _SHORT, 1.3 if device.type == "cpu" else 2))


class _Batch:
    def __init__(
        self, rows: list[tuple[Indices, Indices]], whole: bool, device: torch.device
    ) -> None:
        """Each row is a path, and the places in it that ask. In a `whole` one, all do."""
        self.keys = send(padded([path for path, _ in rows]), device)
        self._positions: Tensor | None = None
        self._bias: Tensor | None = None
        if whole:
            # A token that is borrowed from a cache has no query.
            queries = [np.where(np.arange(len(path)) < own[0], 0, path) for path, own in rows]
        else:
            queries = [path[asking] for path, asking in rows]
            self._positions = send(padded([asking for _, asking in rows]), device)
        self.queries = send(padded(queries), device)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        query = _gather(query, self.queries)
        key, value = _gather(key, self.keys), _gather(value, self.keys)
        if self._positions is None:
            output = scaled_dot_product_attention(
                query, key, value, is_causal=True, scale=scale, enable_gqa=True
            )
        else:
            if self._bias is None:
                visible = (
                    torch.arange(key.shape[2], device=key.device) <= self._positions[..., None]
                )
                groups = query.shape[1] // key.shape[1]
                self._bias = _as_bias(visible.repeat(1, groups, 1), query.dtype)
            output = attention.grouped(query, key, value, self._bias, scale)
        return output.transpose(1, 2).flatten(0, 1)


def _gather(values: Tensor, table: Tensor) -> Tensor:
    """From (tokens, heads, width) to (rows, heads, length, width)."""
    picked = values.index_select(0, table.flatten())
    return picked.view(*table.shape, *values.shape[1:]).transpose(1, 2)


def _as_bias(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """Given booleans or unaligned rows, the kernels would make their own copy in each layer."""
    rows, queries, keys = visible.shape
    bias = visible.new_zeros(rows, 1, queries, keys + -keys % _ALIGNMENT, dtype=dtype)[..., :keys]
    return bias.masked_fill_(~visible[:, None], -torch.inf)
