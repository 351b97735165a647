"""Records what a player was sent at each step, as changes to what it was sent before."""

from collections.abc import Iterator, Sequence

from agentgym_roleagent._keys import hide
from agentgym_roleagent.llm.interfaces import Messages, Reply, SafePart, messages_to_read
from agentgym_roleagent.rollout.loop import Turn
from agentgym_roleagent.types import Exchange

# Fewer letters than this take less room as they are than as a reference.
_SHORTEST_COPY = 32
# A message up to this long is not worth the time of a search.
_LONGEST_WHOLE = 256


def record_exchanges(turns: Sequence[Turn]) -> tuple[Exchange, ...]:
    """The record grows with what is new in each prompt, however much history it repeats."""
    exchanges = []
    before: Messages = []
    for turn in turns:
        messages, reply = messages_to_read(turn.prompt), turn.reply
        written = reply.written if isinstance(reply, SafePart) else reply
        exchanges.append(
            exchange_of(
                before,
                messages,
                whole_reply=None if written == reply else written,
                cut_off=isinstance(reply, Reply) and reply.cut_off,
            )
        )
        before = messages
    return tuple(exchanges)


def exchange_of(
    before: Messages, messages: Messages, *, whole_reply: str | None = None, cut_off: bool = False
) -> Exchange:
    """The `messages` of one step, as a change to those of the step `before`."""
    kept = messages_in_common(before, messages)
    # Keys go first, since hiding one later would move the places that are stored.
    dropped = "".join([hide(each["content"]) for each in before[kept:]])
    added = messages[kept:]
    return Exchange(
        kept,
        roles=tuple([each["role"] for each in added]),
        contents=tuple([_stored(hide(each["content"]), dropped) for each in added]),
        whole_reply=whole_reply,
        cut_off=cut_off,
    )


def messages_in_common(before: Messages, now: Messages) -> int:
    if now[: len(before)] == before:
        return len(before)
    count = 0
    while count < len(now) and before[count] == now[count]:
        count += 1
    return count


def _stored(text: str, earlier: str) -> tuple[str | int, ...]:
    return tuple(_parts(text, earlier)) if earlier and len(text) > _LONGEST_WHOLE else (text,)


def _parts(text: str, earlier: str) -> Iterator[str | int]:
    """New text as it is, and the start and end of each stretch that is in `earlier`."""
    written = at = end = 0
    while at + _SHORTEST_COPY <= len(text):
        probe = text[at : at + _SHORTEST_COPY]
        # Text usually recurs in the same order.
        start = earlier.find(probe, end)
        if start < 0:
            start = earlier.find(probe)
        if start < 0:
            at += _SHORTEST_COPY
            continue
        if written < at:
            yield text[written:at]
        length = _letters_in_common(text[at:], earlier[start:])
        end = start + length
        yield from (start, end)
        written = at = at + length
    if written < len(text):
        yield text[written:]


def _letters_in_common(first: str, second: str) -> int:
    """By halving, which is far quicker in Python than a letter at a time."""
    least, most = 0, min(len(first), len(second))
    while least < most:
        middle = (least + most + 1) // 2
        if first.startswith(second[least:middle], least):
            least = middle
        else:
            most = middle - 1
    return least
