"""What the envs share that are made from a user's tasks and functions."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from agentgym_roleagent._event_loop import finished
from agentgym_roleagent._functions import check_signature, with_place
from agentgym_roleagent._support import digest, reaches
from agentgym_roleagent.conversation import Messages
from agentgym_roleagent.envs.base import EpisodeError, Outcome, TaskEnv, check_count
from agentgym_roleagent.envs.results import as_number, raise_unless_the_agents_fault, warn_of
from agentgym_roleagent.envs.rubric import Rubric
from agentgym_roleagent.envs.task_dicts import Listing
from agentgym_roleagent.types import ResetResult, StepResult, Task

Check: TypeAlias = Callable[[dict[str, Any], Any], Any]
Hook: TypeAlias = Callable[[dict[str, Any]], Any]


class OwnTasksEnv(TaskEnv):
    tasks_are_questions = True

    def __init__(
        self,
        family: str,
        tasks: tuple[Listing, Sequence[Mapping[str, Any]]],
        check: Check | None,
        setup: Hook | None,
        teardown: Hook | None,
        max_steps: int,
        full_reward: float | None,
    ) -> None:
        check_count("max_steps", max_steps)
        if check is not None:
            check_signature(check, "The check", "task", "answer")
        for title, hook in (("The setup", setup), ("The teardown", teardown)):
            if hook is not None:
                check_signature(hook, title, "task")
        self._check, self._setup, self._teardown = check, setup, teardown
        self._rubric = check if isinstance(check, Rubric) else None
        if full_reward is None:
            full_reward = self._rubric.full_reward if self._rubric else 1.0
        self.step_limit, self.full_reward = max_steps, full_reward
        self._known, self._given = tasks
        self._is_set_up = False
        super().__init__(f"{family}/{self._known.name}", self._known, None)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        self.end_episode()
        try:
            return super().reset(seed=seed, options=options)
        except BaseException:
            self.end_episode()
            raise

    def step(self, action: str) -> StepResult:
        if not isinstance(action, str):
            return super().step(action)
        if self._last and not (self._is_set_up or self._last.terminated):
            raise EpisodeError("The episode is past its step limit; call reset.")
        goes_on = False
        try:
            observation, reward, terminated, truncated, info = super().step(action)
            if truncated and self._rubric:
                paid = self._checked(observation, "")
                info |= {"score": paid.score, "success": paid.success, **paid.more_info}
                reward = paid.reward
            goes_on = not (terminated or truncated)
            return observation, reward, terminated, truncated, info
        finally:
            if not goes_on:
                self.end_episode()

    def close(self) -> None:
        super().close()
        self.end_episode()

    def end_episode(self) -> None:
        """Run the tear-down of the latest episode, unless that has been done."""
        was_set_up, self._is_set_up = self._is_set_up, False
        if was_set_up and (teardown := self._teardown):
            try:
                self._in_its_thread(lambda: teardown(self._state))
            except Exception as error:
                warn_of("teardown", error, "The episode's result stands.")

    def contents(self) -> dict[str, str]:
        """By each task's id, a hash of all else that it has."""
        return {
            task.id: digest(
                sorted((str(k), repr(v)) for k, v in self._as_given(task).items() if k != "id")
            )
            for task in self.tasks
        }

    def _messages(self) -> Messages:
        """The whole conversation so far."""
        raise NotImplementedError

    def _in_its_thread(self, call: Callable[[], Any]) -> Any:
        """All the user's functions of an episode share a thread, and so may share a connection."""
        return finished(call())

    def _as_given(self, task: Task) -> Mapping[str, Any]:
        return self._given[self._known.places[task.id]]

    def _set_up(self, task: Task) -> None:
        self._state, self._is_set_up = copy.deepcopy(dict(self._as_given(task))), True
        if setup := self._setup:
            try:
                self._in_its_thread(lambda: setup(self._state))
            except Exception as error:
                raise EpisodeError(f"The setup raised {with_place(error)}") from error

    def _checked(self, observation: str, answer: Any) -> Outcome:
        """The last step, which pays what the check gives for this answer."""
        if rubric := self._rubric:
            messages = self._messages()
            values = self._in_its_thread(lambda: rubric.values(self._state, answer, messages))
            return dataclasses.replace(
                self._end(observation, rubric.total(values)), more_info=values
            )
        check = self._check
        assert check is not None
        try:
            result = self._in_its_thread(lambda: check(self._state, answer))
        except Exception as error:
            return self._crash("check", error)
        return self._end(observation, as_number("check", check, result))

    def _end(self, observation: str, reward: float) -> Outcome:
        success = reaches(reward, self.full_reward)
        score = 1.0 if success else max(reward / self.full_reward, 0.0)
        return Outcome(observation, reward=reward, score=score, success=success, terminated=True)

    def _crash(self, role: str, error: BaseException, *, warn: bool = True) -> Outcome:
        """The last step, if the user's function raised."""
        raise_unless_the_agents_fault(role, error)
        if warn:
            warn_of(role, error, "That is a loss.")
        said = f"The {role} raised {type(error).__name__}: {error}"
        return Outcome(said, terminated=True, measures={"crashed": 1.0})

    def _info(self, outcome: Outcome) -> dict[str, Any]:
        """An episode that ends before its rubric has run earns nothing, and its parts say so."""
        return dict.fromkeys(self._rubric.names if self._rubric else (), 0.0) | super()._info(
            outcome
        )
