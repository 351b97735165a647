"""JSON amid other text."""

import json
import re
from typing import Any

# Python's own reader and writer recurse, and no tool takes arguments as deep as this.
_DEEPEST = 100
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]+|\\.?)*"?|[{}\[\]]', re.DOTALL)


def json_end(text: str, start: int) -> int | None:
    """Where the bracket at `start` closes, or None if it never does."""
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text, start):
        if token[0] in ("{", "["):
            depth += 1
        elif token[0] in ("}", "]"):
            depth -= 1
        if depth == 0:
            return token.end()
        if depth > _DEEPEST:
            break
    return None


def read_json(text: str) -> Any:
    """Raises `ValueError` for all that is not JSON. Strings may hold real line breaks."""
    text = text.strip()
    if text.startswith(("{", "[")) and json_end(text, 0) is None:
        raise ValueError("The brackets do not close, or lie too deep.")
    return json.loads(text, strict=False)
