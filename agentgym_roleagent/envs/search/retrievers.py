"""Finds the retriever that an env's arguments describe. Envs of one process share it."""

import os
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

from agentgym_roleagent.envs.files.opening import PathLike, as_path, plain_name
from agentgym_roleagent.envs.files.store import stamp
from agentgym_roleagent.envs.search import generator
from agentgym_roleagent.envs.search import index as indexes
from agentgym_roleagent.envs.search.batching import Batching
from agentgym_roleagent.envs.search.passages import Retriever
from agentgym_roleagent.envs.search.ready import is_ready_index

_SHARED = weakref.WeakValueDictionary[object, Batching]()
_LOCK = threading.Lock()


def open_retriever(
    retriever: str | Retriever | None,
    corpus: PathLike | None,
    index: PathLike | None,
    encoder: str | None,
    prefixes: Sequence[str] | None,
    device: str,
) -> tuple[str, Batching]:
    """Return a name for results, and the retriever."""
    if is_external(retriever):
        if (corpus, index, encoder, prefixes) != (None,) * 4:
            raise ValueError("That retriever has its own passages: leave out corpus and index.")
        return _external(retriever)
    assert isinstance(retriever, str | None)
    saved = None if index is None else Path(index).expanduser()
    vectors = None
    if saved is not None and is_ready_index(saved):
        vectors, saved = as_path(saved, "index"), None
        if corpus is None:
            raise ValueError(
                f"The index {vectors} is a file, as faiss writes. Pass its corpus too."
            )
        method = indexes.Method.of_ready_index(retriever, encoder, prefixes)
    elif saved is not None and (corpus is None or (saved / indexes.MANIFEST).exists()):
        method = indexes.read_manifest(as_path(saved, "index")).method
        _check_method(saved, method, retriever, encoder, prefixes)
    else:
        method = indexes.Method.of(retriever, encoder, prefixes)
    if corpus is not None:
        folder = indexes.index_corpus(as_path(corpus, "corpus"), method, saved, device, vectors)
    else:
        folder = saved or indexes.index_generated(generator.world().passages, method, device)
    manifest = indexes.read_manifest(folder)
    key = (folder.resolve(), stamp(folder / indexes.MANIFEST), device)
    shared = _shared(key, lambda: indexes.SavedIndex(folder, device), method.kind != "bm25")
    source = plain_name(Path(manifest.corpus)).stem
    parts = (source, method.kind, Path(method.encoder).name, Path(manifest.vectors).stem)
    return ",".join(filter(None, parts)), shared


def is_external(retriever: object) -> bool:
    if isinstance(retriever, str):
        return retriever.startswith(("http://", "https://"))
    return retriever is not None


def _external(retriever: str | Retriever | None) -> tuple[str, Batching]:
    if isinstance(retriever, str):
        from agentgym_roleagent.envs.search.server import RetrievalServer

        return "server", _shared(retriever, lambda: RetrievalServer(retriever), gather=True)
    if retriever is None or not hasattr(retriever, "retrieve"):
        raise ValueError(f"A retriever needs retrieve(queries, count); got {retriever!r:.80}.")
    return type(retriever).__name__, _shared(id(retriever), lambda: retriever, gather=True)


def _check_method(
    folder: Path,
    method: indexes.Method,
    kind: str | None,
    encoder: str | None,
    prefixes: Sequence[str] | None,
) -> None:
    for name, asked, stored in (
        ("retriever", kind, method.kind),
        ("encoder", encoder, method.encoder),
        ("prefixes", prefixes and [*prefixes], [method.query_prefix, method.passage_prefix]),
    ):
        if asked is not None and asked != stored:
            raise ValueError(f"{folder} was built with {name} {stored!r}, not {asked!r}.")


def _shared(key: object, make: Callable[[], Retriever], gather: bool) -> Batching:
    with _LOCK:
        found = _SHARED.get((os.getpid(), key))
        if found is None:
            found = _SHARED[os.getpid(), key] = Batching(make(), gather=gather)
        return found
