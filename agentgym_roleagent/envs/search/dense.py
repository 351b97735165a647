"""Dense retrieval by cosine similarity, on faiss."""

import functools
import math
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agentgym_roleagent._support import well_formed
from agentgym_roleagent.envs.files.store import damaged, load_array
from agentgym_roleagent.llm.sentence_encoder import load_encoder

Encode: TypeAlias = Callable[[Sequence[str]], NDArray[np.float32]]

_FILE, _PROBE_FILE = "vectors.faiss", "first-vector.npy"
_BLOCK = 4096
_TRAINING_POINTS = 40
_PROBES = 64


@functools.lru_cache(maxsize=2)
def _model(name: str, device: str) -> Callable[[list[str]], ArrayLike]:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_keep_to_one_thread)
    return load_encoder(name, device)


def _keep_to_one_thread() -> None:
    """OpenMP's threads do not survive a fork, and a vector env's child would wait for them."""
    for module, setter in (("torch", "set_num_threads"), ("faiss", "omp_set_num_threads")):
        if module in sys.modules:
            getattr(sys.modules[module], setter)(1)


def encoder(name: str, prefix: str, device: str) -> Encode:
    model = _model(name, device)

    def encode(texts: Sequence[str]) -> NDArray[np.float32]:
        # Tokenizers refuse the half of a surrogate pair that a cut-off reply can hold.
        whole = [well_formed(prefix + text) for text in texts]
        vectors = np.asarray(model(whole), np.float32)
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12))

    return encode


class Vectors:
    def __init__(self, index: Any, encode: Encode) -> None:
        self._index, self._encode = index, encode

    def search(self, queries: Sequence[str], count: int) -> list[list[int]]:
        _, found = self._index.search(self._encode(queries), count)
        return [[row for row in rows if row >= 0] for rows in found.tolist()]


def map_index(path: Path) -> Any:
    """The vectors stay in the file, whose pages all processes share."""
    import faiss

    return faiss.read_index(str(path), faiss.IO_FLAG_MMAP_IFC)


def open_vectors(folder: Path, encode: Encode, first: NDArray[np.float32]) -> Vectors:
    """`first` is the vector that the encoder now gives the first passage."""
    try:
        index = map_index(folder / _FILE)
    except RuntimeError as error:
        raise damaged(folder / _FILE, str(error).rpartition("failed: ")[2]) from None
    stored = load_array(folder / _PROBE_FILE)
    if stored.shape != first.shape or stored @ first < 0.999:
        raise ValueError(f"The encoder has changed since {folder} was built. Delete that folder.")
    return Vectors(index, encode)


def write_vectors(
    folder: Path, text: Callable[[int], str], count: int, encode: Encode, compress: bool
) -> None:
    """Compressed, a number takes four bits, and a query reads only the clusters nearest to it."""
    import faiss

    def vectors(rows: NDArray[np.int64]) -> NDArray[np.float32]:
        return encode([text(row) for row in rows.tolist()])

    def blocks(rows: NDArray[np.int64]) -> list[NDArray[np.int64]]:
        return [rows[start : start + _BLOCK] for start in range(0, len(rows), _BLOCK)]

    np.save(folder / _PROBE_FILE, first := encode([text(0)])[0])
    rows, width = np.arange(count), len(first)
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
