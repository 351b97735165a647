"""Mends a chat template, in Jinja, so that a server which loads the saved one gets the same text.

Trial conversations show what the template drops or refuses, and each such fault gets a step from
adaptations.jinja. A template with none stays as it is.
"""

import contextlib
import json
import string
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any

import jinja2

from agentgym_roleagent._support import common_start
from agentgym_roleagent.chat.in_words import HOW_TO_CALL, TOOLS_HEADING
from agentgym_roleagent.chat.messages import REASONING_KEYS
from agentgym_roleagent.conversation import Message, ToolCall
from agentgym_roleagent.response.reasoning import opened_by, reasoning_spans

REFUSALS = (jinja2.TemplateError, TypeError)
"""What a template raises at a conversation that it cannot write."""

_PARAMETERS = {"type": "object", "properties": {"code": {"type": "string", "description": "-"}}}
TOOL = {
    "type": "function",
    "function": {"name": "weigh_parcel", "description": "Weigh it.", "parameters": _PARAMETERS},
}
QUESTION, ANSWER = Message("user", "The question ends here"), Message("assistant", "The reply")
THOUGHT = "The thought"
_SYSTEM, _NEXT = Message("system", "The rules"), Message("user", "The next question")
_CALLS = tuple(ToolCall("weigh_parcel", {"code": f"AB{n}"}, f"call0000{n}") for n in (1, 2))
# Private characters, which mark the two ends of a reply until the whole text has been written.
_START, _END = "\ue000", "\ue001"


def with_results(message: Message) -> list[Message]:
    """The message, and a made-up result for each of its calls."""
    message = message.with_call_ids(1)
    return [message, *(Message("tool", f"Result {c.id[-1]}", call_id=c.id) for c in message.calls)]


def adapted(tokenizer: Any, arguments: Mapping[str, Any]) -> str:
    """The source of a template that has `arguments` as its defaults."""
    return _Adapter(tokenizer, arguments).source


class _Adapter:
    """Each step goes in front of the last, and so is tried on the template as it then stands."""

    def __init__(self, tokenizer: Any, arguments: Mapping[str, Any]) -> None:
        self._tokenizer, self._arguments = tokenizer, arguments
        self._body, self._steps = _own_source(tokenizer), ""
        self._keep_earlier_turns()
        self._alternate_roles()
        self._show_tools()
        self._place_reasoning()

    @property
    def source(self) -> str:
        defaults = "".join(
            f"{{%- if {name} is not defined -%}}{{%- set {name} = {_literal(value)} -%}}"
            "{%- endif -%}\n"
            for name, value in self._arguments.items()
        )
        steps = self._steps and _step("text") + self._steps
        # The empty expression keeps white space at the template's start from being stripped.
        return defaults + steps + ('{{ "" }}' if defaults or steps else "") + self._body

    def _add(self, name: str, **values: object) -> None:
        self._steps = _step(name, **values) + self._steps

    def _render(self, messages: Sequence[Message], *, prompt: bool = True) -> str:
        """It is "" if the template refuses them."""
        turns = [each.as_dict(as_json=False) for each in messages]
        for turn in turns:
            if thought := turn.get("reasoning_content"):
                turn |= dict.fromkeys(REASONING_KEYS, thought)
        tools = [TOOL] if any(each.calls for each in messages) else None
        options = {"tokenize": False, "add_generation_prompt": prompt, "tools": tools}
        with contextlib.suppress(*REFUSALS):
            apply = self._tokenizer.apply_chat_template
            return str(apply(turns, chat_template=self.source, **options))
        return ""

    def _place_reasoning(self) -> None:
        """gpt-oss refuses prose beside a call's reasoning, and Gemma 4 puts it after the result."""
        reasoned = [Message("assistant", "", THOUGHT, calls) for calls in ((), _CALLS[:1])]
        if not any(THOUGHT in self._render([QUESTION, each], prompt=False) for each in reasoned):
            return
        turn = Message("assistant", ANSWER.content, THOUGHT, _CALLS[:1])
        text = self._render([QUESTION, *with_results(turn)])
        misplaced = not text or text.find(ANSWER.content) > text.find("Result 1")
        if misplaced or "reasoning_content" not in self._body:
            self._add("reasoning_fields", prose_is_reasoning=misplaced)

    def _show_tools(self) -> None:
        text = self._render([QUESTION, *with_results(Message("assistant", calls=_CALLS[:1]))])
        offers_them = "Weigh it." in text and "Result 1" in text
        if offers_them and "AB1" in text:
            self._allow_several_calls()
        elif offers_them and "<tool_call>" in text:
            # SmolLM3 asks for such calls, and then leaves them out of its turns.
            self._add("calls_in_words")
        else:
            self._add("tools_in_words", heading=TOOLS_HEADING, how_to_call=HOW_TO_CALL)

    def _allow_several_calls(self) -> None:
        both = [QUESTION, *with_results(Message("assistant", calls=_CALLS))]
        if "AB2" in self._render(both):
            return
        one, steps = Message("assistant", calls=_CALLS[:1]), self._steps
        # The text of a call is what a reply with that call has, and a reply with words lacks.
        words = self._render([QUESTION, ANSWER], prompt=False)
        after = words.partition(ANSWER.content)[2]
        called = self._render([QUESTION, one], prompt=False).partition(QUESTION.content)[2]
        header = words.partition(QUESTION.content)[2].partition(ANSWER.content)[0]
        if called.startswith(header) and called.endswith(after):
            call = called.removeprefix(header).removesuffix(after)
            before_name, _, rest = call.partition("weigh_parcel")
            before_arguments, found, end = rest.partition(json.dumps(_CALLS[0].arguments))
            self._add(
                "calls_side_by_side",
                between_calls="" if before_name.startswith("<") else "\n",
                before_name=before_name,
                before_arguments=before_arguments,
                after_arguments=end,
            )
            if found and "Result 2" in self._render(both):
                return
        self._steps = steps
        self._add("a_turn_for_each_call")

    def _alternate_roles(self) -> None:
        def shows(*messages: Message) -> bool:
            text = self._render(messages)
            return all(each.content in text for each in messages)

        first, longer = (self._render([_SYSTEM, QUESTION, *rest]) for rest in ((), (ANSWER, _NEXT)))
        # Some templates move the system message to the latest question, which rewrites the past.
        in_place = 0 <= first.find(_SYSTEM.content) == longer.find(_SYSTEM.content)
        twice = shows(QUESTION, _NEXT)
        if not (in_place and twice and shows(_SYSTEM) and shows(QUESTION, ANSWER, _SYSTEM, _NEXT)):
            self._add(
                "alternating_roles", takes_a_system_message=in_place, takes_a_role_twice=twice
            )

    def _keep_earlier_turns(self) -> None:
        """Write a past turn with no reasoning as the model saw it, so that its tokens can stay."""
        prompt, later = self._render([QUESTION]), self._render([QUESTION, ANSWER, _NEXT])
        last = self._render([QUESTION, ANSWER], prompt=False)
        if ANSWER.content not in later or ANSWER.content not in last:
            return
        shared = common_start(prompt, later)
        header = shared.removeprefix(self._render([QUESTION], prompt=False))
        dropped = prompt.removeprefix(shared) if header != shared else ""
        thinking = _literal(self._arguments.get("enable_thinking"))
        condition, replacements = f"(enable_thinking | default(none)) == {thinking}", []
        if header and opened_by(dropped) and last.startswith(prompt):
            empty_block = last.removeprefix(shared).partition(ANSWER.content)[0]
            # The mark must not be taken for prose, which a template parts from the calls after it.
            replacements = [(_START + gap, _START) for gap in ("\n\n", "\n")]
            replacements += [(header + _START, header + empty_block)]
        elif header and reasoning_spans(dropped) and not opened_by(dropped):
            opening = dropped[: max(dropped.find("\n"), 0) or None]
            with_block = header + dropped
            replacements = [(header, with_block), (with_block + opening, header + opening)]
        # gpt-oss ends its last reply with one token, and an earlier one with another.
        elif "<|return|>" in last.partition(ANSWER.content)[2] and "<|return|>" not in later:
            condition, replacements = "true", [(f"{_END}<|end|>", "<|return|>")]
        if not replacements:
            return
        marks = [mark for mark in (_START, _END) if mark in replacements[0][0]]
        if marks:
            self._add(
                "marked_replies",
                start_mark=_START * (_START in marks),
                end_mark=_END * (_END in marks),
            )
        mended, unmarked = _replacing(replacements), _replacing([(mark, "") for mark in marks])
        self._body = (
            f"{{% set whole_text %}}{self._body.removesuffix(chr(10))}{{% endset %}}"
            f"{{{{ (whole_text{mended} if {condition} else whole_text){unmarked} }}}}"
        )


def _own_source(tokenizer: Any) -> str:
    source = tokenizer.chat_template
    if isinstance(source, dict):
        usual = source.get("default") or next(iter(source.values()))
        return f"{{% if tools %}}{source.get('tool_use', usual)}{{% else %}}{usual}{{% endif %}}"
    if source:
        return str(source)
    # A base model reads one message a line.
    begins = tokenizer.encode("a")[0] == tokenizer.bos_token_id
    return (
        "{{ bos_token }}" * bool(begins) + "{% for message in messages %}{{ message.content }}"
        '{{ eos_token if message.role == "assistant" }}{{ "\\n" }}{% endfor %}'
    )


def _step(name: str, **values: object) -> str:
    steps = (resources.files(__package__) / "adaptations.jinja").read_text(encoding="utf-8")
    text = steps.partition(f"\n## {name}\n")[2].partition("\n## ")[0].rstrip() + "\n"
    return string.Template(text).substitute({key: _literal(each) for key, each in values.items()})


def _replacing(pairs: Sequence[tuple[str, str]]) -> str:
    return "".join(f" | replace({_literal(old)}, {_literal(new)})" for old, new in pairs)


def _literal(value: object) -> str:
    return "none" if value is None else json.dumps(value, ensure_ascii=False)
