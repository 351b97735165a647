"""Plays each task under each condition, and writes the evaluation's folder."""

import collections
import contextlib
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from agentgym_roleagent._storage import locked, naming_a_full_disk
from agentgym_roleagent.chat.client import ChatError
from agentgym_roleagent.display import Display
from agentgym_roleagent.editing.judge.loading import WorldModel, load_world_model
from agentgym_roleagent.evaluation.attempts import Attempt, attempts
from agentgym_roleagent.evaluation.players import load_players
from agentgym_roleagent.evaluation.summary import summarise
from agentgym_roleagent.rollout import held_out
from agentgym_roleagent.rollout.collector import Collector
from agentgym_roleagent.rollout.stack import Stack
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.runs.clock import Clock
from agentgym_roleagent.runs.evaluation_folder import EvaluationFolder
from agentgym_roleagent.runs.run_folder import RunFolder
from agentgym_roleagent.settings.evaluation import Resources, Settings
from agentgym_roleagent.types import Task

# With this many errors running, a server or an engine is taken to be down.
_PATIENCE = 16


def evaluate(
    settings: Settings, resources: Resources, out: Path, display: Display, *, resume: bool
) -> dict[str, Any]:
    folder, clock = EvaluationFolder(out), Clock(out)
    if not resume:
        folder.refuse_existing()
    settings.stored(with_unset=True)  # This refuses a setting that no file could hold.
    settings.prompting.check_functions()
    settings.warn_of_equal_answers()
    with naming_a_full_disk(out), contextlib.ExitStack() as opened:
        suite = Suite.open(
            settings.env, settings.prompting, opened, held_out=True, count=settings.tasks
        )
        # A resumed evaluation is known by all of its env's tasks.
        listed = suite.tasks
        suite = held_out.without_repeats(_without_leaks(settings, suite), resources.timeout)
        settings = settings.suited_to([source.profile for source in suite.sources.values()])
        resources = _as_in_its_run(settings, resources)
        tasks, concurrency = suite.tasks, resources.concurrency or _usual_concurrency(settings)
        make_player = load_players(settings, resources, concurrency)
        judge = _load_judge(settings, resources, concurrency)
        judge.warn_if_trained_on(task.id for task in tasks)
        _warn_if_trained_on(settings, suite)

        def collector(condition: str) -> Collector:
            stack = _stack(settings, judge if condition == "judge-on" else None, resources.timeout)
            count = min(concurrency, len(tasks) * settings.repeats)
            made = Collector(suite, stack, make_player, count)
            return opened.enter_context(contextlib.closing(made))

        collectors = {condition: collector(condition) for condition in settings.conditions}
        opened.enter_context(locked(out))
        (folder.resume if resume else folder.begin)(settings, listed)
        clock.begin_log()
        opened.enter_context(folder.keeping_advice())
        display.say(f"Evaluating {settings.agent} on {len(tasks)} tasks of {suite.name}.")
        for condition in settings.conditions:
            left = _left_to_play(folder, condition, tasks, settings.repeats)
            with clock.timing(condition), display.bar(condition, len(left)) as advance:
                best_of = settings.best_of if condition == "judge-on" else 1
                played = attempts(collectors[condition], condition, left, settings.seed, best_of)
                with contextlib.closing(played):
                    _score(played, folder, advance)
        figures = summarise(folder.results, settings.repeats)
        folder.summarise({"agent": settings.agent, "task_set": suite.name, **figures})
    return folder.summary() or {}


def _usual_concurrency(settings: Settings) -> int:
    if settings.function is not None:
        # A user's own agent may keep state, or be unsafe in threads.
        return 1
    return 8 if settings.base_url or settings.judge_url else 64


def _load_judge(settings: Settings, resources: Resources, concurrency: int) -> WorldModel:
    if settings.judge is None:
        return WorldModel()
    return load_world_model(
        settings.judge,
        settings.judge_url,
        prompts=settings.judge_prompts,
        max_new_tokens=settings.judge_tokens,
        concurrency=concurrency,
        template_arguments=settings.judge_template_arguments,
        api_key=settings.judges_key(),
        **resources.model_dump(include={"device", "timeout", "retries"}),
    )


def _stack(settings: Settings, judge: WorldModel | None, timeout: float) -> Stack:
    inline = settings.inline_horizon
    return Stack(
        wia=None if inline is None else {"horizon": inline or None},
        judge=judge,
        editact=settings.model_dump(include={"mode", "rate", "samples"}),
        step_timeout=timeout,
    )


def _run_of(settings: Settings) -> RunFolder | None:
    """The training run whose model is the agent."""
    model = Path(settings.agent)
    run = RunFolder(model.parent)
    return run if not settings.base_url and model == run.model and run.exists() else None


def _as_in_its_run(settings: Settings, resources: Resources) -> Resources:
    """The same batches round in the same way, and so give the run's own figure."""
    if (run := _run_of(settings)) is None:
        return resources
    config = run.config()
    concurrency = resources.concurrency or config.rollout.batch_size
    return resources.model_copy(
        update={"concurrency": concurrency, "precision": config.model.precision}
    )


def _without_leaks(settings: Settings, suite: Suite) -> Suite:
    """Leave out what the run's own evaluations did."""
    run = _run_of(settings)
    leaked = {*run.leaked()} & {*suite.tasks} if run else set()
    is_the_training_set = len(leaked) == len(suite.tasks)
    return suite if is_the_training_set else held_out.without(suite, {each.id for each in leaked})


def _warn_if_trained_on(settings: Settings, suite: Suite) -> None:
    if (run := _run_of(settings)) is None:
        return
    if count := held_out.count_trained_on(suite, run.tasks_played("train")):
        cause = f"trained on {count} of these tasks"
    elif any(run.trained_on_split(source.task_set) for source in suite.sources.values()):
        cause = f"trained on tasks of {suite.name}"
    else:
        return
    warnings.warn(f"{run.path} was {cause}, so this score is not held out.", stacklevel=1)


def _left_to_play(
    folder: EvaluationFolder, condition: str, tasks: list[Task], repeats: int
) -> list[tuple[Task, int]]:
    done = {(each.task_id, each.repeat) for each in folder.results if each.condition == condition}
    tries = [(task, repeat) for repeat in range(repeats) for task in tasks]
    left = [(task, repeat) for task, repeat in tries if (task.id, repeat) not in done]
    return sorted(left, key=lambda each: each[0].id in folder.met_errors)


def _score(
    played: Iterable[Attempt], folder: EvaluationFolder, advance: Callable[[], None]
) -> None:
    recent_faults = collections.deque[bool](maxlen=_PATIENCE)
    for attempt in played:
        result, error = attempt.result, attempt.error
        folder.add(result, attempt.episode)
        advance()
        refused = isinstance(error, ChatError) and error.of_this_request
        # On resuming, all the tasks that always fail come in a row.
        of_this_task = refused or result.task_id in folder.met_errors
        recent_faults.append(error is not None and not of_this_task)
        if recent_faults.count(True) == _PATIENCE:
            raise ChatError(f"{_PATIENCE} tasks running met an error: {result.error}")
