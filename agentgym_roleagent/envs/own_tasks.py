"""What the envs share that are made from a user's tasks and functions."""

import functools
import math
import traceback
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from agentgym_roleagent._functions import users_line, with_place, wrong_result
from agentgym_roleagent._support import digest, reaches
from agentgym_roleagent.envs.base import EpisodeError, ListedTasks, Outcome, TaskEnv, check_count
from agentgym_roleagent.envs.outages import is_outage
from agentgym_roleagent.types import Task


class OwnTasksEnv(TaskEnv):
    tasks_are_questions = True

    def __init__(
        self, family: str, tasks: Iterable[Mapping[str, Any]], max_steps: int, full_reward: float
    ) -> None:
        check_count("max_steps", max_steps)
        self.step_limit, self.full_reward = max_steps, full_reward
        self._given = [*tasks]
        self._known = _listing(tuple(map(_row, range(len(self._given)), self._given)))
        super().__init__(f"{family}/{self._known.name}", self._known, None)

    def contents(self) -> dict[str, str]:
        """By each task's id, a hash of all else that it has."""
        return {
            task.id: digest(
                sorted((str(key), repr(each)) for key, each in given.items() if key != "id")
            )
            for task, given in zip(self.tasks, self._given, strict=True)
        }

    def _as_given(self, task: Task) -> Mapping[str, Any]:
        return self._given[self._known.places[task.id]]

    def _end(self, observation: str, role: str, function: object, result: Any) -> Outcome:
        """The last step, which pays what the user's `function` gave."""
        if result is not None and not hasattr(result, "__float__"):
            raise wrong_result(role, function, "a finite number", result)
        if result is None or not math.isfinite(reward := float(result)):
            raise EpisodeError(str(wrong_result(role, function, "a finite number", result)))
        success = reaches(reward, self.full_reward)
        score = 1.0 if success else max(reward / self.full_reward, 0.0)
        return Outcome(observation, reward=reward, score=score, success=success, terminated=True)

    def _crash(self, role: str, error: BaseException, *, warn: bool = True) -> Outcome:
        """The last step, if the user's function raised.

        Checks raise at an answer that they cannot read, and frameworks at a bad call. To leave such
        episodes out would never punish one.
        """
        if isinstance(error, EpisodeError):
            raise error
        if is_outage(error):
            raise EpisodeError(f"The {role} raised {with_place(error)}") from error
        kind, place = type(error).__name__, users_line(traceback.extract_tb(error.__traceback__))
        if warn:
            warnings.warn(f"The {role} raised {kind} (in {place}). That is a loss.", stacklevel=1)
        said = f"The {role} raised {kind}: {error}"
        return Outcome(said, terminated=True, measures={"crashed": 1.0})


class _Listing(ListedTasks):
    def __init__(self, rows: tuple[tuple[str, str, str], ...]) -> None:
        super().__init__(Task(*row) for row in rows)
        self.places = {task.id: place for place, task in enumerate(self.tasks)}
        self.name = digest(rows)[:8]
        if not rows:
            raise ValueError("tasks is empty. Each env needs a list, and not a used-up generator.")
        if len(self.places) < len(rows):
            [(repeated, _)] = Counter(task.id for task in self.tasks).most_common(1)
            raise ValueError(f"Several tasks have the id {repeated!r}.")


# A run makes hundreds of envs with the same tasks.
_listing = functools.lru_cache(maxsize=8)(_Listing)


def _row(place: int, task: object) -> tuple[str, str, str]:
    if not isinstance(task, Mapping) or not isinstance(task.get("question"), str):
        raise ValueError(f"Task {place} must be a dict with text in 'question'; got {task!r:.80}.")
    return str(task.get("id", place)), task["question"], str(task.get("kind", ""))
