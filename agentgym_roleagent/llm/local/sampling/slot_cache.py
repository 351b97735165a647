"""The keys and values of the replies in progress, in slots of one length, allocated ahead."""

import bisect
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from agentgym_roleagent.llm.local.model import attention
from agentgym_roleagent.llm.local.model.attention import Layout, Stored
from agentgym_roleagent.llm.local.model.causal_lm import CausalLM
from agentgym_roleagent.llm.local.model.compiling import varying
from agentgym_roleagent.llm.local.model.tensors import send
from agentgym_roleagent.llm.local.scoring.prefix_tree import PrefixTree, overlap, packs
from agentgym_roleagent.types import Tokens

_ROOM_UNIT = 256


def room_for(tokens: int) -> int:
    """The length of a slot. Its last place is spare, for an idle slot to write to."""
    return (tokens // _ROOM_UNIT + 1) * _ROOM_UNIT


class SlotCache:
    """A slot keeps its text after its reply ends, and a later prompt copies what it shares."""

    def __init__(self, model: CausalLM) -> None:
        self._model = model
        self._texts: list[Tokens] = []
        self.room = 0
        dtype = torch.bfloat16 if model.bfloat16 else model.module.dtype
        shape = (0, 0, model.module.config.num_key_value_heads, model.head_width)
        empty = torch.zeros(shape, dtype=dtype, device=model.device)
        self.layers = [[empty, empty] for _ in model.layers]
        """Each layer's keys and values, as (slots, room, heads, width)."""

    @property
    def slots(self) -> int:
        return len(self._texts)

    def reserve(self, slots: int, tokens: int) -> bool:
        """Grow to at least this size. Return whether the tensors have moved."""
        had_slots, had_room = self.slots, self.room
        more_slots, more_room = max(slots - had_slots, 0), max(room_for(tokens) - had_room, 0)
        if not (more_slots or more_room):
            return False
        self._texts += [()] * more_slots
        self.room += more_room
        for stored in self.layers:
            for number, old in enumerate(stored):
                stored[number] = varying(old.new_zeros(self.slots, self.room, *old.shape[2:]), 0, 1)
                stored[number][:had_slots, :had_room] = old
        return True

    def note(self, slot: int, text: Tokens) -> None:
        """Record whose keys and values a slot has."""
        self._texts[slot] = text

    def keep(self, slot: int, text: Tokens) -> int:
        """Cut a slot's text back to what it shares with this one, and return that length."""
        shared = self._shared(slot, text)
        self._texts[slot] = self._texts[slot][:shared]
        return shared

    def move(self, targets: Mapping[int, int], tokens: int) -> None:
        """Copy the first `tokens` of some slots to others."""
        old, new = [*targets], [*targets.values()]
        for slot, text in zip(new, [self._texts[slot] for slot in old], strict=True):
            self._texts[slot] = text
        sources, places = send([old, new], self._model.device)
        for stored in self.layers:
            for each in stored:
                each[places, :tokens] = each[sources, :tokens]

    def length(self, slot: int) -> int:
        return len(self._texts[slot])

    def read(self, texts: Mapping[int, Tokens], resumed: Collection[int] = ()) -> dict[int, int]:
        """Fill each of these slots with a text. Return how many tokens each had computed.

        A `resumed` slot holds an earlier part of the same conversation.
        """
        known = {texts[slot]: self._shared(slot, texts[slot]) for slot in resumed}
        computed: dict[Tokens, int] = {}
        budget = self._model.tokens_in_a_reading
        for pack in packs(filter(None, texts.values()), budget, known=known):
            # At least one token is left to compute, since a tree has no empty branch.
            ordered = sorted(zip(self._texts, range(self.slots), strict=True))
            found = {text: _longest_match(ordered, text[:-1]) for text in pack}
            tree = PrefixTree(pack, {text: length for text, (_, length) in found.items()})
            filled = {slot: text for slot, text in texts.items() if text in tree.paths}
            copied = [(found[text][0], length) for text, length in tree.borrowed.items()]
            in_place = {slot: self._shared(slot, text[:-1]) for slot, text in filled.items()}
            layout = _Filling(self._model, tree, copied, filled, in_place)
            self._model.hidden(*self._model.inputs_of(tree), layout, self.layers)
            for slot, text in filled.items():
                self.note(slot, text)
            computed |= tree.own
        for slot, text in texts.items():
            if not text:
                self.note(slot, text)
        return {slot: computed.pop(text, 0) for slot, text in texts.items()}

    def next_tokens(self, positions: Tensor, going: Tensor) -> Layout:
        """For one more token in each of the first slots."""
        columns = torch.where(going, positions, self.room - 1)
        if self._model.flash:
            return _FlashStep(positions, columns)
        return _MaskedStep(positions, columns, self.room, self.layers[0][0].dtype)

    def _shared(self, slot: int, text: Tokens) -> int:
        return overlap(self._texts[slot], text)


def _longest_match(ordered: Sequence[tuple[Tokens, int]], text: Tokens) -> tuple[int, int]:
    """A slot, and how many first tokens it shares. In sorted texts, that is a neighbour."""
    place = bisect.bisect(ordered, (text, -1))
    near = ordered[max(place - 1, 0) : place + 1]
    length, slot = max((overlap(other, text), slot) for other, slot in near)
    return slot, length


class _Filling:
    """Attends over a tree whose borrowed tokens are in the cache, and stores every path."""

    def __init__(
        self,
        model: CausalLM,
        tree: PrefixTree,
        copied: list[tuple[int, int]],
        filled: Mapping[int, Tokens],
        in_place: Mapping[int, int],
    ) -> None:
        """`in_place` says how many first tokens of its text each slot has already."""

        def places(runs: list[tuple[int, int, int]]) -> list[Tensor]:
            slots = np.repeat([run[0] for run in runs], [end - start for _, start, end in runs])
            columns = np.concatenate([np.arange(start, end) for _, start, end in runs])
            return [varying(send(each, model.device), 0) for each in (slots, columns)]

        self._tree = model.layout_of(tree)
        self.compilable = self._tree.compilable
        # Two more that no path uses, since sizes of 0 and 1 would each be compiled apart.
        self._borrowed = places([*((slot, 0, length) for slot, length in copied), (0, 0, 2)])
        self._places = places([(slot, in_place[slot], len(text)) for slot, text in filled.items()])
        paths = np.concatenate(
            [tree.paths[text][in_place[slot] :] for slot, text in filled.items()]
        )
        self._paths = varying(send(paths, model.device), 0)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, stored: Stored
    ) -> Tensor:
        keys, values = stored
        key = torch.cat([key, keys[self._borrowed[0], self._borrowed[1]]])
        value = torch.cat([value, values[self._borrowed[0], self._borrowed[1]]])
        keys[self._places[0], self._places[1]] = key[self._paths]
        values[self._places[0], self._places[1]] = value[self._paths]
        return self._tree.attend(query, key, value, scale, ())


class _Step:
    compilable = True

    def __init__(self, columns: Tensor) -> None:
        self._slots = varying(torch.arange(columns.shape[0], device=columns.device), 0)
        self._columns = varying(columns, 0)

    def _store(self, key: Tensor, value: Tensor, stored: Stored) -> None:
        stored[0][self._slots, self._columns] = key
        stored[1][self._slots, self._columns] = value


class _FlashStep(_Step):
    """Reads only as much of each slot as is in use."""

    def __init__(self, positions: Tensor, columns: Tensor) -> None:
        super().__init__(columns)
        self._used = varying((positions + 1).int(), 0)
        edges = torch.arange(positions.shape[0] + 1, dtype=torch.int32, device=positions.device)
        self._edges = varying(edges, 0)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, stored: Stored
    ) -> Tensor:
        self._store(key, value, stored)
        rows, (room, heads, width) = query.shape[0], stored[0].shape[1:]
        # Heads that share their keys go in as further queries, so that the keys are read once.
        groups = query.shape[1] // heads
        folded = query.reshape(rows, heads, groups, width).transpose(1, 2).flatten(0, 1)
        keys, values = (each.flatten(0, 1) for each in stored)
        starts = (self._edges * groups, self._edges * room)
        output = attention.flash(folded, keys, values, starts, (groups, room), scale, self._used)
        return output.view(rows, groups, heads, width).transpose(1, 2).reshape(query.shape)


class _MaskedStep(_Step):
    def __init__(self, positions: Tensor, columns: Tensor, width: int, dtype: torch.dtype) -> None:
        super().__init__(columns)
        visible = torch.arange(width, device=positions.device) <= positions.view(-1, 1, 1, 1)
        # Given booleans, the kernel would make its own copy in each layer.
        self._bias = varying(torch.where(visible, 0, -torch.inf).to(dtype), 0, 3)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, stored: Stored
    ) -> Tensor:
        self._store(key, value, stored)
        rows, width = query.shape[0], self._bias.shape[3]
        keys, values = (each[:rows, :width].transpose(1, 2) for each in stored)
        return attention.grouped(query[:, :, None], keys, values, self._bias, scale)[:, :, 0]
