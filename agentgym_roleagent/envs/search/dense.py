"""Dense retrieval by cosine similarity, on faiss."""

import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from agentgym_roleagent.envs.files.store import damaged
from agentgym_roleagent.llm.sentence_encoder import load_encoder

Encode: TypeAlias = Callable[[Sequence[str]], NDArray[np.float32]]

_FILE = "vectors.faiss"
_BLOCK = 4096
_TRAINING_POINTS = 40
_PROBES = 64

_model = functools.lru_cache(maxsize=2)(load_encoder)


def encoder(name: str, prefix: str, device: str) -> Encode:
    model = _model(name, device)

    def encode(texts: Sequence[str]) -> NDArray[np.float32]:
        # Tokenizers refuse the half of a surrogate pair that a cut-off reply can hold.
        whole = [(prefix + text).encode(errors="replace").decode() for text in texts]
        vectors = np.asarray(model(whole), np.float32)
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12))

    return encode


class Vectors:
    def __init__(self, folder: Path, encode: Encode) -> None:
        import faiss

        try:
            self._index = faiss.read_index(str(folder / _FILE), faiss.IO_FLAG_MMAP_IFC)
        except RuntimeError as error:
            raise damaged(folder / _FILE, str(error).rpartition("failed: ")[2]) from None
        self._encode = encode
        if (width := encode([""]).shape[1]) != self._index.d:
            raise ValueError(
                f"{folder} holds vectors of {self._index.d}; its encoder gives {width}."
            )

    def search(self, queries: Sequence[str], count: int) -> list[list[int]]:
        _, found = self._index.search(self._encode(queries), count)
        return [[row for row in rows if row >= 0] for rows in found.tolist()]


def write_vectors(
    folder: Path, text: Callable[[int], str], count: int, encode: Encode, compress: bool
) -> None:
    """Compressed, a number takes four bits, and a query reads only the clusters nearest to it."""
    import faiss

    def vectors(rows: NDArray[np.int64]) -> NDArray[np.float32]:
        return encode([text(row) for row in rows.tolist()])

    def blocks(rows: NDArray[np.int64]) -> list[NDArray[np.int64]]:
        return [rows[start : start + _BLOCK] for start in range(0, len(rows), _BLOCK)]

    rows, width = np.arange(count), encode([""]).shape[1]
    if compress:
        clusters = max(1, min(round(2 * math.sqrt(count)), count // _TRAINING_POINTS))
        index: Any = faiss.index_factory(width, f"IVF{clusters},SQ4", faiss.METRIC_L2)
        index.nprobe, index.cp.min_points_per_centroid = _PROBES, 1
        sample, rows = np.split(
            np.random.default_rng(0).permutation(rows), [clusters * _TRAINING_POINTS]
        )
        examples = np.concatenate([vectors(block) for block in blocks(sample)])
        index.train(examples)
        index.add_with_ids(examples, sample)
        for block in blocks(np.sort(rows)):
            index.add_with_ids(vectors(block), block)
    else:
        index = faiss.IndexFlatIP(width)
        for block in blocks(rows):
            index.add(vectors(block))
    faiss.write_index(index, str(folder / _FILE))
