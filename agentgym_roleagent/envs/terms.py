"""Splits English text into search terms as Lucene's analyser does."""

import functools
import re
import threading

import snowballstemmer

_IDEOGRAPH = r"\u3040-\u309f\u3400-\u9fff"
_PART = rf"[^\W{_IDEOGRAPH}]+"
# Unicode's word boundaries keep "men's", "u.s" and "1,000.5" whole.
_JOINER = r"(?<=[^\W\d_])[.:'\u2018\u2019](?=[^\W\d_])|(?<=\d)[.,;'\u2018\u2019](?=\d)"
_SYMBOL = r"\u00a9\u00ae\u2122\u2600-\u27bf\u2b50\U0001f300-\U0001faff"
_TOKEN = re.compile(rf"{_PART}(?:(?:{_JOINER}){_PART})*|[{_IDEOGRAPH}{_SYMBOL}]")
_STOP_WORDS = frozenset(
    "a an and are as at be but by for if in into is it no not of on or such that the their then "  # noqa: SIM905
    "there these they this to was will with".split()
)
_LONGEST_TERM = 255
_STEMMER = snowballstemmer.stemmer("porter")
_STEMMER_LOCK = threading.Lock()


def terms(text: str) -> list[str]:
    """
    >>> terms("The men's Running-Shoes, size 8.5")
    ['men', 'run', 'shoe', 'size', '8.5']
    """
    return [term for chunk in text.lower().split() for term in _terms_of_chunk(chunk)]


@functools.lru_cache(maxsize=1 << 18)
def _terms_of_chunk(chunk: str) -> tuple[str, ...]:
    words = (word.removesuffix("'s").removesuffix("\u2019s") for word in _TOKEN.findall(chunk))
    with _STEMMER_LOCK:
        return tuple(
            _STEMMER.stemWord(word[:_LONGEST_TERM]) if len(word) > 2 else word
            for word in words
            if word not in _STOP_WORDS
        )
