"""Finds the action in what a model wrote outside its reasoning."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from agentgym_roleagent.response import call_syntax, tool_calls
from agentgym_roleagent.response.observations import before_observation
from agentgym_roleagent.response.tool_schemas import Tools

_FLAGS = re.IGNORECASE | re.DOTALL


def _until(tags: str) -> str:
    return rf"(?:(?!<(?:{tags})>).)*?"


# The last opening tag before the closing one counts, so prose may mention the tag.
_ACTION = re.compile(rf"<action>(?!\s*</action>)({_until('action')})</action>", _FLAGS)
# Search envs take these whole, tags and all, as their commands.
_TAGGED_COMMAND = re.compile(rf"(<(search|answer)>{_until('search|answer')}</\2>)", _FLAGS)
_PASSAGES = re.compile(rf"<information>{_until('information')}</information>", _FLAGS)
_ANY_TAG = re.compile(r"<action>|</search>|</answer>", re.IGNORECASE)
_ANY_LABEL = re.compile(r"^[^\w\n]*+action(?: \d+)?[^\w:]*+:", re.IGNORECASE | re.MULTILINE)
_THOUGHT = re.compile(r"^[-*# \t]*+thought(?: \d+)?\**:.*", re.IGNORECASE | re.MULTILINE)

_LABEL = r"action(?:_choice| \d+)?[ \t]*+\**+:\**+\s*+"
_VALUE = r"(```\w*\n(?s:.*?)```|(?!```\w*$)(?!\w+(?: \d+)?: ).+)"
_LABELLED, _AFTER_A_SENTENCE, _AFTER_THE_SIGN = (
    re.compile(start + _VALUE, re.IGNORECASE | re.MULTILINE)
    for start in (rf"^[-*# \t]*+(?:next |final )?{_LABEL}", rf"[.!?] {_LABEL}", r"^> ")
)
_DECORATION = re.compile(rf"\A{_LABEL}|action_parameters:\s*\{{\}}\Z|</action>\Z", re.IGNORECASE)
_QUOTED = re.compile(r"(```|\*\*|['\"`])(?:(?<=```)\w*\n)?((?:(?!\1).)+)\1", re.DOTALL)
_LANGUAGES = (
    r"\w*(?:bash|shell)\w*|(?:z|k|fi)?sh|console|terminal|cmd|bat|pwsh|ps1|i?python3?|py|tool_code"
)
_CODE = re.compile(
    rf"```[ \t]*+({_LANGUAGES})[ \t]*+\r?\n((?:(?!```).)*+)```", re.IGNORECASE | re.DOTALL
)
_ANY_CODE = re.compile(r"```([^\n`]*+)\n((?:(?!```).)*+)(?:```|\Z)", re.DOTALL)

_CALL = re.compile(r"\w+\[.*\]|\w+\(.*\)")
_PROSE = re.compile(
    r"[<>\[\]]|[.,:!?] |[,:!?]$|^(?:Let|The|To) |\b(?:I|[Ww]e)[ ']| (?:the|an|to|and|is)$"
)
_MAX_BARE_WORDS = 12


@dataclass(frozen=True, slots=True)
class Action:
    """A `command`, and where it was written."""

    start: int
    end: int
    command: str
    is_delimited: bool = True
    """Whether the text shows where it ends. A line may have been cut short."""


def find_action(text: str) -> Action | None:
    """The first action in the most explicit form that `text` uses. A bare command is not sought."""
    # ReAct's thoughts may weigh actions, but often the action is on the same line.
    thoughtless = _THOUGHT.sub(_blank, text)
    found = _first_action(thoughtless) if thoughtless != text else None
    if found and _THOUGHT.search(text, found.start, found.end) is None:
        return found
    return _first_action(text)


def tagged_actions(text: str) -> list[Action]:
    """All that are in `<action>` tags."""
    return list(_matches(_ACTION, text))


def explicit_actions(text: str) -> list[Action]:
    """All that are in tags, in a call's markers or on an `Action:` line, by where they end."""
    forms = (_ACTION, _TAGGED_COMMAND, _LABELLED, _AFTER_A_SENTENCE)
    found = [action for form in forms for action in _matches(form, text)]
    found += map(_called, tool_calls.marked_calls(text))
    return sorted(found, key=lambda action: (action.end, -action.start))


def find_calls(text: str, tools: Tools | None = None) -> list[tool_calls.Block]:
    """The tool calls in `text`, up to any observation that the agent has invented."""
    blocks = tool_calls.marked_calls(text, tools)
    if not blocks and not names_an_action(text):
        blocks = tool_calls.unmarked_calls(text, tools)
    if not blocks:
        return []
    # An action in another form may have come first.
    earlier = (each.end for each in explicit_actions(text) if each.start < blocks[0].start)
    end = len(before_observation(text, next(earlier, blocks[0].end)))
    return [block for block in blocks if block.start < end]


def find_code(text: str) -> list[re.Match[str]]:
    """Blocks of shell or Python, up to an invented observation: each a language and its code."""
    first = _CODE.search(text)
    return list(_CODE.finditer(before_observation(text, first.end()))) if first else []


def every_command(text: str, tools: Tools | None, *, with_code: bool) -> list[str]:
    """All that `text` has in any form, also after an invented observation, in order.

    Blocks of code count only `with_code`, since an agent that has tools only quotes code.
    """
    found: list[tuple[int, list[str]]] = []

    def take(spans: list[tuple[int, int, list[str]]]) -> None:
        """What one form has read is blanked, so that no other reads it again."""
        nonlocal text
        pieces, position = [], 0
        for start, end, commands in spans:
            found.append((start, commands))
            pieces += [text[position:start], " " * (end - start)]
            position = end
        text = "".join([*pieces, text[position:]])

    def take_form(form: re.Pattern[str]) -> None:
        take([(each.start, each.end, [each.command]) for each in _matches(form, text)])

    def take_calls(blocks: list[tool_calls.Block]) -> None:
        take([(block.start, block.end, block.commands) for block in blocks])

    take_form(_ACTION)
    take_calls(tool_calls.calls_between_markers(text, tools))
    take_calls(tool_calls.calls_under_action_input(text))
    take_form(_TAGGED_COMMAND)
    take_calls(tool_calls.unmarked_calls(text, tools))
    take_form(_LABELLED)
    if with_code and _CODE.search(text):
        # Once a turn runs code, a block in any language may be run too.
        take([(*each.span(), [each[2].rstrip()]) for each in _ANY_CODE.finditer(text)])
    return [command for _, commands in sorted(found) for command in commands]


def names_an_action(text: str) -> bool:
    """Whether `text` has an action's tag or label, whole or not."""
    return bool(_ANY_TAG.search(text)) or has_action_label(text)


def has_action_label(text: str) -> bool:
    """Whether a line begins as ReAct's `Action:` does."""
    return bool(_ANY_LABEL.search(text))


def is_bare_command(text: str) -> bool:
    """Whether `text` is a call, or a few words that do not read as a sentence."""
    if "\n" in text:
        return False
    if _CALL.fullmatch(text):
        return True
    return len(text.split()) <= _MAX_BARE_WORDS and not _PROSE.search(text)


def _first_action(text: str) -> Action | None:
    # After an <action> that holds nothing or never closes, no other form was meant as one.
    if "<action>" in text.lower():
        return next(_matches(_ACTION, text), None)
    if labelled := _LABELLED.search(text):
        text = before_observation(text, labelled.end())
    # What a search showed is not the agent's own, even when the agent repeats it.
    own = _PASSAGES.sub(_blank, text)
    tagged = next(_matches(_TAGGED_COMMAND, own), None)
    calls = (each for each in find_calls(text) if own[each.start] == text[each.start])
    call = next(calls, None)
    if call and not _has_no_input(call) and not (tagged and tagged.start < call.start):
        return _called(call)
    lines = (_LABELLED, _AFTER_A_SENTENCE, _AFTER_THE_SIGN)
    return tagged or next((action for form in lines for action in _matches(form, text)), None)


def _has_no_input(block: tool_calls.Block) -> bool:
    """An agent that is used to tools may write a plain command so."""
    return block.form == "action input" and block.body.lower() in ("", "none", "n/a")


def _called(block: tool_calls.Block) -> Action:
    if not block.calls:
        return Action(block.start, block.end, "")
    command = block.commands[0]
    is_guessed = not all(isinstance(value, str) for value in block.calls[0][1].values())
    if is_guessed and call_syntax.has_untyped_values(block.body):
        # Only the env knows whether its tool takes "12" or 12.
        command = block.body
    is_free_text = block.form == "action input" and not block.body.endswith("}")
    return Action(block.start, block.end, command, is_delimited=not is_free_text)


def _matches(form: re.Pattern[str], text: str) -> Iterator[Action]:
    for found in form.finditer(text):
        command = _unwrap(found[1], bold=found[0].startswith("**"))
        yield Action(*found.span(), command, is_delimited=form in (_ACTION, _TAGGED_COMMAND))


def _blank(found: re.Match[str]) -> str:
    return " " * len(found[0])


def _unwrap(action: str, bold: bool = False) -> str:
    action = _DECORATION.sub("", action.strip()).strip()
    if quoted := _QUOTED.fullmatch(action):
        return quoted[2].strip()
    return action.removesuffix("**").strip() if bold else action
