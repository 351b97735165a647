"""Exact match and F1, with the normalisation that SQuAD made usual."""

import collections
import re
import string
from collections.abc import Iterable

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(?:a|an|the)\b")


def normalised(answer: str) -> list[str]:
    """An answer such as "The The" stays as it is, or an empty one would match it.

    >>> normalised("The  U.S. Navy"), normalised("The The")
    (['us', 'navy'], ['the', 'the'])
    """
    lower = answer.lower()
    return _ARTICLES.sub(" ", lower.translate(_PUNCTUATION)).split() or lower.split()


def exact_match(answer: str, golden_answers: Iterable[str]) -> bool:
    return normalised(answer) in map(normalised, golden_answers)


def f1(answer: str, golden_answers: Iterable[str]) -> float:
    """Over words, against the golden answer that fits best."""
    given = collections.Counter(normalised(answer))
    wanted = (collections.Counter(normalised(each)) for each in golden_answers)
    return max(2 * (given & each).total() / (given + each).total() for each in wanted)
