"""Checks that an env keeps the contract that the wrappers, `eval` and `train` rely on."""

import contextlib
import random
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.wrappers import TimeLimit

from agentgym_roleagent import wrappers
from agentgym_roleagent._support import require_extra
from agentgym_roleagent.envs.tasks import fixed_subset, random_action, tasks_of
from agentgym_roleagent.types import Task, TextEnv
from agentgym_roleagent.wrappers.base import inner_step_limit

__all__ = ["ConformanceError", "check_conformance"]

_INFO_TYPES = {
    "task_id": str,
    "task": str,
    "admissible_actions": tuple,
    "valid": bool,
    "success": bool,
    "score": float,
}
_NONSENSE = ("", " \n", "xyzzy", "é \\ \x00 \ud83d <answer> [", "word " * 5_000)
_RANDOM_STEPS = 6
_SECONDS_TO_EXIT = 5

_Result = tuple[str, float, bool, bool, dict[str, Any]]


class ConformanceError(AssertionError):
    """Its message has a line for each check that failed, and `failures` maps their names to it."""

    failures: dict[str, str]


def check_conformance(
    make_env: Callable[[], TextEnv],
    *,
    solution: Callable[[Task], Iterable[str]] | None = None,
    secrets: Callable[[Task], Iterable[str]] | None = None,
    tasks: int = 3,
) -> None:
    """Raise `ConformanceError` unless the env passes every check; docs/envs.md lists them.

    Args:
        make_env: Makes a new env with a step limit, as `gymnasium.make` does.
        solution: Commands that win a task. The default asks the env's `expert()`.
        secrets: Texts that would give a task's answer away.
        tasks: How many of the env's tasks to play.
    """
    require_extra("conformance", "psutil")
    running, failures = _Running(), {}
    with make_env() as env, make_env() as twin:
        suite = _Suite(env, twin, solution, secrets, tasks)
        for check in (
            suite.gymnasium,
            suite.tasks_by_id,
            suite.replay,
            suite.info_types,
            suite.success,
            suite.no_answer,
            suite.wrappers,
        ):
            try:
                check()
            except Exception as error:
                kind = "" if isinstance(error, AssertionError) else f"{type(error).__name__}: "
                failures[check.__name__] = f"{kind}{error}"
        running.look()
    # Gymnasium asks that a second close does no harm.
    env.close()
    if left := running.left():
        failures["close"] = f"still running afterwards: {', '.join(left)}"
    if failures:
        failed = ConformanceError("\n".join(f"{name}: {why}" for name, why in failures.items()))
        failed.failures = failures
        raise failed


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


class _Suite:
    def __init__(
        self,
        env: TextEnv,
        twin: TextEnv,
        solution: Callable[[Task], Iterable[str]] | None,
        secrets: Callable[[Task], Iterable[str]] | None,
        count: int,
    ) -> None:
        if not isinstance(count, int) or count < 1:
            raise ValueError(f"tasks must be at least 1; got {count!r}.")
        self._env, self._twin, self._solution, self._secrets = env, twin, solution, secrets
        self._count = count
        self._wins: dict[Task, tuple[list[str], list[_Result]]] = {}

    def gymnasium(self) -> None:
        with warnings.catch_warnings(action="ignore"):
            check_env(self._env.unwrapped)
        _require(inner_step_limit(self._env) is not None, "it has no step limit")

    def tasks_by_id(self) -> None:
        listed = [*tasks_of(self._env)]
        _require(listed == [*tasks_of(self._twin)], "two envs list different tasks")
        _require(len({task.id for task in listed}) == len(listed), "two tasks share an id")
        for task in self._tasks():
            for seed in (0, 1):
                began = self._env.reset(seed=seed, options={"task_id": task.id})[1].get("task_id")
                _require(began == task.id, f"asked for {task.id!r}, it began {began!r}")
        with contextlib.suppress(ValueError, LookupError):
            self._env.reset(options={"task_id": "no such task"})
            raise AssertionError("an unknown task id is not refused")

    def replay(self) -> None:
        for task in self._tasks():
            for commands, results in (self._win(task), self._wander(task)):
                for env in (self._twin, self._env):
                    same = data_equivalence(_play(env, task, commands), results, exact=True)
                    _require(same, f"{task.id} went otherwise with the same seed and commands")

    def info_types(self) -> None:
        for task in self._tasks():
            played = [_play(self._env, task, [each]) for each in _NONSENSE]
            for results in (self._win(task)[1], self._wander(task)[1], *played):
                for observation, _, _, _, info in results:
                    _require(isinstance(observation, str), "an observation is not a str")
                    _check_info(info, results[0][4])
            _require(not played[0][1][4]["valid"], 'the empty action "" counts as valid')

    def success(self) -> None:
        for task in self._tasks():
            *before, (_, _, terminated, _, info) = self._win(task)[1]
            _require(info["success"], f"the solution does not win {task.id}")
            _require(terminated and info["score"] == 1, "a win must terminate, with a score of 1")
            _require(not any(each[4]["success"] for each in before), "success came before the end")
            commands = [*self._win(task)[0][:-1], ""]
            *_, terminated, truncated, info = _play(
                TimeLimit(self._env, len(commands)), task, commands
            )[-1]
            _require(not info["success"], f"{task.id} counts as won without its last command")
            _require(truncated and not terminated, "a time-out must truncate, and not terminate")

    def no_answer(self) -> None:
        for task in self._tasks():
            commands = [*dict.fromkeys(self._win(task)[0])]
            for observation, *_, info in _play(self._env, task, _NONSENSE[:2]):
                for secret in self._secrets(task) if self._secrets else ():
                    shown = any(secret.lower() in t.lower() for t in _texts([observation, info]))
                    _require(not shown, f"{task.id} shows {secret!r} before any work is done")
                for key in info.keys() - {"task", "admissible_actions"}:
                    text = "\n".join(_texts(info[key]))
                    whole = commands and all(len(each) > 2 and each in text for each in commands)
                    _require(not whole, f"info[{key!r}] holds the solution")

    def wrappers(self) -> None:
        stack = wrappers.wrap(self._env, wia={}, editact={"mode": "observe"})
        for task in self._tasks():
            commands = self._win(task)[0]
            replies = [f"<action>{each}</action><predict>more</predict>" for each in commands]
            episode = _play(stack, task, replies)[-1][4].get("recorded_episode")
            _require(episode and episode.success, f"under the wrappers, {task.id} is not won")

    def _tasks(self) -> Iterable[Task]:
        return fixed_subset(tasks_of(self._env), self._count)

    def _win(self, task: Task) -> tuple[list[str], list[_Result]]:
        if task not in self._wins:
            commands = [*self._solution(task)] if self._solution else self._ask_expert(task)
            results = _play(self._env, task, commands)
            self._wins[task] = commands[: len(results) - 1], results
        return self._wins[task]

    def _ask_expert(self, task: Task) -> list[str]:
        base: Any = self._env.unwrapped
        _require(hasattr(base, "expert"), "the env has no expert(), so pass solution=")
        observation, info = self._env.reset(seed=0, options={"task_id": task.id})
        expert, commands, ended = base.expert(seed=0), list[str](), [False]
        while not any(ended) and len(commands) < 10_000:
            commands.append(expert(observation, info).command)
            observation, _, *ended, info = self._env.step(commands[-1])
        return commands

    def _wander(self, task: Task) -> tuple[list[str], list[_Result]]:
        rng, commands = random.Random(0), list[str]()
        results = _play(self._env, task, [])
        while len(commands) < _RANDOM_STEPS and not any(results[-1][2:4]):
            commands.append(random_action(self._env, results[-1][4], rng))
            results.append(_step(self._env, commands[-1]))
        return commands, results


def _play(env: TextEnv, task: Task, commands: Iterable[str]) -> list[_Result]:
    observation, info = env.reset(seed=0, options={"task_id": task.id})
    results = [(observation, 0.0, False, False, {**info})]
    for command in commands:
        results.append(_step(env, command))
        if any(results[-1][2:4]):
            break
    return results


def _step(env: TextEnv, command: str) -> _Result:
    observation, reward, terminated, truncated, info = env.step(command)
    return observation, float(reward), terminated, truncated, {**info}


def _check_info(info: dict[str, Any], first: dict[str, Any]) -> None:
    for key, kind in ({key: type(value) for key, value in first.items()} | _INFO_TYPES).items():
        _require(key in info, f"info has no {key!r}")
        found = type(info[key])
        _require(found is kind, f"info[{key!r}] is {found.__name__}, and not {kind.__name__}")
    _require(all(type(each) is str for each in info["admissible_actions"]), "actions must be str")
    _require(0 <= info["score"] <= 1, f"a score of {info['score']} is outside [0, 1]")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
    else:
        yield str(value)


class _Running:
    """The threads and the child processes that have begun since this was made."""

    def __init__(self) -> None:
        self._before = self._all()
        self._seen: set[Any] = set()

    def look(self) -> None:
        """Once its parent has gone, a grandchild can no longer be found."""
        self._seen |= self._all() - self._before

    def left(self) -> list[str]:
        self.look()
        deadline = time.monotonic() + _SECONDS_TO_EXIT
        while (alive := [*filter(_alive, self._seen)]) and time.monotonic() < deadline:
            time.sleep(0.02)
        return sorted(map(repr, alive))

    @staticmethod
    def _all() -> set[Any]:
        import psutil

        return {*threading.enumerate(), *psutil.Process().children(recursive=True)}


def _alive(running: Any) -> bool:
    import psutil

    if isinstance(running, threading.Thread):
        return running.is_alive()
    with contextlib.suppress(psutil.NoSuchProcess):
        return bool(running.is_running() and running.status() != psutil.STATUS_ZOMBIE)
    return False
