"""Keeps API keys out of stored files, error messages and the requests of other servers."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

HIDDEN = "[key]"
# Local servers take any key, and to hide one like "none" or "EMPTY" would spoil the record.
SHORTEST_KEY = 12

_NAMES_A_SECRET = re.compile(
    r"(?:secret|passw(?:or)?d|authorization|credentials?|cookie"
    r"|(?:api|access|auth|bearer|session|secret|private|hf).?(?:key|token)s?)$",
    re.IGNORECASE,
)
# `answer_key` and `eos_token` are no secrets, so under such a name the value decides.
_MAY_NAME_A_SECRET = re.compile(r"(?:key|token|auth)$", re.IGNORECASE)
_VARIABLE_NAME = re.compile(r"[A-Z0-9]*(?:_[A-Z0-9]*)+")
_WITHIN_A_TEXT = re.compile(
    r"(?<=://)[^/\s@]+(?=@)"
    r"|(?:(?<=[?&_-]key=)|(?<=apikey=)|(?<=token=)|(?<=password=)|(?<=secret=))[^&\s]+"
    r"|(?<=\bBearer )\S{12,}|\b(?:sk-|hf_)(?=[\w-]*\d)[\w-]{12,}"
)
_in_use: set[str] = set()


def remember(key: str) -> None:
    """From now on, `hide` hides this key."""
    if len(key) >= SHORTEST_KEY:
        _in_use.add(key)


def remember_those_in(settings: Any) -> None:
    without_keys(settings)


def hide(text: str, more: Iterable[str] = ()) -> str:
    """An agent may print its own environment, and a server may quote the key that it refused."""
    remember(os.environ.get("OPENAI_API_KEY", "").strip())
    for key in (*_in_use, *more):
        text = text.replace(key, HIDDEN).replace(key.replace("/", r"\/"), HIDDEN)
    return text


def without_keys(value: Any, name: str = "") -> Any:
    """A copy of free-form settings, such as an env's arguments, that may be stored or shown.

    >>> without_keys({"api_key": "abc", "answer_key": "gold", "db": "pg://me:pw@host/x"})
    {'api_key': '[key]', 'answer_key': 'gold', 'db': 'pg://[key]@host/x'}
    """
    if isinstance(value, Mapping):
        return {key: without_keys(each, str(key)) for key, each in value.items()}
    if isinstance(value, list):
        return [without_keys(each, name) for each in value]
    if not isinstance(value, str):
        return value
    if _is_a_key(name, value):
        remember(value.removeprefix("Bearer "))
        return HIDDEN
    return _WITHIN_A_TEXT.sub(HIDDEN, hide(value))


def _is_a_key(name: str, value: str) -> bool:
    if _NAMES_A_SECRET.search(name):
        return value.lower() not in ("", "none", "empty")
    looks_random = len(value) >= SHORTEST_KEY and any(map(str.isdigit, value))
    is_a_variable = value in os.environ or _VARIABLE_NAME.fullmatch(value)
    return bool(_MAY_NAME_A_SECRET.search(name) and looks_random and not is_a_variable)
