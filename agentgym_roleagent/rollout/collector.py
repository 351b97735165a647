"""Plays episodes side by side."""

import collections
import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import TypeVar

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.display import for_terminal
from agentgym_roleagent.llm.batcher import Batcher, Line
from agentgym_roleagent.rollout.agent import Sampled
from agentgym_roleagent.rollout.loop import Played
from agentgym_roleagent.rollout.seat import Seat
from agentgym_roleagent.types import Group, Task

_Job = TypeVar("_Job")


class Collector:
    def __init__(self, make_seat: Callable[[], Seat], count: int) -> None:
        with contextlib.ExitStack() as opened:
            self._seats = [
                opened.enter_context(contextlib.closing(make_seat())) for _ in range(count)
            ]
            envs = [env.unwrapped for seat in self._seats for env in seat.envs.values()]
            if len({id(env) for env in envs}) < len(envs):
                raise ValueError("The function that makes the env must return a new one each time.")
            self.close = opened.pop_all().close

    def run(
        self,
        batcher: Batcher,
        jobs: Sequence[_Job],
        do: Callable[[Seat, _Job], None],
        *,
        dealt: bool,
    ) -> None:
        """Each job goes to the first seat that is free, unless they are `dealt` beforehand.

        Dealt jobs meet the model in an order that does not depend on timing.
        """
        seats, shared = self._seats[: len(jobs)], collections.deque(jobs)

        def work(number: int, _: Line) -> None:
            seat = seats[number]
            left = collections.deque(jobs[number :: len(seats)]) if dealt else shared
            while not seat.stopped:
                try:
                    job = left.popleft()
                except IndexError:
                    return
                do(seat, job)

        def stop() -> None:
            for seat in seats:
                seat.stopped = True

        for seat in seats:
            seat.stopped = False
        workers = [functools.partial(work, number) for number in range(len(seats))]
        batcher.run(workers, stop)

    def collect(
        self,
        batcher: Batcher,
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
        played = [Played()] * (len(tasks) * group_size)

        def play(seat: Seat, index: int) -> None:
            group = index // group_size
            # A group shares the env's seed, so that its episodes face the same world.
            env_seed = derive_seed(seed, "env", first + group)
            player_seed = derive_seed(seed, "agent", first * group_size + index)
            played[index] = seat.play(tasks[group], env_seed, player_seed)
            on_episode()

        self.run(batcher, range(len(played)), play, dealt=True)
        errors = [
            f"{tasks[n // group_size].id}: {each.error}"
            for n, each in enumerate(played)
            if each.error
        ]
        if errors:
            warnings.warn(
                f"{len(errors)} of {len(played)} episodes met an error, and are left out. The "
                f"first was of {for_terminal(errors[0])}",
                stacklevel=1,
            )
        groups = [
            _group(task, played[number * group_size : (number + 1) * group_size])
            for number, task in enumerate(tasks)
        ]
        return [group for group in groups if group.episodes], errors


def _group(task: Task, members: Sequence[Played]) -> Group:
    episodes, completions, numbers, analyses = [], [], [], []
    for played in members:
        if played.episode is None:
            continue
        own = tuple(
            each.reply.completion for each in played.turns if isinstance(each.reply, Sampled)
        )
        # The record gets all that the model wrote, of which the env may have been sent less.
        steps = tuple(
            step if step.edited else dataclasses.replace(step, action=completion.text)
            for step, completion in zip(played.episode.steps, own, strict=True)
        )
        episodes.append(dataclasses.replace(played.episode, steps=steps))
        completions.append(own)
        numbers.append(played.numbers)
        analyses.append(played.analysis)
    return Group(task, tuple(episodes), tuple(completions), tuple(numbers), (*analyses,))
