"""Sentence embeddings, by sentence-transformers."""

import functools
import os
from collections.abc import Callable

from numpy.typing import ArrayLike

from agentgym_roleagent._support import require_extra


def load_encoder(name: str, device: str) -> Callable[[list[str]], ArrayLike]:
    require_extra("embeddings", "faiss", "sentence_transformers")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(name, device=device, trust_remote_code=False)
    return functools.partial(model.encode, batch_size=128, show_progress_bar=False)
