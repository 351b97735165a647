"""Exact match and F1, with the normalisation that SQuAD made usual."""

import collections
import re
import string
from collections.abc import Iterable

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(?:a|an|the)\b")


def normalised(answer: str) -> list[str]:
    """An answer of which nothing would be left keeps its articles, or else its punctuation.

    >>> normalised("The  U.S. Navy"), normalised("The The."), normalised("!!!")
    (['us', 'navy'], ['the', 'the'], ['!!!'])
    """
    return _meaningful(answer) or answer.lower().translate(_PUNCTUATION).split() or answer.split()


def exact_match(answer: str, golden_answers: Iterable[str]) -> bool:
    """An empty answer matches nothing."""
    given = normalised(answer)
    return bool(given) and given in map(normalised, golden_answers)


def f1(answer: str, golden_answers: Iterable[str]) -> float:
    """Over words, against the golden answer that fits best. Articles alone earn no part of it."""
    given = collections.Counter(_meaningful(answer))
    if not given:
        return float(exact_match(answer, golden_answers))
    wanted = (collections.Counter(_meaningful(each)) for each in golden_answers)
    return max(2 * (given & each).total() / (given + each).total() for each in wanted)


def quoted(golden_answers: Iterable[str], text: str) -> str | None:
    """The one that comes first in the text as whole words, and as the text spells it.

    >>> quoted(["pol", "politician", "author"], "A Polish Politician and author.")
    'Politician'
    """
    patterns = (rf"(?<!\w){re.escape(each)}(?!\w)" for each in golden_answers if each.strip())
    found = filter(None, (re.search(pattern, text, re.IGNORECASE) for pattern in patterns))
    first = min(found, key=lambda match: (match.start(), match.end()), default=None)
    return first[0] if first else None


def _meaningful(answer: str) -> list[str]:
    return _ARTICLES.sub(" ", answer.lower().translate(_PUNCTUATION)).split()
