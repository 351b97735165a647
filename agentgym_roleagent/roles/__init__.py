"""What a model is asked to be: the prompt for each role, and the reading of its reply."""

from agentgym_roleagent.roles.analyst import Analyst
from agentgym_roleagent.roles.predictor import PredictionRequest, Predictor
from agentgym_roleagent.roles.situation import Situation

__all__ = ["Analyst", "PredictionRequest", "Predictor", "Situation"]
