"""Tells a model's reasoning from its answer, in the markers of each family of models."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from agentgym_roleagent.response.json_text import read_json


@dataclass(frozen=True, slots=True)
class _Markers:
    """Patterns. `closing` counts even alone, since a template may have done the opening."""

    opening: str
    closing: str
    end_of_part: str = "(?!)"
    """This ends other parts of a reply too, so it counts only after the opening."""


def _tags(name: str) -> _Markers:
    return _Markers(f"(?i:<{name}>)", f"(?i:</{name}>)")


_THINK = _tags("think(?:ing)?")
_FAMILIES = {
    "think": _THINK,
    "thought": _tags("thought"),
    "reasoning": _tags("reasoning"),
    "open_thoughts": _Markers(r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),
    "seed": _tags("seed:think"),
    "mistral": _Markers(r"\[THINK\]", r"\[/THINK\]"),
    "kimi": _Markers("◁think▷", "◁/think▷"),
    "cohere": _Markers(r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),
    "gemma": _Markers(r"<\|channel>(?:thought)?", r"<channel\|>"),
    "inkling": _Markers(r"<\|content_thinking\|>", "(?!)", r"<\|end_message\|>"),
    "granite": _Markers(
        r"\A\s*Here(?:'s| is) my thought process:", "(?!)", "Here(?:'s| is) my response:"
    ),
    "channels": _Markers(
        r"<\|channel\|>(?:analysis|commentary)<\|message\|>| ?to=self<\|message\|>",
        r"<\|channel\|>final(?: ?<\|constrain\|>\w{1,20})?<\|message\|>| ?to=user<\|message\|>",
        r"<\|end\|>|<\|eom\|>",
    ),
    # What is left of gpt-oss's channels when a server leaves out the special tokens.
    "bare_channels": _Markers(r"\Aanalysis(?=[A-Z<])", "assistantfinal", "assistantcommentary"),
}
# Prompts ask for reasoning "inside <think></think>", and models repeat those words as they reason.
_MENTION = r"(?:(?<=\S )|(?<=[`'\"]))<think></think>"
# A marker within a whole action is part of that action, as in a command that searches for one.
_WHOLE_ACTION = r"<(?P<tag>action|tool_call)>(?s:(?!</?(?P=tag)>).)*+</(?P=tag)>"
# Models also write these openings as plain prose, which nothing closes.
_ALSO_PROSE = ("thought", "reasoning", "granite")
_ANY_MARKER = "|".join(
    [
        f"(?P<mention>{_MENTION}|{_WHOLE_ACTION})",
        *(f"(?P<opens_{name}>{each.opening})" for name, each in _FAMILIES.items()),
        *(f"(?P<closes_{name}>{each.closing})" for name, each in _FAMILIES.items()),
        *(f"(?P<ends_{name}>{each.end_of_part})" for name, each in _FAMILIES.items()),
    ]
)
# A glance at how markers begin spares trying each of them at every character.
_MARKER = re.compile(rf"(?=[<\[◁]|\A| ?to=|Here|assistant)(?:{_ANY_MARKER})")
_FRAMING = re.compile(
    r"<\|start\|>assistant|<\|(?:end|return|message_model|content_text|end_message)\|>"
    r"|<\|(?:START|END)_(?:RESPONSE|TEXT)\|>|<\|(?:begin|end)_of_solution\|>"
)
# A ReAct prompt ends with the sign, so the first line lacks it.
_THINK_LINE = re.compile(
    r"^> ?think:(.*)|\A *think:((?:(?!<action>|Action:).)*)", re.IGNORECASE | re.MULTILINE
)


@dataclass(frozen=True, slots=True)
class Span:
    """Where a piece of reasoning lies, markers included, and its text without them."""

    start: int
    end: int
    text: str
    family: str
    closed: bool = True


@dataclass(frozen=True, slots=True)
class Parts:
    """A reply's closed `reasoning`, the `answer` outside it, and reasoning left `unfinished`."""

    reasoning: str
    answer: str
    unfinished: str
    has_closed: bool
    """Whether any reasoning came to its end. If so, the answer is surely no part of it."""


def split_reasoning(reply: str, *, finished: bool = False) -> Parts:
    """Take a reply apart. If it is known to be `finished`, it had its chance to close a marker.

    >>> split_reasoning("[THINK]Desks hold pens.[/THINK]go to desk 1").answer
    'go to desk 1'
    """
    spans = reasoning_spans(reply, finished=finished)
    starts = [0, *(span.end for span in spans)]
    ends = [*(span.start for span in spans), len(reply)]
    outside = (reply[start:end] for start, end in zip(starts, ends, strict=True))
    answer = _FRAMING.sub("", "\n".join(filter(None, outside)))
    closed = [span.text for span in spans if span.closed]
    closed += ["".join(found).strip() for found in _THINK_LINE.findall(answer)]
    return Parts(
        reasoning="\n".join(filter(None, closed)),
        answer=_THINK_LINE.sub("", answer),
        unfinished="".join(span.text for span in spans if not span.closed),
        has_closed=bool(closed),
    )


def reasoning_spans(reply: str, *, finished: bool = False) -> list[Span]:
    """The marked pieces of reasoning, in order. Only the last may be left open."""
    spans: list[Span] = []
    family, start, inside = "", 0, 0
    last = len(reply.rstrip())
    markers = list(_markers(reply))
    if markers and _is_json(reply):
        return []
    last_closing = {name: marker.start() for kind, name, marker in markers if kind != "opens"}
    for kind, name, marker in markers:
        if family:
            if kind != "opens" and name == family:
                spans.append(Span(start, marker.end(), reply[inside : marker.start()], family))
                family = ""
        elif kind == "opens":
            never_closed = last_closing.get(name, -1) < marker.start()
            may_be_prose = name in _ALSO_PROSE or not _begins_a_part(reply, marker.start())
            if not (finished and never_closed and may_be_prose):
                family, start, inside = name, marker.start(), marker.end()
        elif kind == "closes":
            # A template opened the reasoning, or the last closing was premature.
            begun = spans[-1].end if spans else 0
            # But small models also end with a stray closing just after their action's tag.
            if spans and marker.end() == last and reply[: marker.start()].rstrip().endswith(">"):
                begun = marker.start()
            text = _FRAMING.sub("", reply[begun : marker.start()])
            spans.append(Span(begun, marker.end(), text, name))
    if family:
        spans.append(Span(start, len(reply), reply[inside:], family, closed=False))
    return spans


def split_leading(reply: str, family: str | None = None) -> tuple[str, str]:
    """The reasoning that a reply begins with, and all the rest as it stands.

    Only the markers of a model's own `family` count, or with None, those that no prompt asks for.

    >>> split_leading("<think>Hm.</think> A <think> tag."), split_leading("<thought>Hm.</thought>")
    (('Hm.', 'A <think> tag.'), ('', '<thought>Hm.</thought>'))
    """
    thoughts, end = [], 0
    for span in reasoning_spans(reply):
        is_own = span.family == family if family else span.family not in _ALSO_PROSE
        if not is_own or _FRAMING.sub("", reply[end : span.start]).strip():
            break
        thoughts.append(span.text.strip())
        end = span.end
    rest = _FRAMING.sub("", reply[end:]).lstrip() if end else reply
    return "\n".join(filter(None, thoughts)), rest


def answer_of(reply: str | None, *, finished: bool = False) -> str:
    """What a role has answered, outside its reasoning.

    If the reply says that it was `cut_off`, and no reasoning has closed, then tags that follow
    prose are no answer: the model's template may have opened reasoning that is still going on.
    """
    parts = split_reasoning(reply or "", finished=finished)
    if getattr(reply, "cut_off", False) and not parts.has_closed:
        prose, tag, _ = parts.answer.partition("<")
        if tag and prose.strip():
            return ""
    return parts.answer


def opened_by(prompt: str) -> str:
    """The marker with which the end of a rendered prompt opens the reasoning, or "".

    >>> opened_by("<|im_start|>assistant\\n<think>\\n"), opened_by("<think>\\n\\n</think>\\n\\n")
    ('<think>', '')
    """
    end = len(prompt.rstrip())
    last = (marker for kind, _, marker in _markers(prompt) if kind == "opens")
    return next((marker[0] for marker in last if marker.end() == end), "")


def is_marker(token: str) -> bool:
    """Whether `token` does nothing but open or close reasoning."""
    return any(kind != "ends" and marker[0] == token for kind, _, marker in _markers(token))


def without_closing(reasoning: str) -> str:
    """Make `reasoning` safe to put in `<think>` tags."""
    once = re.sub(_THINK.closing, "", reasoning)
    # Taking one tag out may have joined the halves of another.
    return re.sub(_THINK.closing, " ", once)


def _begins_a_part(reply: str, at: int) -> bool:
    """Whether no sentence runs on into this place."""
    return reply[max(at - 2, 0) : at].strip(" ")[-1:] in ("", "\n", ">")


def _is_json(reply: str) -> bool:
    """A marker inside one of its strings is only text."""
    try:
        return isinstance(read_json(reply), dict | list)
    except (ValueError, RecursionError):
        return False


def _markers(text: str) -> Iterator[tuple[str, str, re.Match[str]]]:
    """What each marker does, its family, and where it is."""
    for marker in _MARKER.finditer(text):
        kind, _, family = str(marker.lastgroup).partition("_")
        if kind != "mention":
            yield kind, family, marker
