"""`WorldInAgentReturns`."""

import warnings

import numpy as np
import torch
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from agentgym_roleagent.types import Floats
from agentgym_roleagent.wrappers import WorldInAgent


class WorldInAgentReturns(BaseCallback):
    """Makes PPO train on World-In-Agent's returns, R_t = G_t·(1 + R_pre).

    The rewards of each finished episode become r_t = R_t - gamma·R_{t+1}, whose discounted sum
    from step t is R_t. Steps of an episode that outlasts the rollout keep the env's rewards and
    bootstrap from the critic. `wia/credited_share` logs the share of steps that were rewritten.

    Args:
        verbose: SB3's argument of every callback. This one prints nothing at any level.
    """

    model: OnPolicyAlgorithm

    def _init_callback(self) -> None:
        if not isinstance(self.model, OnPolicyAlgorithm):
            raise TypeError(f"WorldInAgentReturns is for PPO; got {type(self.model).__name__}.")
        envs = self.training_env
        if not all(envs.env_is_wrapped(WorldInAgent)):
            raise ValueError("WorldInAgentReturns needs wrappers.WorldInAgent in each env.")
        if others := set(envs.get_attr("_gamma")) - {self.model.gamma}:
            raise ValueError(
                f"WorldInAgent has gamma={others.pop()} and the algorithm has "
                f"gamma={self.model.gamma}; give them the same."
            )

    def _on_rollout_start(self) -> None:
        self._finished: list[tuple[int, int, Floats]] = []

    def _on_step(self) -> bool:
        last_row = self.model.rollout_buffer.pos
        for env in np.flatnonzero(self.locals["dones"]).tolist():
            credit = self.locals["infos"][env].get("wia")
            if credit is None:
                raise ValueError(
                    "An episode ended unseen by WorldInAgent. Put the wrapper that ends episodes "
                    "inside it."
                )
            if not any(credit.predictions) and not np.isnan(credit.scores).all():
                warnings.warn(
                    "WorldInAgent got no predictions, so its returns are the plain ones. This "
                    "policy writes none: pass a predictor= that does.",
                    stacklevel=1,
                )
            self._finished.append((env, last_row, credit.returns))
        return True

    def _on_rollout_end(self) -> None:
        buffer, policy = self.model.rollout_buffer, self.model.policy
        credited = sum(_write_rewards(buffer, *episode) for episode in self._finished)
        with torch.no_grad():
            last_values = policy.predict_values(policy.obs_to_tensor(self.locals["new_obs"])[0])
        buffer.compute_returns_and_advantage(last_values, self.locals["dones"])
        self.logger.record("wia/credited_share", credited / buffer.rewards.size)


def _write_rewards(buffer: RolloutBuffer, env: int, last_row: int, returns: Floats) -> int:
    """Return how many of the episode's steps are in this buffer: it may have begun in another."""
    rewards = returns - buffer.gamma * np.append(returns[1:], 0.0)
    count = min(len(rewards), last_row + 1)
    buffer.rewards[last_row + 1 - count : last_row + 1, env] = rewards[-count:]
    return count
