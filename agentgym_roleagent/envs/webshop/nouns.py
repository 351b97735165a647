"""The nouns of a product's title, on which the score's type factor rests."""

import functools
import importlib.metadata
import importlib.util
import json
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agentgym_roleagent._support import check_choice, digest
from agentgym_roleagent.envs.files.store import cached_folder
from agentgym_roleagent.envs.webshop.catalogue import Catalogue
from agentgym_roleagent.envs.webshop.reward import Nouns

_MODEL = "en_core_web_sm"
# Tagging takes some milliseconds a title, so a small shop's are tagged beforehand.
_SMALL_SHOP = 5_000
_WORD = re.compile(r"[^\W\d_]+")
_NOT_NOUNS = frozenset(
    "a all an and as at by for from in into is no not of off on or out over s t the to up with "  # noqa: SIM905
    "without you your".split()
)
_LOCK = threading.Lock()


def choose_scorer(scorer: str) -> str:
    check_choice("scorer", scorer, ("auto", "spacy", "approximate"))
    installed = all(map(importlib.util.find_spec, ("spacy", _MODEL)))
    if scorer == "spacy" and not installed:
        raise ImportError(
            f"scorer='spacy' needs the 'webshop' extra and spaCy's {_MODEL}. In a clone of "
            f'agentgym-roleagent, run: pip install ".[webshop]"; python -m spacy download {_MODEL}'
        )
    return "spacy" if installed and scorer != "approximate" else "approximate"


@functools.lru_cache(maxsize=8)
def load_nouns(scorer: str, catalogue: Catalogue) -> Nouns:
    if scorer == "approximate":
        return approximate_nouns
    if len(catalogue) > _SMALL_SHOP:
        return _tagged_nouns

    def write(folder: Path) -> None:
        titles = [catalogue.product(row).title for row in range(len(catalogue))]
        with _LOCK:
            tagged = dict(zip(titles, map(_nouns_of, _tagger().pipe(titles)), strict=True))
        (folder / "nouns.json").write_text(json.dumps(tagged))

    edition = digest(catalogue.folder.name, *map(importlib.metadata.version, ("spacy", _MODEL)))
    folder = cached_folder(f"{catalogue.folder.parent.name}-nouns", edition, write)
    known: dict[str, list[str]] = json.loads((folder / "nouns.json").read_bytes())
    return known.__getitem__


def approximate_nouns(title: str) -> Sequence[str]:
    """Titles are capitalised, so the tagger takes nearly every word in them for a noun.

    >>> approximate_nouns("Men's 2-Pack Shirts for Work")
    ['men', 'pack', 'shirts', 'work']
    """
    return [word for word in _WORD.findall(title.lower()) if word not in _NOT_NOUNS]


@functools.lru_cache(maxsize=65_536)
def _tagged_nouns(title: str) -> Sequence[str]:
    with _LOCK:
        return _nouns_of(_tagger()(title))


def _nouns_of(document: Any) -> list[str]:
    return [token.text.lower() for token in document if token.pos_ in ("NOUN", "PROPN")]


@functools.cache
def _tagger() -> Any:
    import spacy

    # The parser stays, since the model's rules for parts of speech read its labels.
    return spacy.load(_MODEL, exclude=["ner", "lemmatizer"])
