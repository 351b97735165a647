"""A faiss index that was built elsewhere, such as Search-R1's `e5_Flat.index`.

Row i is the vector of passage i. The file says nothing of its corpus or its encoder, so some
passages are encoded again and compared with their rows.
"""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from agentgym_roleagent.envs.files.opening import check_readable
from agentgym_roleagent.envs.search.dense import Encode, Vectors, map_index
from agentgym_roleagent.envs.search.passages import Passage

SAMPLE_SIZE = 16

_SEARCH_R1_NAME = re.compile(r".+_(?:Flat|HNSW\d+)\.index")
# Measured with E5: a passage cut at 180 tokens keeps a cosine of over 0.95 with its whole self.
# Its neighbour in an article has about 0.88, as has another pooling, and another model 0.2.
_LEAST_COSINE = 0.95
_LEAST_SHARE = 0.75
_HITS = 10


def is_ready_index(path: Path) -> bool:
    """Under Search-R1's name, a missing file must not be taken for a folder to build."""
    return not path.is_dir() and (path.exists() or bool(_SEARCH_R1_NAME.fullmatch(path.name)))


class ReadyVectors(Vectors):
    def __init__(self, path: Path, encode: Encode) -> None:
        """`encode` is for queries. The file is mapped, and neither copied nor read whole."""
        import faiss

        check_readable(path)
        try:
            super().__init__(map_index(path), encode)
        except RuntimeError:
            raise ValueError(
                f"{path} is not a faiss index, or is cut short. Search-R1's comes in parts, which "
                "must be joined: cat part_* > e5_Flat.index"
            ) from None
        if self._index.metric_type not in (faiss.METRIC_INNER_PRODUCT, faiss.METRIC_L2):
            raise ValueError(f"{path} must measure by inner product or by L2 distance.")
        self._path = path

    def check_count(self, passages: int) -> None:
        if self._index.ntotal != passages:
            raise ValueError(
                f"{self._path} has {self._index.ntotal:,} vectors, and the corpus has "
                f"{passages:,} passages. Give the corpus that it was built from."
            )

    def check_sample(self, sample: Mapping[int, Passage], encode: Encode, encoder: str) -> None:
        """Refuse unless these rows hold what `encode`, by the model `encoder`, makes of them."""
        rows = [row for row in sample if row < self._index.ntotal]
        vectors = encode([_contents(passage) for passage in sample.values()])
        if vectors.shape[1] != self._index.d:
            raise ValueError(
                f"{self._path} has vectors of {self._index.d} numbers, and {encoder} gives "
                f"{vectors.shape[1]}. Name the encoder that it was built with."
            )
        matches = sum(map(self._holds, rows, vectors))
        if matches < _LEAST_SHARE * len(rows):
            raise ValueError(
                f"{self._path} does not hold the vectors that {encoder} gives this corpus: only "
                f"{matches} of {len(rows)} passages match their rows. It was built with another "
                "encoder, pooling or prefix, or from other passages or another order of them."
            )

    def _holds(self, row: int, vector: NDArray[np.float32]) -> bool:
        import faiss

        if not isinstance(self._index, faiss.IndexFlat | faiss.IndexHNSWFlat):
            # Other kinds do not give a row back exactly, but a passage must still find itself.
            return row in self._index.search(vector[None], _HITS)[1]
        stored = self._index.reconstruct(row)
        length = np.linalg.norm(stored)
        # Queries have length 1, and distances from those to longer vectors rank wrongly.
        if self._index.metric_type == faiss.METRIC_L2 and abs(length - 1) > 0.01:
            raise ValueError(f"{self._path} measures L2 distance, so it needs vectors of length 1.")
        return bool(stored @ vector > _LEAST_COSINE * length)


def _contents(passage: Passage) -> str:
    """The text that Search-R1 encodes."""
    return f'"{passage.title}"\n{passage.text}' if passage.title else passage.text
