"""Puts text from envs and agents into a prompt, where it cannot pass for anything else."""

import re
from collections.abc import Sequence

_MAX_ACTION = 300
_MIN_OBSERVATION = 80
_OUR_TAGS = re.compile(
    r"<(?=\s*+/?\s*+(?:action_type|action|think(?:ing)?|thought|reasoning|tool_call|type|detail"
    r"|step|lesson|query|tasks|label)\b)",
    re.IGNORECASE,
)


def defang(text: str) -> str:
    """Spoil the tags that roles answer in, so that a model which quotes this has not answered."""
    return _OUR_TAGS.sub("&lt;", text)


def line(text: str, limit: int) -> str:
    return defang(shorten(" ".join(text.split()), limit))


def block(text: str, limit: int) -> str:
    """Keeps the lines, and indents all but the first."""
    return defang("\n    ".join(shorten(text.strip(), limit).splitlines()))


def trace(opening: str, steps: Sequence[tuple[str, str]], max_characters: int) -> str:
    """Numbered actions and their results. To fit, results shrink, and then middle steps go."""
    # The first observation sets the scene, so it gets a quarter of the room.
    start = [f"Start: {line(opening, max_characters // 4)}"] if opening else []
    room = max_characters - sum(map(len, start))
    actions = [
        f"{number}. {line(action, _MAX_ACTION) or '(no action)'} -> "
        for number, (action, _) in enumerate(steps, start=1)
    ]
    left = room - sum(len(each) + 1 for each in actions)
    width = max(left // max(len(steps), 1), _MIN_OBSERVATION)
    lines = [action + line(step[1], width) for action, step in zip(actions, steps, strict=True)]
    excess = sum(len(each) + 1 for each in lines) - room
    gap = []
    while len(lines) > 2 and excess > 0:
        excess -= len(lines.pop(len(lines) // 2)) + 1
        gap = ["(steps left out)"]
    middle = (len(lines) + 1) // 2
    return "\n".join([*start, *lines[:middle], *gap, *lines[middle:]])


def shorten(text: str, limit: int) -> str:
    """Keeps both ends: a command's error, or a task after a long preamble, comes last."""
    if len(text) <= limit:
        return text
    tail = limit // 3
    return f"{text[: max(limit - tail - 1, 0)]}…{text[len(text) - tail :]}"
