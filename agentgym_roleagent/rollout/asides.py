"""The roles of a policy that plays in conversations. Each asks within the episode's own."""

from collections.abc import Sequence

from agentgym_roleagent.llm.interfaces import Messages, Reply
from agentgym_roleagent.roles.decision import Decision
from agentgym_roleagent.roles.judge import Judge, judge_aside
from agentgym_roleagent.roles.predictor import PredictionRequest, prediction_aside, read_predictions
from agentgym_roleagent.roles.reviser import Reviser, reviser_aside
from agentgym_roleagent.rollout.agent import Agent


def predict(
    agent: Agent, compact: bool, requests: Sequence[PredictionRequest]
) -> list[tuple[str, ...]]:
    questions = [(len(each.situation.turns), prediction_aside(each, compact)) for each in requests]
    # As plain text, so that the whole predictions in a reply that was cut off still count.
    return [read_predictions(str(reply)) for reply in agent.ask(questions)]


def editing_roles(agent: Agent, max_new_tokens: int) -> dict[str, Judge | Reviser]:
    """As arguments of `EditAct`."""
    now = _AtThisStep(agent, max_new_tokens)
    return {"judge": _Judge(now), "reviser": _Reviser(now)}


class _AtThisStep:
    def __init__(self, agent: Agent, max_new_tokens: int) -> None:
        self._agent, self._max_new_tokens = agent, max_new_tokens

    def chat(self, conversations: Sequence[Messages]) -> list[Reply]:
        questions = [(-1, message["content"]) for [message] in conversations]
        return self._agent.ask(questions, self._max_new_tokens, temperature=0, editing=True)


class _Judge(Judge):
    def _prompt(self, decision: Decision) -> str:
        return judge_aside(decision, self._max_characters)


class _Reviser(Reviser):
    def _prompt(self, decision: Decision) -> str:
        return reviser_aside(decision, self._max_characters)
