"""Small helpers that several layers share."""

import collections
import difflib
import hashlib
import importlib.util
import os
import random
import statistics
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

_T = TypeVar("_T")


def digest(*parts: object) -> str:
    """Hash values by their text, with the same result in every process."""
    text = "\0".join(map(str, parts))
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).hexdigest()


def derive_seed(*parts: object) -> int:
    return int(digest(*parts), 16) >> 1


def shuffled_for_ever(items: Sequence[_T], seed: int) -> Iterator[_T]:
    rng = random.Random(seed)
    while True:
        yield from rng.sample(items, len(items))


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Return a hint to append to an error message, or "" when nothing is close."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def check_choice(name: str, value: object, known: Collection[str]) -> None:
    if not isinstance(value, str) or value not in known:
        raise ValueError(
            f"{name} must be one of {', '.join(known)}; got {value!r}."
            + did_you_mean(str(value), known)
        )


def means_by_key(records: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Each key's mean, over the records that have it."""
    values = collections.defaultdict(list)
    for record in records:
        for key, value in record.items():
            values[key].append(value)
    return {key: statistics.fmean(values[key]) for key in sorted(values)}


def require_extra(extra: str, *modules: str) -> None:
    missing = [module for module in modules if importlib.util.find_spec(module) is None]
    if missing:
        raise ImportError(
            f"This needs the {extra!r} extra ({', '.join(missing)} not found). "
            f'In a clone of agentgym-roleagent, run: pip install ".[{extra}]"'
        )


def key_in(variable: str, setting: str) -> str:
    """The name is not quoted, since it may be the key itself."""
    if variable not in os.environ:
        raise ValueError(f"{setting} must be the name of an environment variable that is set.")
    return os.environ[variable]


def well_formed(text: str) -> str:
    """Tokenizers and servers refuse half of a surrogate pair, which a cut through an emoji leaves.

    >>> well_formed("stay \\ud83d") == "stay \\ufffd"
    True
    """
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def reaches(reward: float, full_reward: float) -> bool:
    """Whether a reward is the full one. Weights such as 0.7, 0.2 and 0.1 add up to a little less.

    >>> reaches(0.7 + 0.2 + 0.1, 1), reaches(0.9999, 1)
    (True, False)
    """
    return reward >= full_reward - 1e-6 * abs(full_reward)


def common_start(first: str, second: str) -> str:
    """By halving, which is far quicker in Python than a letter at a time."""
    least, most = 0, min(len(first), len(second))
    while least < most:
        middle = (least + most + 1) // 2
        if first.startswith(second[least:middle], least):
            least = middle
        else:
            most = middle - 1
    return first[:least]
