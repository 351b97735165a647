"""The acting prompt, and the form of reply that each of its styles asks for."""

from agentgym_roleagent.roles.predictor import prediction_instruction
from agentgym_roleagent.roles.situation import Situation, describe
from agentgym_roleagent.types import Response

STYLES = ("think", "action", "compact")

_INSTRUCTIONS = {
    "think": (
        "Reason about what to do next inside <think></think>. "
        "Then give exactly one action inside <action></action>."
    ),
    "action": "Give exactly one action inside <action></action>.",
}


def acting_prompt(situation: Situation, style: str, history: int, predictions: int) -> str:
    """The `compact` style has no instructions: it is for models fine-tuned on it."""
    if style == "compact":
        return describe(situation, history, compact=True)
    parts = [
        "You are an agent that completes a task in a text environment, one action at a time.",
        describe(situation, history, compact=False),
    ]
    if situation.admissible_actions:
        parts.append("Admissible actions:\n" + "\n".join(situation.admissible_actions))
    parts.append(_INSTRUCTIONS[style])
    if predictions:
        parts.append(f"After the action, {prediction_instruction(predictions)}")
    return "\n\n".join(parts)


def write_reply(response: Response, style: str) -> str:
    if style == "compact":
        return response.command
    reasoning = f"<think>{response.reasoning}</think>" if style == "think" else ""
    return f"{reasoning}<action>{response.command}</action>"
