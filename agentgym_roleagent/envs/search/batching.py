"""Joins the queries of envs in different threads into one call of their retriever."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from agentgym_roleagent.envs.base import EpisodeError
from agentgym_roleagent.envs.search.passages import Passage, Retriever

# Episodes are woken together after each batch of replies, and their queries come this close.
_GATHERING_SECONDS = 0.002


@dataclass(slots=True)
class _Query:
    text: str
    count: int
    result: Sequence[Passage] | Exception | None = None


class Batching:
    """Whichever thread finds the retriever free runs every query that is waiting."""

    def __init__(self, retriever: Retriever, *, gather: bool) -> None:
        self.retriever = retriever
        self._gather = gather
        self._waiting: list[_Query] = []
        self._list_lock, self._turn = threading.Lock(), threading.Lock()

    def search(self, text: str, count: int) -> Sequence[Passage]:
        query = _Query(text, count)
        with self._list_lock:
            self._waiting.append(query)
        with self._turn:
            if query.result is None:
                self._run(self._take())
        if isinstance(query.result, Exception):
            raise query.result
        if query.result is None:
            raise EpisodeError("The search was interrupted.")
        return query.result

    def _take(self) -> list[_Query]:
        seen = 0
        while self._gather and seen < len(self._waiting):
            seen = len(self._waiting)
            time.sleep(_GATHERING_SECONDS)
        with self._list_lock:
            batch, self._waiting = self._waiting, []
        return batch

    def _run(self, batch: list[_Query]) -> None:
        if not batch:
            return
        texts = sorted({query.text for query in batch})
        try:
            results = self.retriever.retrieve(texts, max(query.count for query in batch))
            if not all(isinstance(each, Passage) for some in results for each in some):
                raise TypeError(
                    f"A retriever must give a list of Passage for each query; got {results!r:.80}."
                )
            found = dict(zip(texts, results, strict=True))
            for query in batch:
                query.result = found[query.text][: query.count]
        except Exception as error:
            for query in batch:
                query.result = error
