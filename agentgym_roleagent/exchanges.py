"""Records what a player was sent at each step, as changes to what it was sent before."""

import dataclasses
import json
from collections.abc import Iterator

from agentgym_roleagent._keys import hide
from agentgym_roleagent._support import common_start
from agentgym_roleagent.conversation import Conversation, Message
from agentgym_roleagent.types import Exchange

# Fewer letters than this take less room as they are than as a reference.
_SHORTEST_COPY = 32
# A message up to this long is not worth the time of a search.
_LONGEST_WHOLE = 256


def exchange_of(before: Conversation, now: Conversation, *, cut_off: bool = False) -> Exchange:
    """The record grows with what is new in each prompt, however much history it repeats."""
    kept = before.shared_with(now)
    dropped, added = before.since(kept), now.since(kept)
    if before.tools != now.tools:
        dropped, added = _offer(before) + dropped, _offer(now) + added
    elif now.tools:
        kept += 1
    # Keys go first, since hiding one later would move the places that are stored.
    earlier = "".join([hide(each.content) for each in dropped])
    details = tuple(map(_details, added))
    return Exchange(
        kept,
        roles=tuple([each.role for each in added]),
        contents=tuple([_stored(hide(each.content), earlier) for each in added]),
        cut_off=cut_off,
        details=details if any(details) else (),
    )


def _offer(conversation: Conversation) -> list[Message]:
    tools = conversation.tools
    return [Message("tools", json.dumps(tools, ensure_ascii=False))] if tools else []


def _details(message: Message) -> dict[str, object]:
    if not (message.reasoning or message.calls or message.call_id):
        return {}
    calls = [*map(dataclasses.asdict, message.calls)]
    fields = {"reasoning": message.reasoning, "calls": calls, "call_id": message.call_id}
    return {name: value for name, value in fields.items() if value}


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
        length = len(common_start(text[at:], earlier[start:]))
        end = start + length
        yield from (start, end)
        written = at = at + length
    if written < len(text):
        yield text[written:]
