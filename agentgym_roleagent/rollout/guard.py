"""Keeps a fault in an env to the episode that met it."""

import inspect
import math
import threading
import time
from collections.abc import Iterable
from typing import Any

import gymnasium

from agentgym_roleagent._functions import FunctionError, with_place
from agentgym_roleagent.envs.base import EpisodeError
from agentgym_roleagent.types import ResetResult, StepResult, TextEnv

MAX_OBSERVATION_CHARACTERS = 10_000_000
_LISTS = (tuple, type(None), Iterable)


class EnvFaultError(EpisodeError):
    """The env did not expect this, so it cannot be trusted with another episode."""


class AbandonedError(BaseException):
    """Unwinds a call that took too long. Nothing may catch it."""


class Watch:
    """Lets one thread give up on another's call to an env."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._started: float | None = None
        self._abandoned = False

    def __enter__(self) -> None:
        self._started = time.monotonic()

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._started = None
            if self._abandoned:
                raise AbandonedError

    def abandon_after(self, seconds: float) -> bool:
        with self._lock:
            started = self._started
            if self._abandoned or started is None or time.monotonic() - started <= seconds:
                return False
            self._abandoned = True
            return True


class Guard(gymnasium.Wrapper[str, str, str, str]):
    """Whatever goes wrong inside becomes an `EpisodeError` that says where."""

    def __init__(self, env: TextEnv, watch: Watch) -> None:
        super().__init__(env)
        self._watch = watch

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        result: ResetResult = self._call("reset", 2, seed=seed, options=options)
        return result

    def step(self, action: str) -> StepResult:
        result: StepResult = self._call("step", 5, action)
        if not _is_finite(result[1]):
            raise self._gave("step", f"the reward {result[1]!r:.80}")
        return result

    def _call(self, method: str, length: int, *arguments: Any, **keywords: Any) -> Any:
        try:
            with self._watch:
                result = getattr(self.env, method)(*arguments, **keywords)
        except (EpisodeError, FunctionError, AbandonedError, KeyboardInterrupt):
            raise
        except BaseException as error:
            raise EnvFaultError(f"The env's {method} raised {with_place(error)}") from error
        if not isinstance(result, tuple) or len(result) != length:
            raise self._gave(method, f"{result!r:.80} in place of Gymnasium's {length} values")
        observation, info = result[0], result[-1]
        if not isinstance(observation, str):
            raise self._gave(method, f"an observation that is not text, {observation!r:.80}")
        if len(observation) > MAX_OBSERVATION_CHARACTERS:
            limit = f"{MAX_OBSERVATION_CHARACTERS:,}"
            raise self._gave(method, f"an observation of over {limit} characters")
        if not isinstance(info, dict):
            raise self._gave(method, f"an info that is not a dict, {info!r:.80}")
        for key in ("score", "success", "valid"):
            if info.get(key) is not None and not _is_finite(info[key]):
                raise self._gave(method, f"the {key} {info[key]!r:.80}")
        listed = info.get("admissible_actions")
        if isinstance(listed, str) or not isinstance(listed, _LISTS):
            raise self._gave(method, f"admissible_actions that are no list, {listed!r:.80}")
        return result

    def _gave(self, method: str, what: str) -> EpisodeError:
        code = inspect.unwrap(getattr(type(self.env.unwrapped), method)).__code__
        place = f"{code.co_filename}, line {code.co_firstlineno}"
        return EnvFaultError(f"The env's {method} gave {what} (see {place})")


def _is_finite(number: Any) -> bool:
    try:
        return math.isfinite(number)
    except (TypeError, ValueError):
        return False
