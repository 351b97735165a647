"""Takes an agent's reply apart into reasoning, a command and predictions."""

import re
from collections.abc import Iterable

from agentgym_roleagent.types import Response

__all__ = ["parse_response"]

_FLAGS = re.IGNORECASE | re.DOTALL


def _element(tag: str) -> re.Pattern[str]:
    # The last opening tag before the closing one counts, so prose may mention the tag.
    return re.compile(rf"<{tag}>((?:(?!<{tag}>).)*?)</{tag}>", _FLAGS)


_ACTION = _element("action")
_PREDICT = _element("predict")
_CUT_OFF_PREDICTION = re.compile(r"<predict>(?:(?!</?(?:action|think|predict)>).)*\Z", _FLAGS)
_THINK_TAG = re.compile(r"<(/?)think(?:ing)?>", _FLAGS)
# Search envs take these whole, tags and all, as their commands.
_TAGGED_COMMAND = re.compile(r"<(search|answer)>(?:(?!<\1>).)*?</\1>", _FLAGS)
_LABEL = r"[*#]*+[ \t]*+action(?:_choice| \d+)?[ \t]*\**:(?:\*\*)?[ \t]*"
_ACTION_LINE = re.compile(
    rf"^[ \t]*+(?:{_LABEL}\n?|> (?!think:))(.*)", re.IGNORECASE | re.MULTILINE
)
_LEADING_LABEL = re.compile(rf"\A{_LABEL}\s*", re.IGNORECASE)
_NO_PARAMETERS = re.compile(r"action_parameters:\s*\{\}\Z")
_QUOTED = re.compile(r"(['\"`])((?:(?!\1).)+)\1")
_CALL = re.compile(r"\w+\[.*\]|\w+\(.*\)")
_PROSE = re.compile(r"[<>\[\]]|[.,:!?] |[,:]$|^(?:I|I'\w+|Let|The|To|We) ")
_MAX_BARE_WORDS = 12


def parse_response(reply: str) -> Response:
    """Read `<action>` tags in any case, a ReAct `Action:` line, or a bare command.

    The first action outside the reasoning counts. With none, the command is "".

    >>> parse_response("<think>Desks hold pens.</think><ACTION>go to desk 1</ACTION>").command
    'go to desk 1'
    >>> parse_response("Thought: it may be shut.\\nAction: open drawer 2").command
    'open drawer 2'
    >>> parse_response("<think>Next I should</think><action>go to de").format_ok
    False
    """
    text, predictions = split_predictions(reply)
    reasoning, rest, still_thinking = _split_reasoning(text)
    before, command = rest, ""
    found = _ACTION.search(rest)
    if found and not (still_thinking and rest[found.end() :].strip()):
        before, command = rest[: found.start()], _unwrap(found[1])
    elif still_thinking or "<action>" in rest.lower():
        pass  # Cut off: whatever looks like an action here was never committed to.
    elif found := _TAGGED_COMMAND.search(rest):
        before, command = rest[: found.start()], found[0]
    elif found := _ACTION_LINE.search(rest):
        before, command = rest[: found.start()], _unwrap(found[1])
    elif _is_bare_command(text.strip()):
        before, command = "", text.strip()
    reasoning = (reasoning or _THINK_TAG.sub("", before)).strip()
    return Response(reasoning, command, predictions, format_ok=bool(command))


def split_predictions(reply: str) -> tuple[str, tuple[str, ...]]:
    """Return the reply without its `<predict>` elements, and their contents in order."""
    predictions = tuple(text.strip() for text in _PREDICT.findall(reply))
    rest = _CUT_OFF_PREDICTION.sub("", _PREDICT.sub("", reply))
    return (reply if rest == reply else rest.strip()), predictions


def tag_predictions(predictions: Iterable[str]) -> str:
    return "".join(f"<predict>{text}</predict>" for text in predictions)


def has_closed_action(reply: str) -> bool:
    """Whether the action is known to be whole, even if the reply was cut off after it."""
    return bool(_ACTION.search(reply) or _TAGGED_COMMAND.search(reply) or "<predict>" in reply)


def _split_reasoning(text: str) -> tuple[str, str, bool]:
    """Return the closed reasoning, the other text, and whether reasoning was left open."""
    reasoning: list[str] = []
    rest: list[str] = []
    position, is_open = 0, False
    for tag in _THINK_TAG.finditer(text):
        closing = bool(tag[1])
        # Some chat templates open the reasoning in the prompt, so a reply may only close it.
        inside = is_open or (closing and position == 0)
        (reasoning if inside else rest).append(text[position : tag.start()])
        position, is_open = tag.end(), not closing
    return "\n".join(reasoning), "\n".join([*rest, text[position:]]), is_open


def _unwrap(action: str) -> str:
    action = _NO_PARAMETERS.sub("", _LEADING_LABEL.sub("", action.strip())).strip()
    quoted = _QUOTED.fullmatch(action)
    return quoted[2].strip() if quoted else action


def _is_bare_command(text: str) -> bool:
    if "\n" in text:
        return False
    if _CALL.fullmatch(text):
        return True
    return len(text.split()) <= _MAX_BARE_WORDS and not _PROSE.search(text)
