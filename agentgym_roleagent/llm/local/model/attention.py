"""Lets transformers' own decoder layers attend over a prefix tree, or over a cache of slots.

Every other part of a layer treats tokens one by one, so only attention needs to know the layout.
"""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import torch
import transformers
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

IMPLEMENTATION = "roleagent"
BAND = 256

Stored: TypeAlias = Sequence[Tensor]
"""One layer's cached keys and values, if there is a cache."""

_USUAL = transformers.AttentionInterface()["sdpa"]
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
        return _in_bands(module, *arguments, **options), None
    # Under autocast, the rotary embedding leaves queries and keys in float32.
    query, key, value = (each[0].transpose(0, 1).to(arguments[2].dtype) for each in arguments[:3])
    return layout.attend(query, key, value, options["scaling"], stored)[None], None


def _in_bands(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> Tensor:
    """A CPU computes masked keys too, so each band of queries gets only those within its reach."""
    mask = attention_mask
    if mask is None or mask.dtype != torch.bool or not query.is_cpu or query.shape[2] <= BAND:
        output: Tensor = _USUAL(module, query, key, value, mask, **options)[0]
        return output
    outputs = []
    for queries, rows in zip(query.split(BAND, 2), mask.split(BAND, 2), strict=True):
        seen = rows.flatten(0, 2).any(0).nonzero()[:, 0].tolist() or [0]
        reach = slice(seen[0], seen[-1] + 1)
        near = key[:, :, reach], value[:, :, reach], rows[..., reach]
        outputs.append(_USUAL(module, queries, *near, **options)[0])
    return torch.cat(outputs, 1)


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


def grouped(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float) -> Tensor:
    """Heads that share their keys go in as further queries, so that the keys are read once."""
    folded = query.reshape(query.shape[0], key.shape[1], -1, query.shape[3])
    output = scaled_dot_product_attention(folded, key, value, bias, scale=scale)
    return output.reshape(query.shape)


def in_blocks(query: Tensor, key_heads: int, lengths: Sequence[int]) -> Sequence[Tensor]:
    """Runs of tokens, folded as in `grouped`. Each is (1, key heads, queries, width)."""
    tokens, heads, width = query.shape
    folded = query.reshape(tokens, key_heads, -1).transpose(0, 1).reshape(1, key_heads, -1, width)
    return torch.split(folded, [heads // key_heads * length for length in lengths], 2)


def from_blocks(outputs: list[Tensor], query: Tensor) -> Tensor:
    """The inverse of `in_blocks`."""
    joined = torch.cat(outputs, 2)
    return joined.reshape(joined.shape[1], len(query), -1).transpose(0, 1).reshape(query.shape)


def causal_table(like: Tensor, tokens: int, keys: int, groups: int) -> Tensor:
    """The bias of any block up to this size is the lower right corner of this table."""
    hidden = like.new_full((tokens, keys), -torch.inf).triu(keys - tokens + 1)
    return hidden.repeat_interleave(groups, 0)
