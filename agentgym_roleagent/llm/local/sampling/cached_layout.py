"""For a CPU: reads the new tokens of conversations, against their keys where those lie."""

import math
from collections.abc import Collection, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from agentgym_roleagent.llm.local.model import attention
from agentgym_roleagent.llm.local.model.attention import Stored
from agentgym_roleagent.llm.local.model.tensors import send
from agentgym_roleagent.llm.local.scoring.prefix_tree import Indices

# Measured, in the time that one query takes over one number of the keys. Reading that number takes
# four of these, and a call of its own so many.
_COST_OF_A_KEY, _COST_OF_A_CALL = 4, 160_000
_MOST_PADDED_TOKENS = 16


def padded_tokens(spans: Collection[range], key_heads: int, head_width: int, groups: int) -> int:
    """Spans up to this long are quickest in one padded call, and longer ones in a call each."""
    threads, lengths = torch.get_num_threads(), np.array([*map(len, spans)])
    ends, limits = np.array([span.stop for span in spans]), np.arange(_MOST_PADDED_TOKENS + 1)
    # Within one row, only the heads can be shared out among threads.
    numbers = ends * head_width * math.ceil(key_heads / threads)
    apart = _COST_OF_A_CALL + numbers * (_COST_OF_A_KEY + groups * lengths)
    all_numbers = len(spans) * ends.max() * key_heads * head_width / threads
    together = all_numbers * (_COST_OF_A_KEY + groups * limits) * (limits > 0)
    return int((together + (lengths > limits[:, None]) @ apart).argmin())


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
    """Attends to each slot's keys where they lie, so that none is copied.

    Args:
        spans: The new places of consecutive slots.
        only_lasts: Whether only each span's last token needs an answer, as in the last layer.
    """

    compilable = False

    def __init__(
        self, spans: Mapping[int, range], device: torch.device, *, only_lasts: bool = False
    ) -> None:
        lengths = np.array([*map(len, spans.values())])
        ends, stops = lengths.cumsum(), np.array([span.stop for span in spans.values()])
        self._slots = send(np.repeat([*spans], lengths), device)
        self.positions = send(np.arange(ends[-1]) + np.repeat(stops - ends, lengths), device)
        self.lasts = send(ends - 1, device)
        self._spans = {slot: span[-1:] if only_lasts else span for slot, span in spans.items()}
        self._ends, self._stops = ends, stops
        self._calls: list[_Padded | _Apart] = []

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, stored: Stored
    ) -> Tensor:
        stored[0][self._slots, self.positions] = key
        stored[1][self._slots, self.positions] = value
        self._calls = self._calls or self._plan(query, key.shape[1])
        keys, values = (each.transpose(1, 2) for each in stored)
        output = query.new_zeros(query.shape)
        for call in self._calls:
            call.attend(query, keys, values, scale, output)
        return output

    def _plan(self, query: Tensor, key_heads: int) -> "list[_Padded | _Apart]":
        spans, (_, heads, width) = self._spans, query.shape
        groups, lengths = heads // key_heads, np.array([*map(len, spans.values())])
        most = padded_tokens(spans.values(), key_heads, width, groups)
        calls: list[_Padded | _Apart] = []
        if most:
            shown = np.where(lengths > most, 0, lengths)
            calls.append(_Padded(min(spans), shown, self._ends, self._stops, query, groups))
        if lengths.max() > most:
            longer = {slot: span for slot, span in spans.items() if len(span) > most}
            calls.append(_Apart(longer, self._ends[lengths > most], query, groups))
        return calls


class _Padded:
    """For the last `lengths` tokens of each row. Those end at `ends` in the pass."""

    def __init__(
        self, slot: int, lengths: Indices, ends: Indices, stops: Indices, like: Tensor, groups: int
    ) -> None:
        device, back = like.device, np.arange(-max(lengths.max(), 1), 0)
        tokens, used = np.maximum(ends[:, None] + back, 0), -back <= lengths[:, None]
        self._slots, self._keys = slice(slot, slot + len(lengths)), int(stops.max())
        self._tokens, self._targets = send(tokens.ravel(), device), send(tokens[used], device)
        self._used = send(np.flatnonzero(used), device)
        places = np.maximum(stops[:, None] + back, 0).repeat(groups, 1)
        # Each window of this line is the bias of one position.
        line = like.new_zeros(2 * self._keys)
        line[self._keys :] = -torch.inf
        windows = line.unfold(0, self._keys, 1)
        rows = windows.index_select(0, send(self._keys - 1 - places.ravel(), device))
        self._bias = rows.view(len(lengths), 1, -1, self._keys)

    def attend(
        self, query: Tensor, keys: Tensor, values: Tensor, scale: float, output: Tensor
    ) -> None:
        keys, values = (each[self._slots, :, : self._keys] for each in (keys, values))
        (rows, key_heads, _, width), heads = keys.shape, query.shape[1]
        asking = query.index_select(0, self._tokens).view(
            rows, -1, key_heads, heads // key_heads * width
        )
        folded = asking.transpose(1, 2).reshape(rows, key_heads, -1, width)
        answers = scaled_dot_product_attention(folded, keys, values, self._bias, scale=scale)
        unfolded = answers.reshape(rows, key_heads, asking.shape[1], -1).transpose(1, 2)
        output[self._targets] = unfolded.reshape(-1, heads, width).index_select(0, self._used)


class _Apart:
    """A call for each span, so that nothing is padded. The spans end at `ends` in the pass."""

    def __init__(
        self, spans: Mapping[int, range], ends: Indices, like: Tensor, groups: int
    ) -> None:
        self._spans, self._lengths = spans, [*map(len, spans.values())]
        shifts = np.repeat(ends - np.cumsum(self._lengths), self._lengths)
        self._tokens = send(np.arange(len(shifts)) + shifts, like.device)
        keys = max(span.stop for span in spans.values())
        table = attention.causal_table(like, max(self._lengths), keys, groups)
        self._biases = [table[-groups * len(span) :, -span.stop :] for span in spans.values()]

    def attend(
        self, query: Tensor, keys: Tensor, values: Tensor, scale: float, output: Tensor
    ) -> None:
        query = query.index_select(0, self._tokens)
        blocks = attention.in_blocks(query, keys.shape[1], self._lengths)
        answers = [
            scaled_dot_product_attention(
                block,
                keys[slot : slot + 1, :, : span.stop],
                values[slot : slot + 1, :, : span.stop],
                bias,
                scale=scale,
            )
            for block, bias, (slot, span) in zip(
                blocks, self._biases, self._spans.items(), strict=True
            )
        ]
        output[self._tokens] = attention.from_blocks(answers, query)
