"""Finds the task texts nearest to a query, by their words or by sentence embeddings."""

import collections
import itertools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agentgym_roleagent._support import require_extra, well_formed
from agentgym_roleagent.types import Task

Rows: TypeAlias = NDArray[np.intp]
Encoder: TypeAlias = Callable[[list[str]], ArrayLike]

_WORD = re.compile(r"[^\W_]+")


def words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def task_text(task: Task) -> str:
    return f"{task.kind.replace('_', ' ')}: {task.description}" if task.kind else task.description


class Index(Protocol):
    def encode(self, queries: Sequence[str]) -> Sequence[Any]: ...

    def search(self, queries: Sequence[Any], count: int, among: Rows | None = None) -> list[Rows]:
        """For each encoded query, up to `count` texts, nearest first."""


class LexicalIndex:
    """TF-IDF cosine. Only texts that hold one of the query's rarer words are scored."""

    _MAX_WORDS = 32
    _MAX_SCORED = 4096

    def __init__(self, texts: Sequence[str]) -> None:
        self._vocabulary = collections.defaultdict[str, int](itertools.count(1).__next__)
        bags = [[self._vocabulary[word] for word in dict.fromkeys(words(text))] for text in texts]
        terms = np.fromiter(itertools.chain.from_iterable(bags), np.intp)
        owners = np.repeat(np.arange(len(texts)), [len(bag) for bag in bags])
        counts = np.bincount(terms, minlength=1)
        self._weights = np.log(len(texts) / np.maximum(counts, 1)) ** 2
        self._postings = owners[np.argsort(terms, kind="stable")]
        self._starts = np.concatenate([[0], counts.cumsum()])

        # Row t holds text t's rarest words, padded with 0, which is no word.
        order = np.lexsort((counts[terms], owners))
        columns = np.arange(len(terms)) - np.searchsorted(owners, owners)
        kept = columns < self._MAX_WORDS
        self._terms = np.zeros((len(texts), columns[kept].max(initial=0) + 1), np.int32)
        self._terms[owners[kept], columns[kept]] = terms[order][kept]
        self._weights[0] = 0
        self._norms = np.sqrt(self._weights[self._terms].sum(axis=1)) + 1e-9

    def encode(self, queries: Sequence[str]) -> list[list[int]]:
        known = self._vocabulary
        return [sorted({known[word] for word in words(text) if word in known}) for text in queries]

    def search(self, queries: Sequence[Any], count: int, among: Rows | None = None) -> list[Rows]:
        found = []
        weights = np.zeros(len(self._weights), np.float32)
        shared = None if among is None else self._terms[among].astype(np.intp)
        for terms in queries:
            rows = self._holding(terms) if among is None else among
            weights[terms] = self._weights[terms]
            table = self._terms[rows] if shared is None else shared
            scores = np.einsum("tw->t", weights.take(table)) / self._norms[rows]
            weights[terms] = 0
            cutoff = np.partition(scores, -count)[-count] if len(rows) > count else 0
            best = np.flatnonzero((scores >= cutoff) & (scores > 0))
            found.append(rows[best[np.argsort(-scores[best], kind="stable")[:count]]])
        return found

    def _holding(self, terms: list[int]) -> Rows:
        parts, room = [np.empty(0, np.intp)], self._MAX_SCORED
        for term in sorted(terms, key=lambda term: -self._weights[term]):
            posting = self._postings[self._starts[term] : self._starts[term + 1]]
            parts.append(posting[:: math.ceil(len(posting) / room)])
            room -= len(posting)
            if room <= 0:
                break
        rows = np.sort(np.concatenate(parts))
        return rows[np.diff(rows, prepend=-1) > 0]


class DenseIndex:
    """Cosine similarity of embeddings, in faiss: exact for a small set, clustered for a large."""

    _MAX_EXACT = 20_000
    _CLUSTERS_SEARCHED = 8

    def __init__(self, texts: Sequence[str], encoder: Encoder) -> None:
        require_extra("embeddings", "faiss")
        import faiss

        self._encoder = encoder
        vectors = self._embed(texts)
        exact = len(texts) <= self._MAX_EXACT
        layout = "Flat" if exact else f"IVF{math.isqrt(len(texts))},Flat"
        self._index = faiss.index_factory(vectors.shape[1], layout, faiss.METRIC_INNER_PRODUCT)
        if not exact:
            self._index.train(vectors)
            clustered = faiss.extract_index_ivf(self._index)
            clustered.nprobe = self._CLUSTERS_SEARCHED
            clustered.make_direct_map()
        self._index.add(vectors)

    def encode(self, queries: Sequence[str]) -> list[NDArray[np.float32]]:
        return list(self._embed(queries))

    def search(self, queries: Sequence[Any], count: int, among: Rows | None = None) -> list[Rows]:
        import faiss

        if among is None:
            return [rows[rows >= 0] for rows in self._index.search(np.stack(queries), count)[1]]
        vectors = self._index.reconstruct_batch(among)
        found = faiss.knn(np.stack(queries), vectors, count, faiss.METRIC_INNER_PRODUCT)[1]
        return [among[rows[rows >= 0]] for rows in found]

    def _embed(self, texts: Sequence[str]) -> NDArray[np.float32]:
        vectors = np.array(self._encoder([*map(well_formed, texts)]), dtype=np.float32)
        if vectors.ndim != 2 or len(vectors) != len(texts) or not np.isfinite(vectors).all():
            raise ValueError(
                f"The encoder must return a finite vector for each of its {len(texts)} texts; "
                f"got an array of shape {vectors.shape}."
            )
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12
        return vectors
