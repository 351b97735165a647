"""What a model is asked to be: the prompt for each role, and the reading of its reply."""

from agentgym_roleagent.roles.predictor import PredictionRequest, Predictor
from agentgym_roleagent.roles.situation import Situation

__all__ = ["PredictionRequest", "Predictor", "Situation"]
