"""For a CPU: reads the new tokens of conversations, against their keys where those lie."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from agentgym_roleagent.llm.local.model import attention
from agentgym_roleagent.llm.local.model.attention import Stored
from agentgym_roleagent.llm.local.model.tensors import send

# An estimate: one more call costs as much as attending over keys with this many numbers in all.
_COST_OF_A_CALL = 30_000


def beats_padding(lengths: Sequence[int], key_heads: int, head_width: int) -> bool:
    """Whether rows of these lengths decode faster in a call each than in one padded call."""
    threads, size = torch.get_num_threads(), key_heads * head_width
    padded = len(lengths) * max(lengths) * size / threads
    # Within one row, only the heads can be shared out among threads.
    apart = sum(lengths) * head_width * math.ceil(key_heads / threads)
    return apart + len(lengths) * _COST_OF_A_CALL < padded


def passes(spans: Mapping[int, range], budget: int) -> Iterator[dict[int, range]]:
    """The slots' new places, in passes of up to `budget` tokens. A longer span is a pass alone."""
    some, tokens = dict[int, range](), 0
    for slot, span in spans.items():
        if some and tokens + len(span) > budget:
            yield some
            some, tokens = {}, 0
        if span:
            some[slot], tokens = span, tokens + len(span)
    if some:
        yield some


class CachedLayout:
    """A layout with one call for each slot, so that no key is copied and nothing is padded."""

    compilable = False

    def __init__(self, spans: Mapping[int, range], device: torch.device) -> None:
        self._spans, self._lengths = spans, [*map(len, spans.values())]
        self._slots = send(np.repeat([*spans], self._lengths), device)
        self.positions = send([place for span in spans.values() for place in span], device)
        self._biases: list[Tensor] = []

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, stored: Stored
    ) -> Tensor:
        stored[0][self._slots, self.positions] = key
        stored[1][self._slots, self.positions] = value
        queries = attention.in_blocks(query, key.shape[1], self._lengths)
        self._biases = self._biases or self._causal_biases(query, query.shape[1] // key.shape[1])
        keys, values = (each.transpose(1, 2) for each in stored)
        outputs = [
            scaled_dot_product_attention(
                own,
                keys[slot : slot + 1, :, : span.stop],
                values[slot : slot + 1, :, : span.stop],
                bias,
                scale=scale,
            )
            for own, bias, (slot, span) in zip(
                queries, self._biases, self._spans.items(), strict=True
            )
        ]
        return attention.from_blocks(outputs, query)

    def _causal_biases(self, like: Tensor, groups: int) -> list[Tensor]:
        longest = max(span.stop for span in self._spans.values())
        table = attention.causal_table(like, max(self._lengths), longest, groups)
        return [table[-groups * len(span) :, -span.stop :] for span in self._spans.values()]
