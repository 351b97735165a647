"""GEM's envs as Gymnasium envs. docs/other-envs.md shows how to train on one."""

import contextlib
import inspect
import logging
import random
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from agentgym_roleagent._support import did_you_mean, reaches, require_extra
from agentgym_roleagent.spaces import TextSpace
from agentgym_roleagent.types import ResetResult, StepResult

require_extra("gem", "gem")

__all__ = ["GemEnv"]

# GEM's families of envs, by the module under `gem.envs` that defines them.
_GAMES, _REASONING, _MATH, _QA = "game_env", "reasoning_gym", "math_env", "qa_env"
_DATA_SETS = (_MATH, _QA, "code_env")

_FORMAT_ERROR_REWARD = -0.1
_GLOBAL_GENERATORS = threading.Lock()


class GemEnv(gymnasium.Env[str, str]):
    r"""A GEM env whose seed fixes its whole episode, whatever other copies do meanwhile.

    Args:
        name: Its id in GEM's registry. Further keywords go to `gem.make`.
        actions: Answers to offer as `admissible_actions`. These are put in `\boxed{}` for the
            agent. Any other action reaches GEM as it is.

    >>> env = GemEnv("game:GuessTheNumber-v0-easy", min_number=3, max_number=3)
    >>> _ = env.reset(seed=0)
    >>> env.step(r"It must be \boxed{3}.")[4]["success"]
    True
    """

    def __init__(self, name: str, *, actions: Sequence[str] = (), **arguments: Any) -> None:
        if isinstance(actions, str) or not all(isinstance(each, str) for each in actions):
            raise ValueError(f"actions must be a list of texts; got {actions!r:.80}.")
        self.observation_space, self.action_space = TextSpace(), TextSpace()
        self.task_set = f"gem/{name}"
        self._actions = tuple(actions)
        self._generators = _Generators()
        with self._generators.in_place():
            self._env = _make(name, arguments)
        self._family = _family_of(self._env.unwrapped)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        super().reset(seed=seed)
        if seed is None:
            seed = int(self.np_random.integers(2**32))
        if self._family == _REASONING:
            # It counts its resets, and after `size` of them gives each seed another question.
            self._env.unwrapped.idx = 0
        with self._generators.in_place():
            task, info = self._env.reset(seed=seed % 2**32)
        if self._family in (_REASONING, _MATH):
            # These read only a boxed answer, and do not say so.
            task += "\nPut your final answer in \\boxed{}."
        return self._shown(task, {**info, "task": task})

    def step(self, action: str) -> StepResult:
        reply = f"\\boxed{{{action}}}" if action in self._actions else str(action)
        observation, reward, terminated, truncated, info = self._step(reply)
        if self._family == _GAMES:
            # Rewards do not tell: a win may pay less than 1, and running out of turns pays too.
            won = terminated and observation.startswith("Congratulations")
            info = {**info, "success": won, "valid": reward != _FORMAT_ERROR_REWARD}
            terminated = terminated and not truncated
        elif self._family in (_REASONING, *_DATA_SETS):
            score = min(max(float(reward), 0.0), 1.0) if terminated else 0.0
            info = {**info, "success": reaches(score, 1), "score": score}
            truncated = truncated and not terminated
        observation, info = self._shown(observation, info)
        return observation, float(reward), bool(terminated), bool(truncated), info

    def close(self) -> None:
        base = self._env.unwrapped
        # A math env's `close` raises unless it has a grader process to end.
        if hasattr(base, "close") and getattr(base, "use_mp", True):
            base.close()

    def _step(self, reply: str) -> Any:
        if self._family not in _DATA_SETS:
            with self._generators.in_place():
                return self._env.step(reply)
        # Graders and tools draw nothing and may be slow, so they do not take turns.
        try:
            return self._env.step(reply)
        except UnboundLocalError:
            # GEM 0.1 raises this for a reply with no answer, which is the agent's loss.
            if self._family == _QA and self._env.unwrapped.extractor(reply) is None:
                return "The reply has no answer.", 0.0, True, False, {"valid": False}
            raise

    def _shown(self, observation: str, info: Mapping[str, Any]) -> ResetResult:
        """A game's board is in `info`, as a suffix to the observation."""
        rest = dict(info)
        parts = rest.pop("prefix", ""), observation, rest.pop("suffix", "")
        text = "\n".join(part.rstrip("\n") for part in parts if part)
        return text, {**rest, "admissible_actions": self._actions}


class _Generators:
    """One env's own states of the global generators, which GEM seeds and draws from."""

    def __init__(self) -> None:
        self._python: Any = random.Random(0).getstate()
        self._numpy: Any = np.random.RandomState(0).get_state()

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        with _GLOBAL_GENERATORS:
            self._swap()
            try:
                yield
            finally:
                self._swap()

    def _swap(self) -> None:
        python, numpy = random.getstate(), np.random.get_state()
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        self._python, self._numpy = python, numpy


def _make(name: str, arguments: Mapping[str, Any]) -> Any:
    # Importing GEM turns on every library's INFO log, unless the root logger has a handler.
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        from gem.envs import registration
    finally:
        logging.root.removeHandler(placeholder)
    if name not in registration.ENV_REGISTRY:
        hint = did_you_mean(str(name), registration.ENV_REGISTRY)
        raise ValueError(f"GEM has no env {name!r}.{hint}")
    env = registration.make(name, **arguments)
    # Most of GEM's envs take `**_`, and so would ignore a misspelt argument.
    known = inspect.signature(type(env)).parameters
    for key in arguments:
        if "_" in known and key not in known:
            raise ValueError(f"{name} has no argument {key!r}.{did_you_mean(key, known)}")
    return env


def _family_of(env: Any) -> str:
    """It is "" for an env that is not one of GEM's own."""
    module = type(env).__module__
    return module.split(".")[2] if module.startswith("gem.envs.") else ""
