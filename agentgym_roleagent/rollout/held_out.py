"""Finds held-out tasks that are training tasks too, whatever their ids."""

import contextlib
import dataclasses
import warnings
from collections.abc import Collection, Hashable, Sequence

from agentgym_roleagent._threads import OwnThread
from agentgym_roleagent.envs.base import EpisodeError
from agentgym_roleagent.envs.factory import make_env
from agentgym_roleagent.envs.splitting import plain_question
from agentgym_roleagent.rollout.guard import Guard, Watch
from agentgym_roleagent.rollout.suite import Source, Suite
from agentgym_roleagent.types import Task

_TRAINING_SEEDS_TO_TRY = 100
# Questions tell tasks apart if this share of them differ.
_DISTINCT = 0.9
_OTHER_SPLIT = (
    "Choose another split, such as eval.env.split=valid_unseen or test. To divide one file of "
    "questions, also set env.test_share."
)


def leaked_tasks(training: Suite, held_out: Suite) -> list[Task]:
    """The few that have to be left out. Raises `ValueError` if the sets are largely the same."""
    named = {(each.id, each.description) for each in training.tasks}
    if same := sum((each.id, each.description) in named for each in held_out.tasks):
        raise ValueError(_refusal(same, held_out.name))
    leaked = []
    for name, source in held_out.sources.items():
        if source.seeded or (trained := training.sources.get(name)) is None:
            continue
        shared = _same_content(trained, source)
        if len(shared) <= len(source.tasks) / 2:
            leaked += shared
        elif source.profile.tasks_are_questions:
            raise ValueError(_refusal(len(shared), source.task_set))
        else:
            # Such an env may keep more of a task than its description says.
            warnings.warn(
                f"{len(shared)} held-out tasks of {source.task_set} have a training task's "
                "description. If that is the whole task, they test nothing new.",
                stacklevel=1,
            )
    if leaked:
        warnings.warn(
            f"{len(leaked)} held-out tasks are training tasks too, such as {leaked[0].id}, and are "
            "left out of the evaluation.",
            stacklevel=1,
        )
    return leaked


def count_trained_on(suite: Suite, played: Collection[Task]) -> int:
    """How many of the suite's tasks are among those that a run `played` in training."""
    # Two files of questions may well both number theirs from 0.
    named = {(each.id, each.description) for each in played}
    questions = {plain_question(each.description) for each in played}
    if len(questions) < _DISTINCT * len(played):
        questions = set()
    return sum(
        (task.id, task.description) in named
        or (source.profile.tasks_are_questions and plain_question(task.description) in questions)
        for source in suite.sources.values()
        for task in source.tasks
    )


def without(suite: Suite, task_ids: Collection[str]) -> Suite:
    return Suite(
        {
            name: _with_tasks(source, [each for each in source.tasks if each.id not in task_ids])
            for name, source in suite.sources.items()
        }
    )


def without_repeats(held_out: Suite, timeout: float, training: Suite | None = None) -> Suite:
    """An env that lists no tasks may have fewer than it is given seeds, and say so in `info`."""
    sources = dict(held_out.sources)
    for name, source in held_out.sources.items():
        if not (source.seeded and (posed := _tasks_posed(source, source.tasks, timeout))):
            continue
        first_seeds = dict(reversed([*zip(posed, source.tasks, strict=True)]))
        if len(first_seeds) < len(posed):
            warnings.warn(
                f"The {len(posed)} seeds of {source.task_set} pose only {len(first_seeds)} "
                "different tasks. Each is counted once.",
                stacklevel=1,
            )
            kept = {*first_seeds.values()}
            sources[name] = _with_tasks(source, [each for each in source.tasks if each in kept])
        if training and (trained := training.sources.get(name)) and trained.seeded:
            seeds = trained.tasks[:_TRAINING_SEEDS_TO_TRY]
            if first_seeds.keys() & _tasks_posed(trained, seeds, timeout):
                raise ValueError(
                    f"Evaluation needs held-out tasks, but the seeds of {source.task_set} pose "
                    "the training tasks again. Give eval.env other tasks, as by another url."
                )
    return Suite(sources)


def _refusal(count: int, task_set: str) -> str:
    return (
        f"Evaluation needs held-out tasks, but {count} of {task_set} are also training tasks. "
        + _OTHER_SPLIT
    )


def _with_tasks(source: Source, tasks: Sequence[Task]) -> Source:
    return dataclasses.replace(source, tasks=(*tasks,))


def _same_content(trained: Source, held_out: Source) -> list[Task]:
    """By their questions if those tell the training tasks apart, or else by all but their ids."""
    if not trained.profile.descriptions_name_tasks:
        return []
    questions = {plain_question(each.description) for each in trained.tasks}
    contents = {*trained.contents.values()}
    # Tasks that are nearly all alike must differ by their ids, as when an id seeds a world.
    different = len(contents) if len(contents) > max(len(trained.tasks) / 10, 1) else None
    if len(questions) >= _DISTINCT * (different or len(trained.tasks)):
        return [each for each in held_out.tasks if plain_question(each.description) in questions]
    if different:
        return [each for each in held_out.tasks if held_out.contents.get(each.id) in contents]
    return []


def _tasks_posed(source: Source, seeds: Sequence[Task], timeout: float) -> list[Hashable]:
    """What each seed begins, or [] if the env names no task.

    From a failed reset on, each seed stands for itself.
    """
    posed: list[Hashable] = []

    def probe() -> None:
        with Guard(make_env(source.settings), Watch()) as env:
            for seed in seeds:
                observation, info = env.reset(**source.start(seed, 0))
                if info.get("task_id") is None:
                    return
                posed.append((str(info["task_id"]), str(info.get("task", observation))))

    with contextlib.closing(OwnThread()) as thread, contextlib.suppress(EpisodeError):
        job, count = thread.submit(probe), -1
        # It may be slow, as long as it gets on.
        while len(posed) > count:
            count = len(posed)
            with contextlib.suppress(TimeoutError):
                job.result(timeout)
    found = [*posed]
    return found and [*found, *seeds[len(found) :]]
