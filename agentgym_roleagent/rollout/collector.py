"""Plays groups of episodes side by side, one thread and one env for each."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.envs.base import EpisodeError
from agentgym_roleagent.llm.batcher import Batcher, Line
from agentgym_roleagent.llm.interfaces import ChatModel, Sampler
from agentgym_roleagent.rollout.agent import Agent, Decoding
from agentgym_roleagent.types import Completion, Episode, Group, Task, TextEnv
from agentgym_roleagent.wrappers.base import check_task_began

_Played = tuple[Episode, tuple[Completion, ...]]


class Collector:
    """`make_env` builds a recorded stack of wrappers around the chat model that its roles use."""

    def __init__(
        self,
        make_env: Callable[[ChatModel], TextEnv],
        sampler: Sampler,
        decoding: Decoding,
        slots: int,
    ) -> None:
        self._agents = [Agent(sampler, decoding) for _ in range(slots)]
        self._envs = [make_env(agent) for agent in self._agents]

    def collect(
        self,
        batcher: Batcher,
        tasks: Sequence[Task],
        group_size: int,
        seed: int,
        on_episode: Callable[[], None] = lambda: None,
        first: int = 0,
    ) -> list[Group]:
        """Play each task `group_size` times. The result depends on `seed`, not on thread timing.

        An episode whose env failed is left out, and so is a group that has no other.
        `first` is the number of the first task, where other ranks play those before it.
        """
        count, slots = len(tasks) * group_size, len(self._envs)
        played: dict[int, _Played] = {}
        errors: list[EpisodeError] = []

        def work(slot: int, line: Line) -> None:
            for index in range(slot, count, slots):
                group = index // group_size
                self._agents[slot].begin_episode(
                    line, derive_seed(seed, "agent", first * group_size + index)
                )
                # A group shares the env's seed too, so that its episodes face the same world.
                world = derive_seed(seed, "env", first + group)
                try:
                    played[index] = self._play(slot, tasks[group], world)
                except EpisodeError as error:
                    errors.append(error)
                on_episode()

        batcher.run([functools.partial(work, slot) for slot in range(min(slots, count))])
        if errors:
            warnings.warn(
                f"{len(errors)} of {count} episodes met an error, and are left out. The first: "
                f"{errors[0]}",
                stacklevel=1,
            )
        groups = []
        for number, task in enumerate(tasks):
            indices = range(number * group_size, (number + 1) * group_size)
            if members := [played[index] for index in indices if index in played]:
                episodes, completions = zip(*members, strict=True)
                groups.append(Group(task, episodes, completions))
        return groups

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _play(self, slot: int, task: Task, seed: int) -> _Played:
        env, agent = self._envs[slot], self._agents[slot]
        prompt, info = env.reset(seed=seed, options={"task_id": task.id})
        check_task_began(task.id, info.get("task_id"))
        completions = []
        while "recorded_episode" not in info:
            completion, reply = agent.act(prompt, info)
            completions.append(completion)
            prompt, _, _, _, info = env.step(reply)
        episode = info["recorded_episode"]
        steps = tuple(
            step if step.edited else dataclasses.replace(step, action=completion.text)
            for step, completion in zip(episode.steps, completions, strict=True)
        )
        return dataclasses.replace(episode, steps=steps), tuple(completions)
