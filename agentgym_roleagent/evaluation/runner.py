"""Plays each task once under each condition, in as many threads as are asked for."""

import collections
import contextlib
import dataclasses
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agentgym_roleagent import wrappers
from agentgym_roleagent._storage import locked
from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.display import Display
from agentgym_roleagent.editing import EditReport, best_episode
from agentgym_roleagent.envs.base import EpisodeError, TaskEnv
from agentgym_roleagent.envs.making import fixed_subset, make_env, tasks_of
from agentgym_roleagent.evaluation.folder import EvaluationFolder, Result
from agentgym_roleagent.evaluation.players import Player, load_players
from agentgym_roleagent.evaluation.settings import Settings
from agentgym_roleagent.evaluation.summary import summarise
from agentgym_roleagent.judging.world_model import WorldModel, load_world_model
from agentgym_roleagent.llm.batcher import Batcher, Line
from agentgym_roleagent.llm.interfaces import Reply
from agentgym_roleagent.llm.openai_chat import ChatError
from agentgym_roleagent.types import Episode, Task, TextEnv
from agentgym_roleagent.wrappers.base import check_task_began
from agentgym_roleagent.wrappers.recorder import task_set_of

# With this many errors running, a server or an engine is taken to be down.
_PATIENCE = 16


@dataclasses.dataclass(frozen=True, slots=True)
class Resources:
    """What may change when an evaluation is resumed."""

    concurrency: int | None = None
    device: str = "auto"
    timeout: float = 120.0
    retries: int = 4


def evaluate(
    settings: Settings, resources: Resources, out: Path, display: Display, *, resume: bool
) -> dict[str, Any]:
    folder = EvaluationFolder(out)
    if not resume:
        folder.refuse_existing()
    with make_env(settings.env) as env:
        tasks, task_set = fixed_subset(tasks_of(env), settings.tasks), task_set_of(env)
    concurrency = resources.concurrency or (8 if settings.base_url or settings.judge_url else 64)
    make_player, sampler = load_players(
        settings,
        concurrency=concurrency,
        device=resources.device,
        timeout=resources.timeout,
        retries=resources.retries,
    )
    world_model = WorldModel()
    if settings.judge is not None:
        world_model = load_world_model(
            settings.judge,
            settings.judge_url,
            max_new_tokens=settings.judge_tokens,
            device=resources.device,
            concurrency=concurrency,
            api_key=settings.judges_key(),
            timeout=resources.timeout,
            retries=resources.retries,
        )
    world_model.warn_if_trained_on(task.id for task in tasks)

    with contextlib.ExitStack() as stack:
        seats = {
            condition: [
                stack.enter_context(
                    contextlib.closing(_Seat(settings, condition, make_player(), world_model))
                )
                for _ in range(min(concurrency, len(tasks)))
            ]
            for condition in settings.conditions
        }
        stack.enter_context(locked(out))
        (folder.resume if resume else folder.begin)(settings, tasks)
        display.say(f"Evaluating {settings.agent} on {len(tasks)} tasks of {task_set}.")
        for condition in settings.conditions:
            done = {each.task_id for each in folder.results if each.condition == condition}
            left = [task for task in tasks if task.id not in done]
            left.sort(key=lambda task: task.id in folder.met_errors)
            with display.bar(condition, len(left)) as advance:
                _play_all(left, seats[condition], Batcher(sampler), folder, advance)
        summary = {"agent": settings.agent, "task_set": task_set, **summarise(folder.results)}
        folder.summarise(summary)
    return summary


def _play_all(
    tasks: list[Task],
    seats: list["_Seat"],
    batcher: Batcher,
    folder: EvaluationFolder,
    advance: Callable[[], None],
) -> None:
    left, stopped = collections.deque(tasks), threading.Event()
    recent = collections.deque[bool](maxlen=_PATIENCE)

    def worker(seat: _Seat) -> Callable[[Line], None]:
        def work(line: Line) -> None:
            while not stopped.is_set():
                try:
                    task = left.popleft()
                except IndexError:
                    return
                result, episode = seat.attempt(task, line, stopped)
                if not stopped.is_set():
                    folder.add(result, episode)
                    advance()
                    passing = getattr(seat.fault, "of_this_request", False)
                    recent.append(seat.fault is not None and not passing)
                    if len(recent) == _PATIENCE and all(tuple(recent)):
                        raise ChatError(f"{_PATIENCE} tasks running met an error: {result.error}")

        return work

    batcher.run([worker(seat) for seat in seats], on_stop=stopped.set)


class _Seat:
    """A player, and its own env."""

    def __init__(
        self, settings: Settings, condition: str, player: Player, world_model: WorldModel
    ) -> None:
        self._settings, self._condition, self._player = settings, condition, player
        self.fault: ChatError | EpisodeError | None = None
        editact: dict[str, Any] | None = None
        wia = None
        if condition == "judge-on":
            editact = {"mode": settings.mode, "rate": settings.rate, "samples": settings.samples}
            editact["agent"] = player.act
            editact |= {name: self._watched(role) for name, role in world_model.roles().items()}
        if settings.inline_horizon is not None:
            wia = {"horizon": settings.inline_horizon or None}
        self._env: TextEnv = wrappers.wrap(
            make_env(settings.env),
            style=settings.style,
            history=settings.history,
            wia=wia,
            editact=editact,
        )
        self._report = self._env.get_wrapper_attr("report") if editact else EditReport()
        self._tries = settings.best_of if editact else 1

    def close(self) -> None:
        self._env.close()

    def attempt(
        self, task: Task, line: Line, stopped: threading.Event
    ) -> tuple[Result, Episode | None]:
        started, edit_seconds = time.perf_counter(), self._report.seconds
        replies: list[Reply] = []
        self.fault = None
        try:
            ends = [self._play(task, each, line, replies, stopped) for each in range(self._tries)]
        except (ChatError, EpisodeError) as error:
            self.fault = error
            return Result(self._condition, task.id, task.kind, error=str(error)), None
        episodes = [info["recorded_episode"] for info in ends]
        episode = best_episode(episodes) if self._tries > 1 else episodes[0]
        end, base = ends[episodes.index(episode)], self._env.unwrapped
        edits = EditReport.of(episodes)
        result = Result(
            self._condition,
            task.id,
            task.kind,
            success=episode.success,
            steps=len(episode.steps),
            invalid=sum(not step.valid for step in episode.steps),
            cut_off=sum(reply.cut_off for reply in replies),
            prompt_tokens=sum(reply.prompt_tokens for reply in replies),
            reply_tokens=sum(reply.reply_tokens for reply in replies),
            seconds=time.perf_counter() - started,
            verdicts=dict(edits.verdicts),
            outcomes=dict(edits.outcomes),
            edit_tokens=edits.tokens,
            edit_seconds=self._report.seconds - edit_seconds,
            score=episode.score,
            measures={key: end[key] for key in base.measures} if isinstance(base, TaskEnv) else {},
        )
        return result, episode

    def _watched(self, role: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """An episode whose judge could not be reached does not measure that judge."""

        def watched(decision: Any) -> Any:
            try:
                return role(decision)
            except ChatError as error:
                self.fault = error
                raise

        return watched

    def _play(
        self, task: Task, attempt: int, line: Line, replies: list[Reply], stopped: threading.Event
    ) -> dict[str, Any]:
        """Return the last info."""
        seed = derive_seed(self._settings.seed, task.id)
        prompt, info = self._env.reset(seed=seed, options={"task_id": task.id})
        check_task_began(task.id, info.get("task_id", task.id))
        self._player.begin(self._env, line, derive_seed(seed, attempt))
        while "recorded_episode" not in info:
            if stopped.is_set():
                raise ChatError("Stopped.")
            replies.append(self._player.act(prompt, info))
            prompt, _, _, _, info = self._env.step(str(replies[-1]))
            if self.fault:
                raise self.fault
        return info
