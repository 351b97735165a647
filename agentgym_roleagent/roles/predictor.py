"""The predictor of World-In-Agent: says what will be observed after an action."""

from collections.abc import Sequence
from dataclasses import dataclass

from agentgym_roleagent.chat.messages import user_turn
from agentgym_roleagent.llm.interfaces import ChatModel
from agentgym_roleagent.response import split_predictions
from agentgym_roleagent.response.reasoning import answer_of
from agentgym_roleagent.roles.situation import Situation, describe


@dataclass(frozen=True, slots=True)
class PredictionRequest:
    """Asks a predictor what will be observed after one step.

    Attributes:
        situation: All that the agent had seen before the step.
        command: The command that it then executed.
        horizon: How many observations to predict.
    """

    situation: Situation
    command: str
    horizon: int


class Predictor:
    """Asks a chat model for predictions; pass it to `WorldInAgent(predictor=...)`.

    Args:
        chat_model: The `llm.ChatModel` to ask.
        history: How many of the latest turns a prompt shows.
        compact: Use one line with no instructions, for a model fine-tuned on that form.
    """

    def __init__(self, chat_model: ChatModel, *, history: int = 2, compact: bool = False) -> None:
        self._chat_model = chat_model
        self._history = history
        self._compact = compact

    def __call__(self, requests: Sequence[PredictionRequest]) -> list[tuple[str, ...]]:
        """Return the predicted observations for each of `requests`, the nearest first."""
        prompts = [prediction_prompt(each, self._history, self._compact) for each in requests]
        replies = self._chat_model.chat([user_turn(prompt) for prompt in prompts])
        return [read_predictions(reply) for reply in replies]


def read_predictions(reply: str) -> tuple[str, ...]:
    return split_predictions(answer_of(reply))[1]


def prediction_prompt(request: PredictionRequest, history: int, compact: bool) -> str:
    seen = describe(request.situation, history, compact=compact)
    opening = "" if compact else "An agent is completing a task in a text environment.\n\n"
    return opening + seen + prediction_question(request, compact)


def prediction_question(request: PredictionRequest, compact: bool) -> str:
    """The question, to follow what the agent has seen."""
    if compact:
        return f" | predict {request.command}"
    return (
        f"\n\nThe agent now takes this action: {request.command or '(none)'}\n\n"
        f"In the environment's own words, {prediction_instruction(request.horizon)}"
    )


def prediction_instruction(horizon: int) -> str:
    if horizon == 1:
        return "write the observation that you expect next inside <predict></predict>."
    return (
        f"write the next {horizon} observations that you expect, in order, each inside its own "
        "<predict></predict>."
    )
