"""The roles of a policy that plays in conversations. Each asks within the episode's own."""

from collections.abc import Sequence

from agentgym_roleagent.conversation import Messages
from agentgym_roleagent.llm.batcher import wait_for
from agentgym_roleagent.response.reply import Reply
from agentgym_roleagent.roles.decision import Decision
from agentgym_roleagent.roles.judge import Judge, judge_question
from agentgym_roleagent.roles.predictor import (
    PredictionRequest,
    prediction_question,
    read_predictions,
)
from agentgym_roleagent.roles.reviser import Reviser, reviser_question
from agentgym_roleagent.rollout.local_player import LocalPlayer


def predict(
    agent: LocalPlayer, compact: bool, requests: Sequence[PredictionRequest]
) -> list[tuple[str, ...]]:
    questions = [
        (len(each.situation.turns), prediction_question(each, compact)) for each in requests
    ]
    # As plain text, so that the whole predictions in a reply that was cut off still count.
    return [read_predictions(str(reply)) for reply in wait_for(agent.ask(questions))]


def editing_roles(agent: LocalPlayer, max_new_tokens: int) -> dict[str, Judge | Reviser]:
    """As arguments of `EditAct`."""
    now = _AtThisStep(agent, max_new_tokens)
    return {"judge": _Judge(now), "reviser": _Reviser(now)}


class _AtThisStep:
    def __init__(self, agent: LocalPlayer, max_new_tokens: int) -> None:
        self._agent, self._max_new_tokens = agent, max_new_tokens

    def chat(self, conversations: Sequence[Messages]) -> list[Reply]:
        questions = [(-1, message["content"]) for [message] in conversations]
        asking = self._agent.ask(questions, self._max_new_tokens, temperature=0, purpose="judging")
        return wait_for(asking)


class _Judge(Judge):
    def _prompt(self, decision: Decision) -> str:
        return judge_question(decision, self._max_characters)


class _Reviser(Reviser):
    def _prompt(self, decision: Decision) -> str:
        return reviser_question(decision, self._max_characters)
