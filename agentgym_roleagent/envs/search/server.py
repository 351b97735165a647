"""A client for Search-R1's `/retrieve` server."""

import json
import time
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx

from agentgym_roleagent.chat.client import LOOPBACK
from agentgym_roleagent.envs.base import EpisodeError
from agentgym_roleagent.envs.files.rows import Row
from agentgym_roleagent.envs.search.passages import Passage, passage_of

_TIMEOUT = 120.0
_WAITS = (0.0, 0.5, 2.0)


class RetrievalServer:
    """A `Retriever`."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        if not parts.hostname or "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError(
                "The retriever's address must look like http://127.0.0.1:8000/retrieve, with no "
                "login or query, because addresses are logged."
            )
        self._url = url if parts.path.strip("/") else url.rstrip("/") + "/retrieve"
        self._client = httpx.Client(timeout=_TIMEOUT, trust_env=parts.hostname not in LOOPBACK)
        weakref.finalize(self, self._client.close)

    def retrieve(self, queries: Sequence[str], count: int) -> list[list[Passage]]:
        # Search-R1's server fails on requests that ask for no scores.
        body = json.dumps({"queries": list(queries), "topk": count, "return_scores": True})
        answer = self._post(body)
        try:
            found = [[_passage(hit) for hit in hits[:count]] for hits in answer.json()["result"]]
            if len(found) == len(queries):
                return found
        except (ValueError, LookupError, TypeError, AttributeError):
            pass
        raise EpisodeError(f"{self._url} sent no passages for each query: {answer.text!r:.200}")

    def _post(self, body: str) -> httpx.Response:
        for wait in _WAITS:
            time.sleep(wait)
            try:
                answer = self._client.post(
                    self._url, content=body, headers={"Content-Type": "application/json"}
                )
            except httpx.RequestError as error:
                cause = f"gave no answer: {type(error).__name__}: {error}"
                continue
            if answer.is_success:
                return answer
            cause = f"answered {answer.status_code}: {answer.text!r:.200}"
            if not answer.is_server_error and answer.status_code != 429:
                break
        raise EpisodeError(f"{self._url} {cause}")


def _passage(hit: Any) -> Passage:
    return passage_of(Row(Path(), 0, hit.get("document", hit)), 0)
