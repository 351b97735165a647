"""Small helpers that several layers share."""

import difflib
import hashlib
import importlib.util
from collections.abc import Collection, Iterable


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
