"""Reads a model's text: its reasoning, its action or tool calls, and its predictions.

Reading takes time linear in the text, whatever it holds. So a pattern that searches must stop at
the next place where it could begin, or else always succeed.
"""

from agentgym_roleagent.response.parsing import parse_response
from agentgym_roleagent.response.predictions import split_predictions as split_predictions
from agentgym_roleagent.response.predictions import tag_predictions as tag_predictions

__all__ = ["parse_response"]
