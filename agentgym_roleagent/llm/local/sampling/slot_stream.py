"""Decodes in slots, which new requests take as earlier ones end."""

import collections
import functools
from collections.abc import Callable, Collection, Hashable, Sequence

import torch

from agentgym_roleagent.llm.interfaces import Lease, SampleRequest
from agentgym_roleagent.llm.local.model.causal_lm import CausalLM
from agentgym_roleagent.llm.local.model.compiling import Graphs
from agentgym_roleagent.llm.local.sampling.bursts import (
    STEPS_IN_A_BURST,
    Burst,
    Decode,
    Stops,
    draw,
)
from agentgym_roleagent.llm.local.sampling.slot_cache import SlotCache
from agentgym_roleagent.types import Completion

_FEWEST_SLOTS = 16


class SlotStream:
    """A `Stream`. The rows are kept in the first slots, and a step computes only those.

    A request with a lease takes the slot in which the last one with that lease ended. Steps have a
    few fixed shapes and come in bursts, as suits a GPU.
    """

    in_rounds = False

    def __init__(
        self,
        model: CausalLM,
        batch_size: int,
        stops: Stops,
        complete: Callable[[Decode], Completion],
    ) -> None:
        self._model, self._batch_size = model, batch_size
        self._stops, self._complete = stops, complete
        self._cache, self._graphs = SlotCache(model), Graphs(model.device)
        self._waiting, self._deferred = collections.deque[Decode](), collections.deque[Decode]()
        self._rows: dict[int, Decode] = {}
        self._leases: dict[int, Lease] = {}
        self._bursts: dict[Hashable, Burst] = {}
        self._launched: tuple[Burst, list[Decode | None]] | None = None

    @property
    def busy(self) -> bool:
        return bool(self._rows or self._waiting or self._deferred)

    @property
    def running(self) -> bool:
        device = self._model.device
        return device.type == "cuda" and not torch.cuda.current_stream(device).query()

    def add(self, ticket: Hashable, request: SampleRequest, *, deferred: bool = False) -> None:
        (self._deferred if deferred else self._waiting).append(Decode(request, ticket))

    def admit(self) -> None:
        seated, resumed = self._seat()
        if not (everyone := [*self._rows.values(), *seated.values()]):
            return
        needed = max(row.length + row.left for row in everyone) + STEPS_IN_A_BURST
        if self._cache.reserve(self._size_for(max([*self._rows, *seated]) + 1), needed):
            self._graphs.clear()
        self._read_prompts(seated, resumed)
        self._rows |= seated

    def launch(self) -> None:
        if not self.busy:
            return
        self.admit()
        rows = self._pack_rows()
        drawn = Burst.of(rows, STEPS_IN_A_BURST, self._model.device)
        # A graph reads the tensors that it was recorded with.
        burst = self._bursts.setdefault(drawn.choices.shape, drawn)
        burst.copy_from(drawn)
        for _ in range(STEPS_IN_A_BURST):
            self._graphs.run(burst.choices.shape, functools.partial(self.step, burst))
        self._launched = burst, rows

    def collect(self) -> list[tuple[Hashable, Completion]]:
        if self._launched is None:
            return []
        (burst, rows), self._launched = self._launched, None
        burst.deliver(rows, self._stops)
        return self._release(rows)

    def step(self, burst: Burst) -> None:
        """One token for each slot, with no word to or from the host."""
        model, cache = self._model, self._cache
        layout = cache.next_tokens(burst.positions, burst.going)
        hidden = model.hidden(burst.tokens, burst.positions, layout, cache.layers)
        model.fused(draw)(burst, model.head(hidden))

    def close(self) -> None:
        self._graphs.clear()
        self._cache.layers.clear()

    def _read_prompts(self, seated: dict[int, Decode], resumed: Collection[int] = ()) -> None:
        # A prompt's last token is read by the step that draws the reply's first.
        texts = {slot: row.request.prompt_ids[:-1] for slot, row in seated.items()}
        for slot, computed in self._cache.read(texts, resumed).items():
            seated[slot].read = computed

    def _release(self, rows: Sequence[Decode | None]) -> list[tuple[Hashable, Completion]]:
        finished = []
        for slot, row in enumerate(rows):
            if row is not None and row.finished:
                del self._rows[slot]
                self._cache.note(
                    slot, row.request.prompt_ids + tuple(row.tokens[: -1 - row.forced])
                )
                finished.append((row.ticket, self._complete(row)))
        return finished

    def _seat(self) -> tuple[dict[int, Decode], set[int]]:
        """Take as many rows as there are slots for. Also say which slots their leases had."""
        if len(self._rows) == self._batch_size or not (self._waiting or self._deferred):
            return {}, set()
        self._leases = {slot: lease for slot, lease in self._leases.items() if lease.held}
        homes, resumed = {lease: slot for slot, lease in self._leases.items()}, set()
        idle = [slot for slot in reversed(range(self._batch_size)) if slot not in self._rows]
        free, seated = [slot for slot in idle if slot not in self._leases], dict[int, Decode]()
        for queue in (self._waiting, self._deferred):
            for _ in range(len(queue)):
                row = queue.popleft()
                lease = row.request.lease
                slot = homes.get(lease) if lease else None
                if slot is None or slot in self._rows or slot in seated:
                    slot = free.pop() if free else None
                else:
                    resumed.add(slot)
                # With more leases than slots, one has to lose what it kept.
                if slot is None and not (self._rows or seated):
                    slot = idle[0]
                    del homes[self._leases.pop(slot)]
                if slot is None:
                    queue.append(row)
                    continue
                seated[slot] = row
                if lease and lease not in homes:
                    homes[lease], self._leases[slot] = slot, lease
        return seated, resumed

    def _pack_rows(self) -> list[Decode | None]:
        """Move the rows into the slots of the smallest step that holds them, and list those."""
        size = self._size_for(len(self._rows))
        outside = [slot for slot in self._rows if slot >= size]
        if moves := dict(zip(outside, self._free_below(size), strict=False)):
            kept = {new: old for old, new in moves.items() if new in self._leases}
            moves |= kept
            self._cache.move(moves, max([self._longest(), *map(self._cache.length, kept)]))
            self._rows = {moves.get(slot, slot): row for slot, row in self._rows.items()}
            self._leases = {moves.get(slot, slot): each for slot, each in self._leases.items()}
        return [self._rows.get(slot) for slot in range(size)]

    def _size_for(self, rows: int) -> int:
        return min(max(1 << (rows - 1).bit_length(), _FEWEST_SLOTS), self._batch_size)

    def _free_below(self, size: int) -> list[int]:
        return [slot for slot in range(size) if slot not in self._rows]

    def _longest(self) -> int:
        return max(row.length for row in self._rows.values())
