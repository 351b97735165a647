"""Decodes in slots on a CPU, where a pass costs time for every row and token that it has."""

import collections
from collections.abc import Hashable, Mapping, Sequence

import torch

from agentgym_roleagent.llm.local.model.tensors import send
from agentgym_roleagent.llm.local.sampling.bursts import Burst, Decode, draw, draw_among_options
from agentgym_roleagent.llm.local.sampling.cached_layout import CachedLayout, passes
from agentgym_roleagent.llm.local.sampling.slot_stream import SlotStream
from agentgym_roleagent.types import Completion

# In tokens. Sharing takes a pass of its own, which a shorter message would not win back.
_WORTH_SHARING = 48


class StepStream(SlotStream):
    """Each step reads all that a row has not read yet, and draws one token.

    So a conversation's new message needs no pass of its own, and nor does a token that is the only
    one allowed.
    """

    in_rounds = True

    def admit(self) -> None:
        seated, resumed = self._seat()
        for row in seated.values():
            row.take_forced_tokens(self._stops)
        self._rows |= seated
        if self._rows:
            self._cache.reserve(max(self._rows) + 1, self._longest())
        twins = self._twins({slot: seated[slot] for slot in resumed})
        alone = resumed - twins
        self._read_prompts({slot: row for slot, row in seated.items() if slot not in alone}, twins)
        for slot, row in seated.items():
            text = row.request.prompt_ids[:-1]
            row.cached = self._cache.keep(slot, text) if slot in alone else len(text)
            row.read += len(text) - row.cached

    def launch(self) -> None:
        if not self.busy:
            return
        self.admit()
        self._pack_rows()
        spans = {slot: range(row.cached, row.length) for slot, row in sorted(self._rows.items())}
        for some in passes(spans, self._model.tokens_in_a_reading):
            self._step(some)

    def collect(self) -> list[tuple[Hashable, Completion]]:
        return self._release([self._rows[slot] for slot in range(len(self._rows))])

    def _twins(self, rows: Mapping[int, Decode]) -> set[int]:
        """The slots whose conversations are equal and end in a long message, to be read once."""
        slots = collections.defaultdict(list)
        for slot, row in rows.items():
            if len(row.request.prompt_ids) - self._cache.length(slot) >= _WORTH_SHARING:
                slots[row.request.prompt_ids].append(slot)
        return {slot for equal in slots.values() if len(equal) > 1 for slot in equal}

    def _step(self, spans: Mapping[int, range]) -> None:
        model, rows = self._model, [self._rows[slot] for slot in spans]
        tokens = send([token for row in rows for token in row.unread], model.device)
        layout, final = (
            CachedLayout(spans, model.device, only_lasts=last) for last in (False, True)
        )
        hidden = model.hidden(tokens, layout.positions, layout, self._cache.layers, final)
        drawn = self._draw(rows, model.head(hidden.index_select(0, layout.lasts)))
        for row, (token, logprob) in zip(rows, drawn, strict=True):
            row.cached = row.length
            if not row.finished:
                row.append(int(token), logprob, self._stops)
                row.take_forced_tokens(self._stops)
            row.forced = row.length - 1 - row.cached

    def _draw(self, rows: Sequence[Decode], logits: torch.Tensor) -> list[list[float]]:
        if all(row.options for row in rows):
            return draw_among_options(rows, logits).tolist()
        burst = Burst.of(rows, 1, self._model.device)
        draw(burst, logits)
        return burst.drawn[:, 0].tolist()

    def _size_for(self, rows: int) -> int:
        return rows
