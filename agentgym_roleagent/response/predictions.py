"""The `<predict>` elements of a reply."""

import re
from collections.abc import Iterable

from agentgym_roleagent.response.reasoning import reasoning_spans

# One that is not closed ends where the next begins. If an action comes first, it was a mention.
_PLAIN = r"(?:(?!</?action>|</?think>).)*?"
_PREDICTION = re.compile(
    r"<predict>(?P<closed>(?:(?!<predict>).)*?)</predict>"
    rf"|<predict>(?P<unclosed>{_PLAIN})(?=<predict>)"
    rf"|<predict>{_PLAIN}\Z",
    re.IGNORECASE | re.DOTALL,
)


def split_predictions(reply: str) -> tuple[str, tuple[str, ...]]:
    """Return the reply without its `<predict>` elements, and their contents in order.

    Tags within the reasoning are not predictions, and neither is one that was cut off.
    """
    if "<predict>" not in reply.lower():
        return reply, ()
    closed = [(span.start, span.end) for span in reasoning_spans(reply) if span.closed]
    kept, predictions, position = [], [], 0
    for start, end in [*closed, (len(reply), len(reply))]:
        outside = reply[position:start]
        for found in _PREDICTION.finditer(outside):
            if found.lastgroup:
                predictions.append(found[found.lastgroup].strip())
        kept += [_PREDICTION.sub("", outside), reply[start:end]]
        position = end
    rest = "".join(kept)
    return (reply if rest == reply else rest.strip()), tuple(predictions)


def tag_predictions(predictions: Iterable[str]) -> str:
    """Write `predictions` as a model should."""
    return "".join(f"<predict>{text}</predict>" for text in predictions)
