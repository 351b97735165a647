"""Passages, what finds them, and how they are read from a corpus."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from agentgym_roleagent.envs.files.rows import Row, read_rows


class Passage(NamedTuple):
    """A piece of a corpus, as a search returns it.

    Attributes:
        id: Its id in the corpus.
        title: The title of its document; may be "".
        text: The passage itself, without the title.
    """

    id: str
    title: str
    text: str


class Retriever(Protocol):
    """What `SearchQAEnv(retriever=...)` needs of a search engine of your own."""

    def retrieve(self, queries: Sequence[str], count: int) -> Sequence[Sequence[Passage]]:
        """Return up to `count` passages for each of `queries`, the best first."""


def read_passages(path: Path) -> Iterator[Passage]:
    number = -1
    for number, row in enumerate(read_rows(path)):
        yield passage_of(row, number)
    if number < 0:
        raise ValueError(f"{path} holds no passages.")


def passage_of(row: Row, number: int) -> Passage:
    """A row has `title` and `text`, or Search-R1's `contents`, whose first line is the title."""
    title, text = row.text("title").strip(), row.text("text").strip()
    if not text:
        text = row.text("contents").strip().replace("\r\n", "\n")
        first, _, rest = text.partition("\n")
        quoted = len(first) > 1 and first[0] == first[-1] == '"'
        heading = first[1:-1] if quoted else first
        if rest and title in ("", heading):
            title, text = heading, rest.strip()
    if not (text or row.has("text") or row.has("contents")):
        raise row.missing("text", "contents", "text")
    return Passage(row.text("id", "_id", "docid").strip() or str(number), title, text)
