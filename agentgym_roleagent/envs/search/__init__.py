"""Question answering with a search engine, in the setting of Search-R1 (Jin et al., 2025)."""

from agentgym_roleagent.envs.search.env import SearchQAEnv
from agentgym_roleagent.envs.search.passages import Passage, Retriever

__all__ = ["Passage", "Retriever", "SearchQAEnv"]
