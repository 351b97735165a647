"""The acting prompt, and the form of reply that each of its styles asks for."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from agentgym_roleagent.response.tool_replies import message_for
from agentgym_roleagent.roles.predictor import prediction_instruction
from agentgym_roleagent.roles.situation import Situation, describe
from agentgym_roleagent.types import Response, TextEnv

STYLES = ("think", "action", "compact", "brief", "raw", "tools")
COMPACT_STYLES = ("compact", "brief")

_INSTRUCTIONS = {
    "think": "Reason about what to do next inside <think></think>. Then give exactly one action",
    "action": "Give exactly one action",
}
_TAGGED = re.compile(r"<(search|answer)>[^<>]*</\1>")


@dataclass(frozen=True, slots=True)
class Guide:
    """What an env says about its actions, and how its observations are shortened."""

    text: str = ""
    actions_are_tags: bool = False
    shorten: Callable[[str], str] = str

    @classmethod
    def of(cls, env: TextEnv) -> Self:
        base = env.unwrapped
        return cls(
            str(getattr(base, "action_guide", "")),
            getattr(base, "actions_are_tags", False),
            getattr(base, "shorten", str),
        )


def acting_prompt(
    situation: Situation, guide: Guide, style: str, history: int, predictions: int
) -> str:
    """The compact styles have no instructions: they are for models fine-tuned on them."""
    if style == "brief":
        situation = replace(situation, observation=guide.shorten(situation.observation))
    if style in COMPACT_STYLES:
        return describe(situation, history, compact=True)
    parts = [
        "You are an agent that completes a task in a text environment, one action at a time.",
        guide.text,
        describe(situation, history, compact=False),
        _on_offer(situation),
        _INSTRUCTIONS[style] + ("." if guide.actions_are_tags else " inside <action></action>."),
    ]
    if predictions:
        parts.append(f"After the action, {prediction_instruction(predictions)}")
    return "\n\n".join(filter(None, parts))


def next_message(situation: Situation, guide: Guide, style: str) -> str:
    """What a conversation adds after a reply. The task and the instructions are in its first."""
    if style in COMPACT_STYLES:
        return guide.shorten(situation.observation) if style == "brief" else situation.observation
    return f"Observation: {situation.observation}\n\n{_on_offer(situation)}".rstrip()


def _on_offer(situation: Situation) -> str:
    listed = "\n".join(situation.admissible_actions)
    return listed and f"Admissible actions:\n{listed}"


def write_reply(response: Response, style: str) -> str:
    if style == "tools":
        return message_for(response).text
    if style in (*COMPACT_STYLES, "raw"):
        return response.command
    reasoning = f"<think>{response.reasoning}</think>" if style == "think" else ""
    if _TAGGED.fullmatch(response.command):
        return reasoning + response.command
    return f"{reasoning}<action>{response.command}</action>"
