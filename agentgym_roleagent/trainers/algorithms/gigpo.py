"""GiGPO (Feng et al., arXiv 2505.10978): GRPO, and each step against those from the same state."""

from collections.abc import Sequence

from agentgym_roleagent import credit
from agentgym_roleagent.runs.config import AdvantageConfig
from agentgym_roleagent.trainers.algorithms.grpo import group_relative
from agentgym_roleagent.types import Episode


def advantage(episodes: Sequence[Episode], settings: AdvantageConfig) -> list[list[float]]:
    keys = state_keys(episodes, settings)
    states = [row if key is None else key for row, key in enumerate(keys)]
    weight = 1.0 if settings.state_weight is None else settings.state_weight
    return group_relative(episodes, settings, states, weight)


def state_keys(episodes: Sequence[Episode], settings: AdvantageConfig) -> list[str | None]:
    """A step that the judge overrode is not the policy's, so it is in no state group."""
    steps = [step for episode in episodes for step in episode.steps]
    keys: Sequence[str | None] = [step.state_hash for step in steps]
    if settings.state_key == "similarity":
        observations = [step.observation for step in steps]
        keys = credit.cluster_states(observations, threshold=settings.similarity_threshold)
    return [None if step.edited else key for step, key in zip(steps, keys, strict=True)]
