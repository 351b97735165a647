"""Gymnasium wrappers. Each works alone on any env whose observations and actions are text."""

from agentgym_roleagent.wrappers.agent_in_world import AgentInWorld
from agentgym_roleagent.wrappers.edit_act import EditAct
from agentgym_roleagent.wrappers.hindsight import Hindsight
from agentgym_roleagent.wrappers.offer_spans import OfferSpans
from agentgym_roleagent.wrappers.parse_reply import ParseReply
from agentgym_roleagent.wrappers.prediction_bonus import PredictionBonus
from agentgym_roleagent.wrappers.prompt import Prompt
from agentgym_roleagent.wrappers.record_episodes import RecordEpisodes
from agentgym_roleagent.wrappers.stack import wrap
from agentgym_roleagent.wrappers.state_hash import StateHash
from agentgym_roleagent.wrappers.world_in_agent import WorldInAgent

__all__ = [
    "AgentInWorld",
    "EditAct",
    "Hindsight",
    "OfferSpans",
    "ParseReply",
    "PredictionBonus",
    "Prompt",
    "RecordEpisodes",
    "StateHash",
    "WorldInAgent",
    "wrap",
]
