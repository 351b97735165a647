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
from agentgym_roleagent.response.reply import Reply
from agentgym_roleagent.rollout.collector import Collector, Job
from agentgym_roleagent.rollout.local_player import LocalPlayer
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.runs.stored_settings import config_to_resume
from agentgym_roleagent.trainers import environments
from agentgym_roleagent.trainers.learning.policy import Policy


class Branching(LocalPlayer):
    """It repeats the replies of its seed's script but for the last, where it does anything else."""

    def __init__(self, sampler, encoder, scripts):
        super().__init__(sampler, encoder)
        self._scripts = scripts

    def begin(self, env, seed):
        super().begin(env, seed)
        self._left = [*self._scripts.get(seed, ())]

    async def act(self, prompt, info):
        if len(self._left) > 1:
            return Reply(self._left.pop(0))
        avoided = self._left.pop() if self._left else None
        while (reply := await super().act(prompt, info)) == avoided:
            pass
        return reply


class Prober:
    def __init__(self, run: Path, resources: contextlib.ExitStack, at_once: int) -> None:
        self.config = config = config_to_resume(run, allow_import=True, trust=False)
        policy, self._scripts = Policy(config, saved=run / "model"), {}
        self.suite = Suite.open(config.env, config.prompt, resources, held_out=False)
        stack = environments.stack_for(config, learning=False)
        own = policy.sampler, policy.encoders(self.suite)[""], self._scripts
        self._collector = Collector(self.suite, stack, lambda _: Branching(*own), at_once)
        resources.callback(self._collector.close)

    def groups(self, tasks, size: int, seed: int):
        groups, errors = self._collector.collect(tasks, size, seed)
        assert not errors, errors
        return groups

    def truths(self, groups, rollouts: int, seed: int) -> list[list[list[float]]]:
        """For the first episode of each group: for each of `rollouts`, an estimate for each step.

        A rollout from before a step makes the episode's own choice with a known chance, and is
        then as good as one from after it. So only the others are played, and most noise cancels.
        """
        rng = random.Random(seed)
        jobs = [
            (number, step, rollout)
            for number, group in enumerate(groups)
            for step, completion in enumerate(group.completions[0])
            for rollout in range(rollouts)
            if rng.random() > math.exp(sum(completion.logprobs))
        ]

        to_play = [Job(groups[job[0]].task, 0, derive_seed(seed, *job)) for job in jobs]
        for (number, step, _), job in zip(jobs, to_play, strict=True):
            steps = groups[number].episodes[0].steps[: step + 1]
            self._scripts[job.player_seed] = [each.action for each in steps]
        with self._collector.playing(to_play) as results:
            wins = {jobs[number]: played.episode.success for number, played in results}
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
