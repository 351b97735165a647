"""What the built-in envs share: tasks by id, the info keys, and the checks on a call."""

import random
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import gymnasium

from agentgym_roleagent._support import check_choice
from agentgym_roleagent.spaces import TextSpace
from agentgym_roleagent.types import Info, ResetResult, Response, StepResult, Task

MAX_ACTION_CHARACTERS = 100_000

BETWEEN_RESULTS = "\n\n"
"""In the observation after a turn with several calls."""

Expert: TypeAlias = Callable[[str, Mapping[str, Any]], Response]


class EpisodeError(OSError):
    """An env's worker or server failed. The episode has no result, and `reset` begins another."""


@dataclass(frozen=True, slots=True)
class Outcome:
    observation: str
    admissible_actions: tuple[str, ...] = ()
    valid: bool = True
    reward: float = 0.0
    score: float = 0.0
    success: bool = False
    terminated: bool = False
    measures: Mapping[str, float] = field(default_factory=dict)
    more_info: Mapping[str, Any] = field(default_factory=dict)


class TaskList(Protocol):
    @property
    def tasks(self) -> Sequence[Task]: ...

    def find(self, task_id: str) -> Task | None: ...


class ListedTasks:
    """Envs with the same tasks share one of these."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self.tasks = tuple(tasks)
        self._by_id: dict[str, Task] | None = None

    def find(self, task_id: str) -> Task | None:
        if self._by_id is None:
            self._by_id = {task.id: task for task in self.tasks}
        return self._by_id.get(task_id)


class TaskEnv(gymnasium.Env[str, str]):
    metadata = {"render_modes": ["ansi"], "render_fps": 1}  # noqa: RUF012
    domain = "general"
    """Chooses the judge's prompt."""
    failure_taxonomy = "general"
    """Chooses the curriculum's types of failure."""
    action_guide = ""
    """How actions are written here, for prompts."""
    lists_actions = False
    """Whether `info` has all the admissible actions at every step."""
    actions_are_tags = False
    """Whether an action carries its own tags, and so needs no `<action>` around it."""
    tool_schemas: Sequence[Mapping[str, Any]] = ()
    """Its tools, as OpenAI's API defines them. A model is then offered them natively."""
    system_prompt = ""
    """What takes the place of `action_guide` then."""
    runs_every_call = False
    """Whether one step takes all the calls of a turn. If not, each call is a step of the env."""
    may_block = True
    """Whether a step may wait for something. If not, its episodes need no threads."""
    writes_requests = False
    """Whether each observation is a whole prompt, and each action a whole reply."""
    tasks_are_questions = False
    """Whether a task's description is all of it. Many games may have one goal."""
    step_limit: int | None = None
    """For an env that is made without `gymnasium.make`, and so has no `TimeLimit`."""
    measures: tuple[str, ...] = ()
    """Further float keys of `info`, whose last values an evaluation reports."""
    history = 2
    """The earlier turns that an evaluation's prompts show by default."""
    task_sets: tuple[str, ...] = ()
    """What the names of this class's task sets begin with."""
    _goes_on_after_the_end = False

    def __init__(self, task_set: str, listing: TaskList, render_mode: str | None) -> None:
        self.task_set = task_set
        self.tasks = listing.tasks
        self.observation_space = TextSpace()
        self.action_space = TextSpace()
        self.render_mode = render_mode
        # A vector env's set_attr reaches through the wrappers only to an attribute that exists.
        self.assigned_task: str | None = None
        self._listing = listing
        self._last: Outcome | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        """Start an episode, and return its first observation and info.

        The task is the one in `options["task_id"]`, or else the one whose id is in the attribute
        `assigned_task`, or else one drawn with `seed`. A vector env gives all its envs the same
        `options`, and none at an autoreset. There, `venv.set_attr("assigned_task", [id, None])`
        gives each env its own task for every later reset, and None lets an env draw again.
        """
        super().reset(seed=seed)
        self._last = None
        self._task, self._steps = self._choose_task(options or {}), 0
        self._description = self._task.description
        self._last = self._begin(self._task)
        return self._last.observation, self._info(self._last)

    def step(self, action: str) -> StepResult:
        last = self._running()
        if last.terminated and not self._goes_on_after_the_end:
            raise gymnasium.error.ResetNeeded("The episode has ended; call reset.")
        if not isinstance(action, str):
            raise TypeError(f"An action must be a str; got {action!r:.80}.")
        try:
            if len(action) > MAX_ACTION_CHARACTERS:
                now = self._refusal(f"An action may have {MAX_ACTION_CHARACTERS:,} characters.")
            else:
                now = self._act(action)
        except BaseException:
            self._last = None
            raise
        self._last, self._steps = now, self._steps + 1
        truncated = self._steps == self.step_limit and not now.terminated
        return now.observation, now.reward, now.terminated, truncated, self._info(now)

    def render(self) -> Any:
        if self.render_mode != "ansi":
            return None
        return self._last.observation if self._last else ""

    def close(self) -> None:
        self._last = None

    def end_episode(self) -> None:
        """Nobody will step this episode again, though it may not have ended."""

    def find_task(self, task_id: str) -> Task | None:
        return self._listing.find(task_id)

    @staticmethod
    def shorten(observation: str) -> str:
        """The observation in as few words as serve an agent that picks from admissible actions."""
        return observation

    def random_action(self, rng: random.Random) -> str:
        """A well-formed action, for the random agent."""
        return rng.choice(self._running().admissible_actions or ("",))

    @classmethod
    def held_out(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Add the split to evaluate on, unless `arguments` choose their own tasks."""
        return {"split": "test", **arguments}

    @classmethod
    def with_changes(cls, arguments: Mapping[str, Any], **changes: Any) -> dict[str, Any]:
        """Change some of `arguments`, and leave out any that the changes rule out."""
        return {**arguments, **changes}

    @classmethod
    def simulator(cls, task_set: str, tasks: Sequence[Task], data_dir: Path | None) -> "TaskEnv":
        """An env that has these recorded tasks, and a `labeller()` that labels their steps."""
        raise ValueError(f"The env of {task_set} has no simulator to label it; use --model.")

    def _begin(self, task: Task) -> Outcome:
        """Set `_description` if the engine knows a fuller one than the list of tasks has."""
        raise NotImplementedError

    def _act(self, action: str) -> Outcome:
        raise NotImplementedError

    def _refusal(self, observation: str) -> Outcome:
        """An invalid step, which changes nothing."""
        last = self._running()
        return Outcome(
            observation,
            last.admissible_actions,
            valid=False,
            score=last.score,
            success=last.success,
            terminated=last.terminated,
        )

    def _running(self) -> Outcome:
        if self._last is None:
            raise gymnasium.error.ResetNeeded("No game is running; call reset first.")
        return self._last

    def _check_just_reset(self) -> None:
        self._running()
        if self._steps:
            raise RuntimeError("Call expert() right after reset: it must see the whole episode.")

    def _choose_task(self, options: dict[str, Any]) -> Task:
        for key in options:
            check_choice("A reset option", key, ("task_id",))
        task_id = options.get("task_id")
        if task_id is None:
            task_id = self.assigned_task
        if task_id is None:
            return self.tasks[int(self.np_random.integers(len(self.tasks)))]
        task = self.find_task(str(task_id))
        if task is not None:
            return task
        if isinstance(task_id, Collection) and not isinstance(task_id, str | bytes):
            raise ValueError(
                f"An env takes one task id; got {task_id!r:.80}. To give each env of a vector env "
                'its own, call venv.set_attr("assigned_task", ids) with a list, and then reset.'
            )
        raise ValueError(
            f"There is no task {task_id!r} in {self.task_set}; see env.unwrapped.tasks."
        )

    def _info(self, outcome: Outcome) -> dict[str, Any]:
        info = Info(
            task_id=self._task.id,
            task=self._description,
            admissible_actions=outcome.admissible_actions,
            valid=outcome.valid,
            success=outcome.success,
            score=outcome.score,
        )
        measures = {name: outcome.measures.get(name, 0.0) for name in self.measures}
        return {**info, **measures, **outcome.more_info}


class Following:
    """A player that keeps to a plan, whatever it sees."""

    def __init__(self, responses: Iterable[Response]) -> None:
        self._left = iter(responses)

    def __call__(self, observation: str, info: Mapping[str, Any]) -> Response:
        return next(self._left, Response())


def check_count(name: str, value: object) -> None:
    if type(value) is not int or value < 1:
        raise ValueError(f"{name} must be a positive whole number; got {value!r}.")
