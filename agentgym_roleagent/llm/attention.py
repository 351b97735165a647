"""Attention over a prefix tree, for transformers' own decoder layers.

Every other part of a layer treats tokens one by one, so only attention needs to know the layout.
"""

import collections
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from agentgym_roleagent.llm.compiling import varying
from agentgym_roleagent.llm.prefix_tree import Indices, PrefixTree
from agentgym_roleagent.llm.tensors import padded, round_up, send

IMPLEMENTATION = "roleagent"

Stored: TypeAlias = Sequence[Tensor]
"""One layer's cached keys and values, if there is a cache."""

_USUAL = transformers.AttentionInterface()["sdpa"]
_ALIGNMENT = 16
_WIDEST_FLASH_HEAD = 192


class Layout(Protocol):
    compilable: bool
    """Whether only the sizes of its tensors differ from one of its kind to the next."""

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, stored: Stored
    ) -> Tensor:
        """The query, key, value and result are (tokens, heads, width)."""


def _attention(
    module: Any, *arguments: Any, layout: Layout | None = None, stored: Stored = (), **options: Any
) -> tuple[Tensor, Any]:
    if layout is None:
        usual: tuple[Tensor, Any] = _USUAL(module, *arguments, **options)
        return usual
    # Under autocast, the rotary embedding leaves queries and keys in float32.
    query, key, value = (each[0].transpose(0, 1).to(arguments[2].dtype) for each in arguments[:3])
    return layout.attend(query, key, value, options["scaling"], stored)[None], None


transformers.AttentionInterface.register(IMPLEMENTATION, _attention)
transformers.AttentionMaskInterface.register(
    IMPLEMENTATION, transformers.AttentionMaskInterface()["sdpa"]
)


def has_flash(device: torch.device, head_width: int) -> bool:
    """Whether `flash` can run, given bfloat16."""
    return (
        device.type == "cuda"
        and torch.version.hip is None
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(device)[0] >= 8
        and head_width % 8 == 0
        and head_width <= _WIDEST_FLASH_HEAD
    )


def flash(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    starts: tuple[Tensor, Tensor],
    longest: tuple[int, int],
    scale: float,
    used: Tensor | None = None,
) -> Tensor:
    """FlashAttention over sequences that lie end to end. The pairs are for queries and for keys.

    A sequence's queries are its last tokens, and attend causally. With `used`, they all attend to
    that many of its keys instead.
    """
    # torch's public wrapper of this kernel is recent, and its arguments change between releases.
    results = torch.ops.aten._flash_attention_forward(
        query, key, value, *starts, *longest, 0.0, used is None, False, scale=scale, seqused_k=used
    )
    output: Tensor = results[0]
    return output


class FlashTreeLayout:
    """Each sequence's own tokens attend along its path, so no masked block is computed."""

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
        key, value = (each.float()[self._paths].to(each.dtype) for each in (key, value))
        starts, longest = (self._query_starts, self._key_starts), self._longest.shape[0]
        return flash(query.contiguous(), key, value, starts, (longest, longest), scale)


class TreeLayout:
    """Each sequence attends along its own path, in a batch with others of about its size."""

    compilable = False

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
            batch = _Batch(rows, whole, device)
            for path, asking, own in rows:
                places[path[-own:]] = offset + np.arange(asking - own, asking)
                offset += batch.queries.shape[1]
            self._batches.append(batch)
        self._places = send(places, device)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, stored: Stored
    ) -> Tensor:
        outputs = [batch.attend(query, key, value, scale) for batch in self._batches]
        return torch.cat(outputs).index_select(0, self._places)


class _Batch:
    def __init__(
        self, rows: list[tuple[Indices, int, int]], whole: bool, device: torch.device
    ) -> None:
        """Each row is a path, how many of its last tokens ask, and how many answers are used."""
        self.keys = send(padded([path for path, _, _ in rows]), device)
        queries = [np.pad(path[-own:], (asking - own, 0)) for path, asking, own in rows]
        self.queries = send(padded(queries), device)
        self._first = None if whole else send([len(path) - n for path, n, _ in rows], device)
        self._bias: Tensor | None = None

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        query = _gather(query, self.queries)
        key, value = _gather(key, self.keys), _gather(value, self.keys)
        if self._first is None:
            output = scaled_dot_product_attention(
                query, key, value, is_causal=True, scale=scale, enable_gqa=True
            )
        else:
            if self._bias is None:
                columns = torch.arange(key.shape[2], device=query.device)
                visible = columns <= self._first[:, None, None] + columns[: query.shape[2], None]
                groups = query.shape[1] // key.shape[1]
                self._bias = as_bias(visible.repeat(1, groups, 1), query.dtype)
            output = grouped(query, key, value, self._bias, scale)
        return output.transpose(1, 2).flatten(0, 1)


def _gather(values: Tensor, table: Tensor) -> Tensor:
    """From (tokens, heads, width) to (rows, heads, length, width)."""
    picked = values.index_select(0, table.flatten())
    return picked.view(*table.shape, *values.shape[1:]).transpose(1, 2)


def as_bias(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """Given booleans or unaligned rows, the kernels would make their own copy in each layer."""
    rows, queries, keys = visible.shape
    bias = visible.new_zeros(rows, 1, queries, round_up(keys, _ALIGNMENT), dtype=dtype)[..., :keys]
    return bias.masked_fill_(~visible[:, None], -torch.inf)


def grouped(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float) -> Tensor:
    """Heads that share their keys go in as further queries, so that the keys are read once."""
    folded = query.reshape(query.shape[0], key.shape[1], -1, query.shape[3])
    output = scaled_dot_product_attention(folded, key, value, bias, scale=scale)
    return output.reshape(query.shape)
