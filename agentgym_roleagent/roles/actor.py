"""The acting prompt, and the form of reply that each of its styles asks for."""

import re
from dataclasses import dataclass
from typing import Self

from agentgym_roleagent.roles.predictor import prediction_instruction
from agentgym_roleagent.roles.situation import Situation, describe
from agentgym_roleagent.types import Response, TextEnv

STYLES = ("think", "action", "compact", "raw")

_INSTRUCTIONS = {
    "think": "Reason about what to do next inside <think></think>. Then give exactly one action",
    "action": "Give exactly one action",
}
_TAGGED = re.compile(r"<(search|answer)>[^<>]*</\1>")


@dataclass(frozen=True, slots=True)
class Guide:
    """What an env says about its actions."""

    text: str = ""
    actions_are_tags: bool = False

    @classmethod
    def of(cls, env: TextEnv) -> Self:
        base = env.unwrapped
        return cls(str(getattr(base, "action_guide", "")), getattr(base, "actions_are_tags", False))


def acting_prompt(
    situation: Situation, guide: Guide, style: str, history: int, predictions: int
) -> str:
    """The `compact` style has no instructions: it is for models fine-tuned on it."""
    if style == "compact":
        return describe(situation, history, compact=True)
    parts = [
        "You are an agent that completes a task in a text environment, one action at a time.",
        guide.text,
        describe(situation, history, compact=False),
    ]
    if situation.admissible_actions:
        parts.append("Admissible actions:\n" + "\n".join(situation.admissible_actions))
    parts.append(
        _INSTRUCTIONS[style] + ("." if guide.actions_are_tags else " inside <action></action>.")
    )
    if predictions:
        parts.append(f"After the action, {prediction_instruction(predictions)}")
    return "\n\n".join(filter(None, parts))


def write_reply(response: Response, style: str) -> str:
    if style in ("compact", "raw"):
        return response.command
    reasoning = f"<think>{response.reasoning}</think>" if style == "think" else ""
    if _TAGGED.fullmatch(response.command):
        return reasoning + response.command
    return f"{reasoning}<action>{response.command}</action>"
