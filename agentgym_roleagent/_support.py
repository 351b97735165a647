"""Small helpers that several layers share."""

import collections
import difflib
import hashlib
import importlib.util
import os
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeVar

_T = TypeVar("_T")
_R = TypeVar("_R")


def digest(*parts: object) -> str:
    """Hash values by their text, with the same result in every process."""
    text = "\0".join(map(str, parts))
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).hexdigest()


def derive_seed(*parts: object) -> int:
    return int(digest(*parts), 16) >> 1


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


def map_in_threads(function: Callable[[_T], _R], items: Sequence[_T], count: int) -> list[_R]:
    """Unlike a `ThreadPoolExecutor`'s, these threads cannot hold up the exit after Ctrl-C."""
    if len(items) < 2:
        return list(map(function, items))
    left, results, errors = collections.deque(enumerate(items)), {}, list[Exception]()

    def work() -> None:
        while not errors:
            try:
                place, item = left.popleft()
            except IndexError:
                return
            try:
                results[place] = function(item)
            except Exception as error:
                errors.append(error)

    threads = [threading.Thread(target=work, daemon=True) for _ in range(min(count, len(items)))]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        left.clear()
    if errors:
        raise errors[0]
    return [results[place] for place in range(len(items))]
