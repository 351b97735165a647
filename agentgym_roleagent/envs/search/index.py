"""A corpus's saved index: its passages, and BM25's postings or a faiss index of their vectors."""

import functools
import hashlib
import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from agentgym_roleagent._storage import from_json, holds_anything, reading, to_json
from agentgym_roleagent._support import check_choice, digest
from agentgym_roleagent.envs.bm25 import BM25, write_bm25
from agentgym_roleagent.envs.files.opening import as_path, check_readable
from agentgym_roleagent.envs.files.store import (
    Records,
    build_once,
    cached_folder,
    stamp,
    writing_records,
)
from agentgym_roleagent.envs.search import dense, ready
from agentgym_roleagent.envs.search.passages import Passage, read_passages

KINDS = ("bm25", "dense", "compressed")
DEFAULT_ENCODER = "intfloat/e5-base-v2"

_VERSION = 1
MANIFEST = "index.json"
_E5 = re.compile(r"(?:^|[/\\_-])e5(?:$|[/\\_-])", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Method:
    kind: str = "bm25"
    encoder: str = ""
    query_prefix: str = ""
    passage_prefix: str = ""

    @classmethod
    def of(cls, kind: str | None, encoder: str | None, prefixes: Sequence[str] | None) -> "Method":
        kind = kind or ("dense" if encoder else "bm25")
        check_choice("retriever, unless a server's address,", kind, KINDS)
        if kind == "bm25":
            if encoder is not None or prefixes is not None:
                raise ValueError(
                    "An encoder and prefixes are for retriever 'dense' or 'compressed'."
                )
            return cls()
        encoder = str(encoder or DEFAULT_ENCODER)
        if prefixes is None:
            # E5 was trained with these, and finds less without them.
            prefixes = ("query: ", "passage: ") if _E5.search(encoder) else ("", "")
        if isinstance(prefixes, str) or [*map(type, prefixes)] != [str, str]:
            raise ValueError(f"prefixes must be a query's and a passage's; got {prefixes!r}.")
        return cls(kind, encoder, *prefixes)

    @classmethod
    def of_ready_index(
        cls, kind: str | None, encoder: str | None, prefixes: Sequence[str] | None
    ) -> "Method":
        if kind not in (None, "dense"):
            raise ValueError(f"A faiss index is for retriever 'dense', not {kind!r}.")
        return cls.of("dense", encoder, prefixes)


@dataclass(frozen=True, slots=True)
class Manifest:
    method: Method
    corpus: str
    corpus_sha256: str
    passages: int
    vectors: str = ""
    """The path of a ready faiss index, which is not copied. It may start from the folder."""


class SavedIndex:
    """A `Retriever`."""

    def __init__(self, folder: Path, device: str) -> None:
        self.manifest = read_manifest(folder)
        self._passages = Records(folder / "passages")
        method = self.manifest.method
        self._search: Callable[[Sequence[str], int], list[list[int]]]
        if method.kind == "bm25":
            bm25 = BM25(folder)
            self._search = lambda queries, count: [bm25.search(each, count) for each in queries]
        elif self.manifest.vectors:
            path = as_path(folder / self.manifest.vectors, f"the vectors in {folder / MANIFEST}")
            self._search = _matching_vectors(path, self._passages, method, device).search
        else:
            encode = dense.encoder(method.encoder, method.query_prefix, device)
            of_passages = dense.encoder(method.encoder, method.passage_prefix, device)
            first = of_passages([_text(self._passages, 0)])[0]
            self._search = dense.open_vectors(folder, encode, first).search

    def retrieve(self, queries: Sequence[str], count: int) -> list[list[Passage]]:
        found = self._search(queries, count)
        return [[Passage(*self._passages[row]) for row in rows] for rows in found]


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        faiss_file = min(folder.glob("*.index"), default=None)
        hint = f" For a faiss index, name the file: {faiss_file}" if faiss_file else ""
        raise ValueError(f"{folder} is not a search index: it has no {MANIFEST}.{hint}")
    with reading(path, "a search index's manifest"):
        manifest = from_json(Manifest, path.read_bytes(), _VERSION)
        check_choice("its kind", manifest.method.kind, KINDS)
    return manifest


def index_corpus(
    corpus: Path, method: Method, folder: Path | None, device: str, vectors: Path | None = None
) -> Path:
    """Build what is missing: in `folder`, or else in the cache.

    With `vectors`, a ready faiss index of the corpus, only the passages are stored.
    """
    if corpus.is_dir():
        raise ValueError(f"The corpus must be a file; {corpus} is a folder. Is it an index?")

    def build(partial: Path) -> None:
        if vectors is None:
            _write(partial, read_passages(corpus), method, corpus.name, _sha256(corpus), device)
        else:
            _write_for_ready_index(partial, corpus, vectors, method, device)

    if folder is None:
        name = f"search-{digest(corpus.resolve(), method)}"
        if vectors is not None:
            name += f"-{digest(vectors.absolute())}"
        return cached_folder(name, digest(_VERSION, stamp(corpus)), build)
    if not holds_anything(folder):
        build_once(folder, build)
    if read_manifest(folder).corpus_sha256 != _sha256(corpus):
        raise ValueError(f"{folder} was built from another corpus than {corpus} now holds.")
    return folder


def index_generated(passages: Sequence[Passage], method: Method, device: str) -> Path:
    edition = digest(_VERSION, passages)
    return cached_folder(
        f"search-generated-{digest(method)}",
        edition,
        lambda folder: _write(folder, passages, method, "generated", edition, device),
    )


def _text(passages: Records, row: int) -> str:
    return "\n".join(filter(None, passages[row][1:]))


def _sha256(path: Path) -> str:
    return _hashed(path.resolve(), stamp(path))


@functools.cache
def _hashed(path: Path, _stamp: str) -> str:
    check_readable(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write(
    folder: Path, passages: Iterable[Passage], method: Method, name: str, sha256: str, device: str
) -> None:
    # A missing model must show before a large corpus has been read.
    encode = method.encoder and dense.encoder(method.encoder, method.passage_prefix, device)
    stored = _store(folder, passages)
    text = functools.partial(_text, stored)
    if encode:
        dense.write_vectors(folder, text, len(stored), encode, method.kind == "compressed")
    else:
        write_bm25(folder, map(text, range(len(stored))))
    manifest = Manifest(method, name, sha256, len(stored))
    (folder / MANIFEST).write_text(to_json(manifest, _VERSION) + "\n")


def _write_for_ready_index(
    folder: Path, corpus: Path, vectors: Path, method: Method, device: str
) -> None:
    passages = read_passages(corpus)
    # A wrong encoder or file must show before a large corpus has been read.
    first = list(itertools.islice(passages, ready.SAMPLE_SIZE))
    encode = dense.encoder(method.encoder, method.passage_prefix, device)
    ready.ReadyVectors(vectors, encode).check_sample(dict(enumerate(first)), encode, method.encoder)
    stored = _store(folder, itertools.chain(first, passages))
    _matching_vectors(vectors, stored, method, device)
    manifest = Manifest(method, corpus.name, _sha256(corpus), len(stored), str(vectors.absolute()))
    (folder / MANIFEST).write_text(to_json(manifest, _VERSION) + "\n")


def _store(folder: Path, passages: Iterable[Passage]) -> Records:
    with writing_records(folder / "passages") as add:
        for passage in passages:
            add(passage)
    return Records(folder / "passages")


def _matching_vectors(path: Path, passages: Records, method: Method, device: str) -> dense.Vectors:
    """Open a ready index. It is checked each time, since the file or the encoder may change."""
    vectors = ready.ReadyVectors(path, dense.encoder(method.encoder, method.query_prefix, device))
    vectors.check_count(len(passages))
    rows = np.linspace(0, len(passages) - 1, ready.SAMPLE_SIZE, dtype=int).tolist()
    sample = {row: Passage(*passages[row]) for row in rows}
    encode = dense.encoder(method.encoder, method.passage_prefix, device)
    vectors.check_sample(sample, encode, method.encoder)
    return vectors
