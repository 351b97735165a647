"""Lays sequences out so that a prefix which they share is there only once."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from agentgym_roleagent.types import Tokens

Indices: TypeAlias = NDArray[np.int64]

# Attention copies each sequence's keys, shared or not, so sharing alone must not fill the memory.
_MOST_SHARING = 16


class PrefixTree:
    """
    >>> tree = PrefixTree([(7, 8, 9), (7, 8, 5, 6)])
    >>> tree.tokens, tree.positions, tree.paths[7, 8, 9].tolist()
    ([7, 8, 5, 6, 9], [0, 1, 2, 3, 2], [0, 1, 4])
    """

    def __init__(self, sequences: Iterable[Tokens], known: Mapping[Tokens, int] = {}) -> None:
        """`known` says how many of a sequence's first tokens, short of all, are in a cache."""
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.paths: dict[Tokens, Indices] = {}
        """Where each sequence's tokens are."""
        self.own: dict[Tokens, int] = {}
        """How many of its last tokens it was the first to have. That is at least one."""
        self.borrowed: dict[Tokens, int] = {}
        """The known tokens that are used. In a path they count on from the end of `tokens`."""
        overlaps = dict(_with_overlaps(sequences))
        for sequence, shared in overlaps.items():
            if known.get(sequence, 0) > shared:
                overlaps[sequence] = self.borrowed[sequence] = known[sequence]
        lent = sum(len(sequence) - shared for sequence, shared in overlaps.items())
        path = np.zeros(0, np.int64)
        for sequence, shared in overlaps.items():
            if sequence in self.borrowed:
                path = np.arange(lent, lent + shared)
                lent += shared
            start = len(self.tokens)
            self.tokens += sequence[shared:]
            self.positions += range(shared, len(sequence))
            path = np.concatenate([path[:shared], np.arange(start, len(self.tokens))])
            self.paths[sequence], self.own[sequence] = path, len(sequence) - shared


def packs(
    sequences: Iterable[Tokens],
    budget: int,
    most: int | None = None,
    known: Mapping[Tokens, int] = {},
) -> list[list[Tokens]]:
    """Groups of up to `most` distinct sequences, whose trees have up to `budget` tokens.

    A sequence that is longer than that is a group of its own. `known` is as in the tree.
    """
    groups: list[list[Tokens]] = []
    in_tree = in_all = 0
    for sequence, shared in _with_overlaps(sequences):
        cached = known.get(sequence, 0)
        in_tree, in_all = in_tree + len(sequence) - max(shared, cached), in_all + len(sequence)
        full = in_tree > budget or in_all > _MOST_SHARING * budget
        if not groups or full or len(groups[-1]) == most:
            groups.append([])
            in_tree, in_all = len(sequence) - cached, len(sequence)
        groups[-1].append(sequence)
    return groups


def packs_of_bundles(
    bundles: Sequence[Sequence[Tokens]], budget: int, most: int
) -> list[list[int]]:
    """As `packs`, but a bundle of sequences is never split. It gives the bundles' numbers."""
    groups: list[list[int]] = []
    in_tree = in_all = 0
    previous: Tokens = ()
    for number in sorted(range(len(bundles)), key=lambda number: max(bundles[number], key=len)):
        size = sum(len(sequence) - shared for sequence, shared in _with_overlaps(bundles[number]))
        trunk, length = max(bundles[number], key=len), sum(map(len, bundles[number]))
        in_tree, in_all = in_tree + size - overlap(previous, trunk), in_all + length
        full = in_tree > budget or in_all > _MOST_SHARING * budget
        if not groups or full or len(groups[-1]) == most:
            groups.append([])
            in_tree, in_all = size, length
        groups[-1].append(number)
        previous = trunk
    return groups


def padded_batches(
    sequences: Iterable[Tokens], budget: int, most: int | None = None
) -> list[list[Tokens]]:
    """As `packs`, for a model that needs each group padded to its longest."""
    groups: list[list[Tokens]] = []
    for sequence in sorted(dict.fromkeys(sequences), key=len):
        if not groups or (len(groups[-1]) + 1) * len(sequence) > budget or len(groups[-1]) == most:
            groups.append([])
        groups[-1].append(sequence)
    return groups


def _with_overlaps(sequences: Iterable[Tokens]) -> Iterator[tuple[Tokens, int]]:
    """Once sorted, no earlier sequence shares more with one than its neighbour does."""
    previous: Tokens = ()
    for sequence in sorted(set(sequences)):
        yield sequence, overlap(previous, sequence)
        previous = sequence


def overlap(one: Tokens, other: Tokens) -> int:
    """How many first tokens they share."""
    shortest = min(len(one), len(other))
    if one[:shortest] == other[:shortest]:
        return shortest
    return operator.indexOf(map(operator.ne, one, other), True)
