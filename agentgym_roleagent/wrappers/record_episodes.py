"""`RecordEpisodes`."""

import os
from typing import Any

from agentgym_roleagent.episodes import append_episodes
from agentgym_roleagent.types import ResetResult, StepResult, TextEnv
from agentgym_roleagent.wrappers.base import TextWrapper, layers, outer_step_limit
from agentgym_roleagent.wrappers.recorder import Recorder


class RecordEpisodes(TextWrapper):
    """Puts each finished `Episode` in the last step's `info["recorded_episode"]`.

    With a `path` it also appends it there, for `episodes.read_episodes`. It records what the
    wrappers inside it add, so put it outermost. An env that reports no `success` is taken to have
    succeeded when it terminates with its `full_reward`, which is 1 unless it has that attribute.

    >>> import gymnasium
    >>> env = gymnasium.make("RoleAgent-ALFWorld-v0", split="generated/test", max_episode_steps=1)
    >>> env = RecordEpisodes(env)
    >>> _ = env.reset(seed=0)
    >>> episode = env.step("look")[4]["recorded_episode"]
    >>> episode.task_set, episode.steps[0].action, episode.success
    ('generated/full/test', 'look', False)
    """

    records = True
    adds_to_record = False

    def __init__(self, env: TextEnv, path: str | os.PathLike[str] | None = None) -> None:
        super().__init__(env, path=path)
        self._path = path
        if path is not None:
            append_episodes(path, [])  # An unwritable path fails now, not after an episode.
        self._recorder = Recorder(env)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        observation, info = self.env.reset(seed=seed, options=options)
        # An env may start the task that it was asked for without naming it.
        asked = {"task_id": (options or {}).get("task_id") or ""}
        self._recorder.begin(observation, {**asked, **info}, outer_step_limit(self))
        return observation, info

    def step(self, action: str) -> StepResult:
        observation, reward, terminated, truncated, info = self._step_env(action)
        outcome = observation, float(reward), terminated, truncated
        if episode := self._recorder.add(action, (*outcome, info)):
            info = {**info, "recorded_episode": episode}
            if self._path is not None:
                append_episodes(self._path, [episode])
        return *outcome, info


def recorder_of(env: TextEnv) -> Recorder:
    return next(each for each in layers(env) if isinstance(each, RecordEpisodes))._recorder
