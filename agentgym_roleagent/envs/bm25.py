"""BM25 with Lucene's scoring, over an index on disk that is built from a stream."""

import array
import collections
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.envs.files.store import load_array
from agentgym_roleagent.envs.terms import terms

_K1, _B = 0.9, 0.4
_BLOCK = 20_000
_EXACT_LENGTHS = 24


class BM25:
    def __init__(self, folder: Path) -> None:
        self._hashes, self._starts, self._documents, self._weights, self._lengths = (
            load_array(folder / f"bm25-{name}.npy")
            for name in ("hashes", "starts", "documents", "weights", "lengths")
        )

    def search(self, query: str, count: int) -> list[int]:
        """The numbers of the best documents that hold any term. Ties go to the earlier."""
        scores = np.zeros(len(self._lengths), np.float32)
        for term, repeats in collections.Counter(terms(query)).items():
            wanted = derive_seed(term)
            row = self._hashes.searchsorted(wanted)
            if row < len(self._hashes) and self._hashes[row] == wanted:
                postings = slice(self._starts[row], self._starts[row + 1])
                np.add.at(scores, self._documents[postings], repeats * self._weights[postings])
        found = np.flatnonzero(scores)
        if len(found) > count:
            found = found[scores[found] >= np.partition(scores[found], -count)[-count]]
        best: list[int] = found[np.argsort(-scores[found], kind="stable")[:count]].tolist()
        return best


def write_bm25(folder: Path, texts: Iterable[str]) -> None:
    """Holds the vocabulary and one block of documents in memory; the rest waits on disk."""
    numbers = collections.defaultdict[str, int](itertools.count().__next__)
    lengths, blocks = array.array("i"), list[Path]()
    frequencies = np.zeros(0, np.int64)
    for block in _blocks(texts, numbers, lengths):
        blocks.append(folder / f"block-{len(blocks)}.npy")
        np.save(blocks[-1], block)
        counted = np.bincount(block[0], minlength=len(numbers))
        counted[: len(frequencies)] += frequencies
        frequencies = counted

    # Terms are looked up by their hash, so that no process has to load a vocabulary.
    hashes = np.fromiter(map(derive_seed, numbers), np.int64, len(numbers))
    order = np.argsort(hashes)
    starts = np.concatenate([[0], np.cumsum(frequencies[order])])
    sizes = np.asarray(lengths)
    for name, values in (("hashes", hashes[order]), ("starts", starts), ("lengths", sizes)):
        np.save(folder / f"bm25-{name}.npy", values)

    with_terms = int(np.count_nonzero(sizes)) or 1
    idf = np.log1p((with_terms - frequencies + 0.5) / (frequencies + 0.5))
    saturation = _K1 * (1 - _B + _B * _as_one_byte(sizes) * with_terms / max(sizes.sum(), 1))
    free = np.empty(len(numbers), np.int64)
    free[order] = starts[:-1]
    all_documents, all_weights = (
        np.lib.format.open_memmap(folder / f"bm25-{name}.npy", "w+", kind, (int(starts[-1]),))
        for name, kind in (("documents", np.int32), ("weights", np.float32))
    )
    for path in blocks:
        term, document, repeats = np.load(path)
        places = free[term] + np.arange(len(term)) - term.searchsorted(term)
        all_documents[places] = document
        all_weights[places] = idf[term] * repeats / (repeats + saturation[document])
        free += np.bincount(term, minlength=len(free))
        path.unlink()
    all_documents.flush()
    all_weights.flush()


def _blocks(
    texts: Iterable[str], numbers: dict[str, int], lengths: "array.array[int]"
) -> Iterator[NDArray[np.int32]]:
    """Three rows: term, document and repeats, sorted by the first two."""
    left = iter(texts)
    while True:
        first, found = len(lengths), array.array("i")
        for text in itertools.islice(left, _BLOCK):
            words = terms(text)
            found.extend(map(numbers.__getitem__, words))
            lengths.append(len(words))
        if first == len(lengths):
            return
        documents = np.repeat(np.arange(first, len(lengths)), lengths[first:])
        pairs, repeats = np.unique(
            np.asarray(found, np.int64) << 32 | documents, return_counts=True
        )
        yield np.array([pairs >> 32, pairs & 0xFFFFFFFF, repeats], np.int32)


def _as_one_byte(lengths: NDArray[Any]) -> NDArray[Any]:
    """Lucene keeps four significant bits of a length, which decides between close hits.

    >>> _as_one_byte(np.array([7, 39, 41, 1000])).tolist()
    [7, 39, 40, 984]
    """
    excess = np.maximum(lengths - _EXACT_LENGTHS, 0)
    dropped = np.maximum(np.frexp(excess)[1] - 4, 0)
    return np.asarray(np.minimum(lengths, _EXACT_LENGTHS) + (excess >> dropped << dropped))
