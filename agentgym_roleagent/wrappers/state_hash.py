"""`StateHash`."""

from typing import Any

from agentgym_roleagent._support import check_choice, digest
from agentgym_roleagent.credit.similarity import StateClusters
from agentgym_roleagent.types import ResetResult, StepResult, TextEnv
from agentgym_roleagent.wrappers.base import TextWrapper, raw_observation


class StateHash(TextWrapper):
    """Adds `info["state_hash"]`, which names the state just reached, for GiGPO's state groups.

    Args:
        key: `observation` hashes the text. `state` hashes the env's `state_key()`, so that every
            "Nothing happens." is not one state. `similarity` hashes the first observation of this
            task that was at least `threshold` alike, among those this wrapper has seen; for a
            group spread over several envs, use `credit.cluster_states`.
        threshold: For the `similarity` key, the least `credit.lms` at which two texts are alike.

    >>> import gymnasium
    >>> env = StateHash(gymnasium.make("RoleAgent-ALFWorld-v0", split="generated/test"), "state")
    >>> start = env.reset(seed=0)[1]["state_hash"]
    >>> env.step("look")[4]["state_hash"] == start
    True
    """

    def __init__(self, env: TextEnv, key: str = "observation", *, threshold: float = 0.9) -> None:
        check_choice("key", key, ("observation", "state", "similarity"))
        if key == "state" and not env.has_wrapper_attr("state_key"):
            raise ValueError(f"key='state' needs an env with state_key(), and {env} has none.")
        super().__init__(env, key=key, threshold=threshold)
        self._key = key
        self._threshold = threshold
        self._clusters = StateClusters(threshold)
        self._task: str | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        observation, info = self.env.reset(seed=seed, options=options)
        task = info.get("task_id", raw_observation(observation, info))
        if task != self._task:
            self._task, self._clusters = task, StateClusters(self._threshold)
        return observation, self._with_hash(observation, info)

    def step(self, action: str) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, float(reward), terminated, truncated, self._with_hash(observation, info)

    def _with_hash(self, observation: str, info: dict[str, Any]) -> dict[str, Any]:
        state = raw_observation(observation, info)
        if self._key == "state":
            state = self.env.get_wrapper_attr("state_key")()
        elif self._key == "similarity":
            state = self._clusters.founder(state)
        return {**info, "state_hash": digest(state)}
