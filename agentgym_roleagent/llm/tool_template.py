"""Offers tools to a local model through its chat template."""

import itertools
import json
from collections.abc import Callable
from typing import Any

import jinja2

from agentgym_roleagent.llm.interfaces import Messages, user_turn
from agentgym_roleagent.llm.tool_messages import as_native, offering, tools_of
from agentgym_roleagent.response.tool_replies import with_calls

_TRIAL_TOOL = {
    "name": "weigh_parcel",
    "description": "Weigh it.",
    "parameters": {
        "type": "object",
        "properties": {"code": {"type": "string", "description": "Its label."}},
    },
}
_ASKED = (offering([{"type": "function", "function": _TRIAL_TOOL}]), *user_turn("Begin."))


class ToolTemplate:
    """`apply` is the template, and `plain` breaks up the control tokens in a role's text."""

    def __init__(self, apply: Callable[..., str], plain: Callable[[str, str], str]) -> None:
        self._apply, self._plain = apply, plain

    def works(self) -> bool:
        """Whether it shows a tool, a call and its result. Many templates silently drop them."""
        call = with_calls("", [("weigh_parcel", {"code": "AB12"})])
        try:
            offer, whole = self.render(_ASKED), self.render(_answered(call, ["35 grams"]))
        except (jinja2.TemplateError, TypeError):
            return False
        return "weigh_parcel" in offer and "AB12" in whole and "35 grams" in whole

    def render(self, messages: Messages) -> str:
        turns = as_native(messages, as_json=False)
        for turn in turns:
            turn["content"] = self._plain(turn["content"], turn["role"])
            if "tool_calls" in turn:
                turn["tool_calls"] = self._plain_json(turn["tool_calls"])
        return self._apply(turns, tools=self._plain_json(tools_of(messages)) or None)

    def from_reply_on(self, reply: str) -> str:
        """The template's text for a reply that has calls, and for whatever follows it."""
        whole = self.render(_answered(reply, ["Done."] * reply.count("</tool_call>")))
        # Some open the reasoning in a prompt, and leave that out of a past turn.
        pairs = zip(self.render(_ASKED), whole, strict=False)
        return whole[len([*itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)]) :]

    def _plain_json(self, value: object) -> Any:
        return json.loads(self._plain(json.dumps(value, ensure_ascii=False), "user"))


def _answered(reply: str, results: list[str]) -> Messages:
    answers = ({"role": "tool", "content": result} for result in results)
    return [*_ASKED, {"role": "assistant", "content": reply}, *answers]
