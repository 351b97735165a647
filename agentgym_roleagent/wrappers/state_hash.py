"""`StateHash`."""

from typing import Any

from agentgym_roleagent._support import check_choice, digest
from agentgym_roleagent.credit.similarity import StateClusters
from agentgym_roleagent.roles.situation import admissible_actions
from agentgym_roleagent.types import ResetResult, StepResult, TextEnv
from agentgym_roleagent.wrappers.base import TextWrapper, raw_observation


class StateHash(TextWrapper):
    """Adds `info["state_hash"]`, which names the state just reached, for GiGPO's state groups.

    Args:
        key: `observation` hashes the text. `state` hashes the env's `state_key()`, so that every
            "Nothing happens." is not one state. `choices` hashes the text with the admissible
            actions, and an invalid step keeps the hash before it. `finest` is `state` if the env
            has one, and otherwise `choices`. `similarity` hashes the first observation of this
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
        check_choice("key", key, ("observation", "choices", "state", "finest", "similarity"))
        if key == "state" and not env.has_wrapper_attr("state_key"):
            raise ValueError(f"key='state' needs an env with state_key(), and {env} has none.")
        super().__init__(env, key=key, threshold=threshold)
        if key == "finest":
            key = "state" if env.has_wrapper_attr("state_key") else "choices"
        self._key, self._hash = key, ""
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
        self._hash = self._hash_of(observation, info)
        return observation, {**info, "state_hash": self._hash}

    def step(self, action: str) -> StepResult:
        observation, reward, terminated, truncated, info = self._step_env(action)
        if self._key != "choices" or info.get("valid", True):
            self._hash = self._hash_of(observation, info)
        return observation, float(reward), terminated, truncated, {**info, "state_hash": self._hash}

    def _hash_of(self, observation: str, info: dict[str, Any]) -> str:
        state = raw_observation(observation, info)
        if self._key == "choices":
            return digest(state, sorted(admissible_actions(info)))
        if self._key == "state":
            state = self.env.get_wrapper_attr("state_key")()
        elif self._key == "similarity":
            state = self._clusters.founder(state)
        return digest(state)
