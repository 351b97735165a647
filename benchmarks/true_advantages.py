"""Estimates each step's true advantage for a fixed policy, by playing on from it many times.

The truth is the change that a step makes to the chance of a win, V(after) - V(before). The engine
and the policy are restarted at a step by replaying the commands before it.
"""

import contextlib
import dataclasses
import math
import random
from pathlib import Path

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.llm.batcher import Batcher
from agentgym_roleagent.rollout.agent import Agent, command_encoder
from agentgym_roleagent.rollout.collector import Collector
from agentgym_roleagent.rollout.seat import Seat
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.runs.recipe import config_to_resume
from agentgym_roleagent.trainers import environments
from agentgym_roleagent.trainers.learning.policy import Policy


class Branching(Agent):
    """It repeats the replies in `script` but for the last, where it does anything else."""

    script = ()

    def begin(self, env, seed):
        super().begin(env, seed)
        self._left = [*self.script]

    def act(self, prompt, info):
        if len(self._left) > 1:
            return self._left.pop(0)
        avoided = self._left.pop() if self._left else None
        while (reply := super().act(prompt, info)) == avoided:
            pass
        return reply


class Prober:
    def __init__(self, run: Path, resources: contextlib.ExitStack, seats: int) -> None:
        self.config = config = config_to_resume(run, allow_import=False)
        policy = Policy(config, saved=run / "model")
        self._sampler = sampler = policy.sampler
        self.suite = Suite.open(config.env, resources, held_out=False)
        stack = environments.stack_for(config, learning=False)
        own = sampler, policy.decoding, command_encoder(sampler, policy.decoding)
        self._collector = Collector(lambda: Seat(self.suite, stack, Branching(*own)), seats)
        resources.callback(self._collector.close)

    def groups(self, tasks, size: int, seed: int):
        groups, errors = self._collector.collect(Batcher(self._sampler), tasks, size, seed)
        assert not errors, errors
        return groups

    def truths(self, groups, rollouts: int, seed: int) -> list[list[list[float]]]:
        """For the first episode of each group: for each of `rollouts`, an estimate for each step.

        A rollout from before a step makes the episode's own choice with a known chance, and is
        then as good as one from after it. So only the others are played, and most noise cancels.
        """
        rng, wins = random.Random(seed), {}
        jobs = [
            (number, step, rollout)
            for number, group in enumerate(groups)
            for step, completion in enumerate(group.completions[0])
            for rollout in range(rollouts)
            if rng.random() > math.exp(sum(completion.logprobs))
        ]

        def play(seat, job):
            group = groups[job[0]]
            seat.player.script = [each.action for each in group.episodes[0].steps[: job[1] + 1]]
            wins[job] = seat.play(group.task, 0, derive_seed(seed, *job)).episode.success
            seat.player.script = ()

        self._collector.run(Batcher(self._sampler), jobs, play, dealt=True)
        return [
            [_changes(group.episodes[0], number, rollout, wins) for rollout in range(rollouts)]
            for number, group in enumerate(groups)
        ]


def _changes(episode, number: int, rollout: int, wins) -> list[float]:
    after, changes = episode.success, []
    for step in reversed(range(len(episode.steps))):
        before = wins.get((number, step, rollout), after)
        changes.append(float(after) - before)
        after = before
    return changes[::-1]


def rehashed(episode, env):
    """The episode with the state hashes that `env`, which has a `StateHash`, gives it."""
    _, info = env.reset(options={"task_id": episode.task.id})
    steps = []
    for step in episode.steps:
        steps.append(dataclasses.replace(step, state_hash=info["state_hash"]))
        info = env.step(step.response.command)[4]
    return dataclasses.replace(episode, steps=(*steps,), final_state_hash=info["state_hash"])
