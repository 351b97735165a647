"""Plays episodes side by side."""

import collections
import contextlib
import time
import warnings
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.display import for_terminal
from agentgym_roleagent.llm.batcher import Batcher
from agentgym_roleagent.rollout.guard import EnvFaultError
from agentgym_roleagent.rollout.local_player import LocalPlayer
from agentgym_roleagent.rollout.loop import Played, Player
from agentgym_roleagent.rollout.runner import Runner
from agentgym_roleagent.rollout.stack import Stack
from agentgym_roleagent.rollout.suite import Source, Suite
from agentgym_roleagent.types import Group, Task

_SECONDS_TO_UNWIND = 3


@dataclass(frozen=True, slots=True)
class Job:
    """One episode to play."""

    task: Task
    env_seed: int
    player_seed: int


class Collector:
    """It has `count` runners, and so plays that many episodes at once. `eager` is `Batcher`'s."""

    def __init__(
        self,
        suite: Suite,
        stack: Stack,
        make_player: Callable[[Source], Player],
        count: int,
        *,
        eager: bool = False,
    ) -> None:
        self.suite, self._eager = suite, eager
        self.batcher = Batcher()
        """The batcher of the latest episodes, which knows what they cost."""
        with contextlib.ExitStack() as opened:
            self.runners = [
                opened.enter_context(contextlib.closing(Runner(suite, stack, make_player)))
                for _ in range(count)
            ]
            envs = [env.unwrapped for runner in self.runners for env in runner.envs.values()]
            if len({id(env) for env in envs}) < len(envs):
                raise ValueError("The function that makes the env must return a new one each time.")
            self.close = opened.pop_all().close

    def playing(self, jobs: Sequence[Job]) -> contextlib.closing[Generator[tuple[int, Played]]]:
        """Gives each job's number and result, as it ends. Leaving the block stops the rest."""
        return contextlib.closing(self._play(jobs))

    def play_one(self, job: Job) -> Played:
        with self.playing([job]) as results:
            [(_, played)] = results
        return played

    def _play(self, jobs: Sequence[Job]) -> Generator[tuple[int, Played]]:
        runners, shared = self.runners[: len(jobs)], collections.deque(range(len(jobs)))
        batcher = self.batcher = Batcher(entangled=self.suite.has_outside_agents, eager=self._eager)
        # A local model's jobs are dealt beforehand, so that no batch depends on timing.
        is_local = any(
            isinstance(each, LocalPlayer) for r in runners for each in r.players.values()
        )
        queues = [
            collections.deque(range(place, len(jobs), len(runners))) if is_local else shared
            for place in range(len(runners))
        ]
        under_way: dict[int, tuple[int, float, float]] = {}

        def start_next(place: int) -> None:
            if queues[place]:
                number, runner = queues[place].popleft(), runners[place]
                under_way[place] = number, time.perf_counter(), runner.seconds_editing()
                job = jobs[number]
                batcher.start(
                    place, runner.play(job.task, job.env_seed, job.player_seed), runner.thread
                )

        def watch() -> None:
            for place in under_way if runners[0].thread else ():
                if played := runners[place].abandon_if_hung():
                    batcher.abandon(place, played)

        for place, runner in enumerate(runners):
            runner.stopped = False
            start_next(place)
        try:
            with contextlib.closing(batcher.results(watch)) as results:
                for place, played in results:
                    number, began, editing = under_way.pop(place)
                    played.seconds = time.perf_counter() - began
                    played.seconds_editing = runners[place].seconds_editing() - editing
                    if isinstance(played.error, EnvFaultError):
                        runners[place].replace_envs()
                    yield number, played
                    start_next(place)
        finally:
            # A thread that is waiting for a server would hold up Ctrl-C.
            deadline = time.monotonic() + _SECONDS_TO_UNWIND
            for runner in (runners[place] for place in under_way):
                runner.stopped = True
            for thread in filter(None, (runners[place].thread for place in under_way)):
                thread.wait(deadline - time.monotonic())

    def collect(
        self,
        tasks: Sequence[Task],
        group_size: int,
        seed: int,
        on_episode: Callable[[], None] = lambda: None,
        first: int = 0,
    ) -> tuple[list[Group], list[str]]:
        """A local model plays each task `group_size` times. The result depends on `seed` alone.

        An episode that met an error is left out, and so is a group that has no other. Those
        errors are returned too.
        `first` is the number of the first task, where other ranks play those before it.
        """
        jobs = [
            # A group shares the env's seed, so that its episodes face the same world.
            Job(
                task,
                derive_seed(seed, "env", group),
                derive_seed(seed, "agent", group * group_size + member),
            )
            for group, task in enumerate(tasks, start=first)
            for member in range(group_size)
        ]
        played = [Played()] * len(jobs)
        with self.playing(jobs) as results:
            for number, result in results:
                played[number] = result
                on_episode()
        errors = [
            f"{tasks[n // group_size].id}: {each.error}"
            for n, each in enumerate(played)
            if each.error
        ]
        warn_of_errors(errors, len(played))
        groups = [
            _group(task, played[number * group_size : (number + 1) * group_size])
            for number, task in enumerate(tasks)
        ]
        return [group for group in groups if group.episodes], errors


def warn_of_errors(errors: Sequence[str], episodes: int) -> None:
    if errors:
        warnings.warn(
            f"{len(errors)} of {episodes} episodes met an error, and are left out. The first was "
            f"of {for_terminal(errors[0])}",
            stacklevel=1,
        )


def _group(task: Task, members: Sequence[Played]) -> Group:
    whole = [each for each in members if each.episode]
    return Group(
        task,
        tuple(each.episode for each in whole if each.episode),
        tuple(each.completions for each in whole),
        tuple(each.numbers for each in whole),
        tuple(each.analysis for each in whole),
    )
