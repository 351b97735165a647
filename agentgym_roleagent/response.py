"""Takes an agent's reply apart into reasoning, a command and predictions."""

import re
from collections.abc import Iterable
from typing import Self

from agentgym_roleagent.types import Response

__all__ = ["parse_response"]

_FLAGS = re.IGNORECASE | re.DOTALL


def _until(tags: str) -> str:
    return rf"(?:(?!<(?:{tags})>).)*?"


_THINK_TAG = re.compile(r"<(/?)think(?:ing)?>", _FLAGS)
# The last opening tag before the closing one counts, so prose may mention the tag.
_ACTION = re.compile(rf"<action>(?!\s*</action>)({_until('action')})</action>", _FLAGS)
# Search envs take these whole, tags and all, as their commands.
_TAGGED_COMMAND = re.compile(rf"(<(search|answer)>{_until('search|answer')}</\2>)", _FLAGS)
_PASSAGES = re.compile(rf"<information>{_until('information')}</information>", _FLAGS)
_PREDICTION = re.compile(
    rf"(?P<reasoning><think>{_until('think')}</think>)"
    rf"|<predict>(?P<closed>{_until('predict')})</predict>"
    rf"|<predict>(?P<unclosed>{_until('/?action|/?think')})(?=<predict>)"
    rf"|<predict>{_until('/?action|/?think')}\Z",
    _FLAGS,
)

_LABEL = r"action(?:_choice| \d+)?[ \t]*+\**+:\**+\s*+"
_VALUE = r"(```\w*\n(?s:.*?)```|(?!```\w*$)(?!\w+(?: \d+)?: ).+)"
# In order of preference: a labelled line, a label after a sentence, and ReAct's prompt sign.
_UNTAGGED = [
    re.compile(start + _VALUE, re.IGNORECASE | re.MULTILINE)
    for start in (rf"^[-*# \t]*+(?:next |final )?{_LABEL}", rf"[.!?] {_LABEL}", r"^> ")
]
_DECORATION = re.compile(rf"\A{_LABEL}|action_parameters:\s*\{{\}}\Z|</action>\Z", re.IGNORECASE)
_QUOTED = re.compile(r"(```|\*\*|['\"`])(?:(?<=```)\w*\n)?((?:(?!\1).)+)\1", re.DOTALL)

_CALL = re.compile(r"\w+\[.*\]|\w+\(.*\)")
_PROSE = re.compile(
    r"[<>\[\]]|[.,:!?] |[,:!?]$|^(?:Let|The|To) |\b(?:I|[Ww]e)[ ']| (?:the|an|to|and|is)$"
)
_MAX_BARE_WORDS = 12


def parse_response(reply: str, *, cut_off: bool = False) -> Response:
    """Take an agent's reply apart into its reasoning, its command and its predictions.

    The command may be in `<action>` tags of any case, on a ReAct `Action:` line, or bare. The first
    outside the reasoning counts. With none, the command is "" and `format_ok` is false.

    Args:
        reply: All that the agent wrote.
        cut_off: Whether the reply hit its token limit. A command at its very end is then dropped:
            "go to shelf 1" may be all that is left of "go to shelf 12".

    >>> parse_response("<think>Desks hold pens.</think><ACTION>go to desk 1</ACTION>").command
    'go to desk 1'
    >>> parse_response("Thought: it may be shut.\\nAction: open drawer 2").command
    'open drawer 2'
    >>> parse_response("<think>Next I should</think><action>go to de").format_ok
    False
    """
    text, predictions = split_predictions(reply)
    reasoning, outside, unfinished = _split_reasoning(text)
    before, command = _find_command(outside, after_reasoning=outside != text)
    if cut_off:
        if reply.rstrip(" ").endswith(command) and not _TAGGED_COMMAND.fullmatch(command):
            command = ""
    elif not command:
        # Small models often forget to close their reasoning before they act.
        found = _ACTION.search(unfinished)
        if found and not unfinished[found.end() :].strip():
            unfinished, command = unfinished[: found.start()], _unwrap(found[1])
    reasoning = (reasoning or unfinished or before).strip()
    return Response(reasoning, command, predictions, format_ok=bool(command))


class Written(str):
    """A reply that was written from its `response`, and so needs no parser of a user's."""

    response: Response

    @classmethod
    def of(cls, text: str, response: Response) -> Self:
        written = cls(text)
        written.response = response
        return written


def whole_reply(reply: str, cut_off: bool) -> str:
    """The reply, or "" if it was cut off before its action was whole."""
    return "" if cut_off and not parse_response(reply, cut_off=True).format_ok else str(reply)


def split_predictions(reply: str) -> tuple[str, tuple[str, ...]]:
    """Return the reply without its `<predict>` elements, and their contents in order.

    Tags within the reasoning are not predictions, and neither is one that was cut off.
    """
    predictions = tuple(
        found[found.lastgroup].strip()
        for found in _PREDICTION.finditer(reply)
        if found.lastgroup in ("closed", "unclosed")
    )
    rest = _PREDICTION.sub(r"\g<reasoning>", reply)
    return (reply if rest == reply else rest.strip()), predictions


def tag_predictions(predictions: Iterable[str]) -> str:
    return "".join(f"<predict>{text}</predict>" for text in predictions)


def _split_reasoning(text: str) -> tuple[str, str, str]:
    """Return the closed reasoning, the text outside it, and any reasoning left open."""
    reasoning: list[str] = []
    outside: list[str] = []
    position, is_open = 0, False
    for tag in _THINK_TAG.finditer(text):
        closing = bool(tag[1])
        # Some chat templates open the reasoning in the prompt, so a reply may only close it.
        inside = is_open or (closing and position == 0)
        (reasoning if inside else outside).append(text[position : tag.start()])
        position, is_open = tag.end(), not closing
    tail = text[position:]
    if not is_open:
        outside.append(tail)
    return "\n".join(reasoning), "\n".join(outside), tail if is_open else ""


def _find_command(text: str, after_reasoning: bool) -> tuple[str, str]:
    """Return the text before the command, and the command."""
    # What a search showed is not the agent's own, even when the agent repeats it.
    own = _PASSAGES.sub(lambda found: " " * len(found[0]), text)
    # After an <action> that holds nothing or never closes, no other form was meant as one.
    forms = [_ACTION] if "<action>" in text.lower() else [_TAGGED_COMMAND, *_UNTAGGED]
    for form in forms:
        if found := form.search(own if form is _TAGGED_COMMAND else text):
            return text[: found.start()], _unwrap(found[1], bold=found[0].startswith("**"))
    line = text.strip()
    # After reasoning, a capital more likely begins a sentence than a command.
    if is_bare_command(line) and not (after_reasoning and line[:1].isupper()):
        return "", line
    return text, ""


def _unwrap(action: str, bold: bool = False) -> str:
    action = _DECORATION.sub("", action.strip()).strip()
    if quoted := _QUOTED.fullmatch(action):
        return quoted[2].strip()
    return action.removesuffix("**").strip() if bold else action


def is_bare_command(text: str) -> bool:
    if "\n" in text:
        return False
    if _CALL.fullmatch(text):
        return True
    return len(text.split()) <= _MAX_BARE_WORDS and not _PROSE.search(text)
