"""Similarity, returns and advantages, as pure functions. docs/methods.md has the equations."""

from agentgym_roleagent.credit.advantages import step_advantages
from agentgym_roleagent.credit.g2po import g2po_advantages
from agentgym_roleagent.credit.graphgpo import graphgpo_advantages
from agentgym_roleagent.credit.hgpo import hgpo_advantages
from agentgym_roleagent.credit.returns import discounted_returns, prediction_returns
from agentgym_roleagent.credit.similarity import cluster_states, lms

__all__ = [
    "cluster_states",
    "discounted_returns",
    "g2po_advantages",
    "graphgpo_advantages",
    "hgpo_advantages",
    "lms",
    "prediction_returns",
    "step_advantages",
]
