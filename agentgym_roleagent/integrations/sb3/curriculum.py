"""`SharedCurriculum`."""

from collections.abc import Iterable, Sequence

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.curriculum import Curriculum
from agentgym_roleagent.wrappers import AgentInWorld


class SharedCurriculum(VecEnvWrapper):
    """Makes the `AgentInWorld` of every env follow one curriculum, kept in this process.

    A vector env resets by itself, so each env is handed its task one episode ahead.

    Args:
        venv: An SB3 vector env, with an `AgentInWorld` in each of its envs.
        curriculum: The one to follow. The default is the first env's, or a copy if that is in a
            subprocess.
    """

    def __init__(self, venv: VecEnv, curriculum: Curriculum | None = None) -> None:
        if not isinstance(venv, VecEnv):
            raise TypeError(f"SharedCurriculum wraps an SB3 vector env; got {venv!r:.80}.")
        if not all(venv.env_is_wrapped(AgentInWorld)):
            raise ValueError("SharedCurriculum needs wrappers.AgentInWorld in each of its envs.")
        if not isinstance(curriculum, Curriculum | None):
            raise TypeError(f"curriculum must be a Curriculum; got {curriculum!r:.80}.")
        super().__init__(venv)
        self.curriculum: Curriculum = curriculum or venv.get_attr("curriculum", 0)[0]
        # Asking each env for its curriculum would send a whole copy down every pipe.
        task_ids = [task.id for task in self.curriculum.tasks]
        strangers_by_env = venv.env_method("_follow_outside_curriculum", task_ids)
        # Any list of ids is greater than an empty one.
        strangers = max(strangers_by_env)
        if strangers:
            raise ValueError(
                f"An env lacks {len(strangers)} of the curriculum's tasks, such as "
                f"{strangers[0]!r}. The envs that share a curriculum must have the same tasks."
            )
        self._rng = np.random.default_rng()

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        if seed is not None:
            self._rng = np.random.default_rng(derive_seed(seed, "curriculum"))
        return self.venv.seed(seed)

    def reset(self) -> VecEnvObs:
        self._queue_tasks(range(self.num_envs))
        observations = self.venv.reset()
        self._queue_tasks(range(self.num_envs))
        return observations

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        if ended := np.flatnonzero(dones).tolist():
            batches = self.venv.env_method("_take_episodes", indices=ended)
            self.curriculum.update(episode for batch in batches for episode in batch)
            self._queue_tasks(ended)
        return observations, rewards, dones, infos

    def _queue_tasks(self, envs: Iterable[int]) -> None:
        for index in envs:
            [task] = self.curriculum.draw(seed=self._rng)
            self.venv.env_method("_queue_task", task.id, indices=index)
