"""How alike two texts are."""

import difflib
from collections.abc import Callable, Iterable

from rapidfuzz.distance import Indel

from agentgym_roleagent._support import check_choice

METHODS: dict[str, Callable[[str, str], float]] = {
    "characters": Indel.normalized_similarity,
    "words": lambda a, b: Indel.normalized_similarity(a.split(), b.split()),
    "difflib": lambda a, b: difflib.SequenceMatcher(None, a, b).ratio(),
}


def lms(prediction: str | None, state: str, *, method: str = "characters") -> float:
    """Return Role-Agent's matching score, 2·LCS / (|prediction| + |state|), in [0, 1].

    Args:
        prediction: The predicted text. A missing or empty one scores 0.
        state: The text that was observed.
        method: LCS is the longest common subsequence of `characters` or `words`. `difflib` is the
            measure in the paper's released code.

    >>> lms("abcd", "abxd")
    0.75
    """
    check_choice("method", method, METHODS)
    if not prediction or prediction.isspace():
        return 0.0
    return float(METHODS[method](prediction, state))


class StateClusters:
    """Maps each text to the first one seen that is at least `threshold` alike."""

    def __init__(self, threshold: float) -> None:
        if not 0 < threshold <= 1:
            raise ValueError(f"threshold must be in (0, 1]; got {threshold!r}.")
        self._threshold = threshold
        self._founders: list[str] = []

    def founder(self, state: str) -> str:
        for founder in self._founders:
            if state == founder or lms(state, founder) >= self._threshold:
                return founder
        self._founders.append(state)
        return state


def cluster_states(states: Iterable[str], *, threshold: float = 0.9) -> list[str]:
    """Replace each state by the first that is like it, so that near copies compare equal.

    Args:
        states: The observations of one group of episodes.
        threshold: The least `lms` at which two are alike, above 0 and at most 1.

    >>> cluster_states(["Paris is in France.", "Rome", "Paris is in France!"])
    ['Paris is in France.', 'Rome', 'Paris is in France.']
    """
    return list(map(StateClusters(threshold).founder, states))
