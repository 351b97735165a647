"""GiGPO (Feng et al., arXiv 2505.10978): GRPO, and each step against those from the same state."""

from collections.abc import Sequence

from agentgym_roleagent import credit
from agentgym_roleagent.settings.training import AdvantageConfig
from agentgym_roleagent.trainers.algorithms import table
from agentgym_roleagent.types import Episode


def advantage(episodes: Sequence[Episode], settings: AdvantageConfig) -> list[list[float]]:
    keys = state_keys(episodes, settings)
    advantages = credit.step_advantages(
        **table.columns(episodes, settings),
        **table.weights(settings),
        states=[row if key is None else key for row, key in enumerate(keys)],
        prediction_returns=table.prediction_returns(episodes, settings),
        gamma=settings.gamma,
    )
    return table.by_episode(advantages, episodes)


def state_keys(episodes: Sequence[Episode], settings: AdvantageConfig) -> list[str | None]:
    """A step that the judge overrode is not the policy's, so it is in no state group."""
    pairs = zip(table.steps_of(episodes), table.states(episodes, settings), strict=False)
    return [None if step.edited else key for step, key in pairs]
