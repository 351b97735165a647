"""Decodes in slots, which new requests take as earlier ones end."""

import collections
import functools
from collections.abc import Callable, Hashable

import torch

from agentgym_roleagent.llm.interfaces import Lease, SampleRequest
from agentgym_roleagent.llm.local.model.attention import Layout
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

    A request with a lease takes the slot in which the last one with that lease ended.

    Args:
        fixed: Take steps of a few fixed shapes, in bursts, as suits a GPU. Otherwise each step
            has exactly the rows and columns in use, as suits a CPU.
    """

    def __init__(
        self,
        model: CausalLM,
        batch_size: int,
        stops: Stops,
        complete: Callable[[Decode], Completion],
        *,
        fixed: bool,
    ) -> None:
        self._model, self._batch_size, self._fixed = model, batch_size, fixed
        self._stops, self._complete = stops, complete
        self._steps = STEPS_IN_A_BURST if fixed else 1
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
        had = {**self._leases}
        seated = self._seat()
        if not (everyone := [*self._rows.values(), *seated.values()]):
            return
        needed = max(row.length for row in everyone)
        if self._fixed:
            needed = max(row.length + row.left for row in everyone) + self._steps
        slots = self._size_for(max([*self._rows, *seated]) + 1)
        if self._cache.reserve(slots, needed):
            self._graphs.clear()
        # A prompt's last token is read by the step that draws the reply's first.
        texts = {slot: row.request.prompt_ids[:-1] for slot, row in seated.items()}
        resumed = [n for n, row in seated.items() if n in had and had[n] is row.request.lease]
        computed = self._cache.read(texts, resumed)
        for slot, row in seated.items():
            row.read = computed[slot]
        self._rows |= seated

    def launch(self) -> None:
        if not self.busy:
            return
        self.admit()
        rows = self._pack_rows()
        burst = Burst.of(rows, self._steps, self._model.device)
        shape, width = burst.choices.shape, self._longest()
        layout = None
        if self._fixed:
            # A graph reads the tensors that it was recorded with.
            self._bursts.setdefault(shape, burst).copy_from(burst)
            burst, width = self._bursts[shape], self._cache.room
        else:
            layout = self._cache.unpadded([row.length for row in rows if row])
        for _ in range(self._steps):
            self._graphs.run(shape, functools.partial(self.step, burst, width, layout))
        self._launched = burst, rows

    def collect(self) -> list[tuple[Hashable, Completion]]:
        if self._launched is None:
            return []
        (burst, rows), self._launched = self._launched, None
        burst.deliver(rows, self._stops)
        finished = []
        for slot, row in enumerate(rows):
            if row is not None and row.finished:
                del self._rows[slot]
                self._cache.note(slot, (*row.request.prompt_ids, *row.tokens[: -1 - row.forced]))
                finished.append((row.ticket, self._complete(row)))
        return finished

    def step(self, burst: Burst, width: int, layout: Layout | None) -> None:
        """One token for each slot, with no word to or from the host."""
        model, cache = self._model, self._cache
        layout = layout or cache.next_tokens(burst.positions, burst.going, width)
        hidden = model.hidden(burst.tokens, burst.positions, layout, cache.layers)
        model.fused(draw)(burst, model.head(hidden))

    def close(self) -> None:
        self._graphs.clear()
        self._cache.layers.clear()

    def _seat(self) -> dict[int, Decode]:
        """Take as many rows from the queues as there are slots for."""
        if len(self._rows) == self._batch_size or not (self._waiting or self._deferred):
            return {}
        self._leases = {slot: lease for slot, lease in self._leases.items() if lease.held}
        homes = {lease: slot for slot, lease in self._leases.items()}
        idle = [slot for slot in reversed(range(self._batch_size)) if slot not in self._rows]
        free, seated = [slot for slot in idle if slot not in self._leases], dict[int, Decode]()
        for queue in (self._waiting, self._deferred):
            for _ in range(len(queue)):
                row = queue.popleft()
                lease = row.request.lease
                slot = homes.get(lease) if lease else None
                if slot is None or slot in self._rows or slot in seated:
                    slot = free.pop() if free else None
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
        return seated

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
        if not self._fixed:
            return rows
        return min(max(1 << (rows - 1).bit_length(), _FEWEST_SLOTS), self._batch_size)

    def _free_below(self, size: int) -> list[int]:
        return [slot for slot in range(size) if slot not in self._rows]

    def _longest(self) -> int:
        return max(row.length for row in self._rows.values())
