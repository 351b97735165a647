"""What a model is asked to be: the prompt for each role, and the reading of its reply."""

from agentgym_roleagent.roles.analyst import Analyst
from agentgym_roleagent.roles.decision import Decision
from agentgym_roleagent.roles.judge import Judge
from agentgym_roleagent.roles.predictor import PredictionRequest, Predictor
from agentgym_roleagent.roles.reviser import Reviser
from agentgym_roleagent.roles.situation import Situation

__all__ = ["Analyst", "Decision", "Judge", "PredictionRequest", "Predictor", "Reviser", "Situation"]
