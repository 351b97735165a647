"""Counts the tokens that one piece of work spends, on models that other threads use too."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from agentgym_roleagent.response.reply import Reply

_spent = ContextVar[list[int] | None]("spent", default=None)


@contextlib.contextmanager
def metering() -> Iterator[list[int]]:
    """Yield the tokens of each reply that is counted within this block."""
    spent: list[int] = []
    outer = _spent.set(spent)
    try:
        yield spent
    finally:
        _spent.reset(outer)


def count_tokens(text: str | None) -> Reply:
    """Plain text says nothing of its tokens, and counts as none."""
    reply = text if isinstance(text, Reply) else Reply(text or "")
    if (spent := _spent.get()) is not None:
        spent.append(reply.prompt_tokens + reply.reply_tokens)
    return reply
