"""One iteration of RL: play groups of episodes, then learn from them."""

import contextlib
import dataclasses
import functools
import time
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from rich.console import Console

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent._threads import OwnThread
from agentgym_roleagent.display import Display
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.runs.run_folder import RunFolder
from agentgym_roleagent.settings.training import Config
from agentgym_roleagent.trainers import metrics
from agentgym_roleagent.trainers.algorithms import dynamic, hindsight
from agentgym_roleagent.trainers.algorithms.algorithm import Algorithm, Objective
from agentgym_roleagent.trainers.algorithms.schedules import Schedules
from agentgym_roleagent.trainers.learning.advice import during
from agentgym_roleagent.trainers.learning.learner import Learner
from agentgym_roleagent.trainers.learning.policy import Policy
from agentgym_roleagent.trainers.learning.ranks import Ranks
from agentgym_roleagent.trainers.playing import NothingPlayedError, Players
from agentgym_roleagent.trainers.samples import policy_samples, target_samples, that_fit
from agentgym_roleagent.types import Episode, Group, TrainingSample


@dataclass(frozen=True, slots=True)
class Rollout:
    iteration: int
    tasks: int
    """How many were tried."""
    groups: list[Group]
    kept: list[Group]
    """Those to learn from."""
    costs: dict[str, float]

    @property
    def episodes(self) -> list[Episode]:
        return _episodes(self.groups)


@dataclass(frozen=True, slots=True)
class Iterations:
    config: Config
    algorithm: Algorithm
    suite: Suite
    policy: Policy
    learner: Learner
    players: Players
    schedules: Schedules | None
    """Only the first rank has them."""
    folder: RunFolder
    display: Display
    ranks: Ranks
    replay: hindsight.Replay = field(default_factory=hindsight.Replay)

    def play(self, iteration: int) -> Rollout:
        """This leaves the weights and the schedules alone, so it may be cut short."""
        settings, schedules = self.config.rollout, self.schedules
        tasks = self.ranks.from_first(lambda: schedules.draw(iteration) if schedules else [])
        groups, kept, costs, tried = list[Group](), list[Group](), Counter[str](), 0
        for number in range(settings.rounds):
            if not (count := dynamic.tasks_to_play(settings.tasks, len(kept), tried)):
                break
            seed = derive_seed(self.config.seed, iteration, *([number] if number else []))
            own, tried = tasks[tried : tried + count], tried + count
            try:
                played, cost = self.players.play(own, settings.group_size, seed)
                started = time.perf_counter()
                played = self._rewarded(played)
            except NothingPlayedError:
                if not groups:
                    raise
                continue
            self._warn_of_unequal_starts(played)
            for group, keep in self._credit(played):
                groups.append(group)
                kept += [group] if keep else []
            costs.update({**cost, "seconds_credit": time.perf_counter() - started})
        started = time.perf_counter()
        if self.ranks.first and (iteration - 1) % settings.record_every == 0:
            self.folder.record("train", iteration, _episodes(groups))
        costs.update({"seconds_credit": time.perf_counter() - started})
        return Rollout(iteration, tried, groups, kept, {**costs})

    def learn(self, rollout: Rollout) -> dict[str, Any]:
        """Update the weights and then the schedules. Return the line to log."""
        self.policy.rest_sampler()
        learned = self._timed_update(rollout, self.display)
        learned["seconds_sync"] = self.policy.sync()
        return self._row(rollout, self._steer(rollout), learned)

    def start_learning(self, rollout: Rollout) -> Callable[[], dict[str, Any]]:
        """As `learn`, but the sampler may play on until the function that this returns is called.

        The schedules come first, so that they are not stale.
        """
        started, steering = time.perf_counter(), self._steer(rollout)
        with contextlib.closing(OwnThread()) as thread:
            update = thread.submit(
                lambda: self._timed_update(rollout, Display(Console(quiet=True)))
            )

        def finish() -> dict[str, Any]:
            learned = update.result() | {"seconds_sync": self.policy.sync()}
            return self._row(rollout, steering, learned) | {
                "seconds": time.perf_counter() - started
            }

        return finish

    def _timed_update(self, rollout: Rollout, display: Display) -> dict[str, Any]:
        started, optimizer = time.perf_counter(), self.learner.optimizer
        optimizer.set_rate(rollout.iteration, self.config.iterations)
        learned = self._update(rollout, derive_seed(self.config.seed, rollout.iteration), display)
        learned["seconds_log_probs"] = learned.pop("log_prob_seconds")
        learned["seconds_update"] = time.perf_counter() - started - _seconds(learned)
        return learned | {"learning_rate": optimizer.rate}

    def _row(
        self, rollout: Rollout, steering: dict[str, Any], learned: dict[str, Any]
    ) -> dict[str, Any]:
        config, groups, episodes = self.config, rollout.groups, rollout.episodes
        row: dict[str, Any] = {
            **steering,
            **metrics.rollout_metrics(groups, rollout.tasks, config.rollout, config.advantage),
            **dict.fromkeys(("kl", "entropy", "logprob_gap")),
            **learned,
            **(metrics.edit_metrics(episodes) if config.editact.enabled else {}),
            **rollout.costs,
        }
        row["seconds"] = _seconds(row)
        if config.cope.enabled:
            row["forecast_time_share"] = row["seconds_forecast"] / row["seconds"]
        if config.aiw.hindsight:
            row["hindsight_episodes"] = sum(len(episode.hindsight) for episode in episodes)
        if self.algorithm.filters:
            row["groups_dropped"] = len(groups) - len(rollout.kept)
        if self.suite.is_mix:
            row["by_env"] = metrics.by_env(episodes, self.suite)
        return row

    def _rewarded(self, groups: Sequence[Group]) -> list[Group]:
        """With the user's rewards, and without the episodes that could not be given any."""
        if self.algorithm.reward is None:
            return [*groups]
        rewarded = self.ranks.from_first(
            lambda: [self.algorithm.rewarded(group.episodes) for group in groups]
        )
        left = [group.with_episodes(own) for group, own in zip(groups, rewarded, strict=True)]
        if not (left := [group for group in left if group.episodes]):
            raise NothingPlayedError("The reward function failed on every episode.")
        return left

    def _credit(self, groups: Sequence[Group]) -> list[tuple[Group, bool]]:
        """Each group with its advantages, and whether to learn from it."""

        def judged() -> list[tuple[tuple[Episode, ...], bool]]:
            credited = self.algorithm.credit([group.episodes for group in groups])
            return [(episodes, self.algorithm.keeps(episodes)) for episodes in credited]

        # On one rank, so that all learn the same even from a user's function that draws at random.
        return [
            (dataclasses.replace(group, episodes=episodes), keep)
            for group, (episodes, keep) in zip(groups, self.ranks.from_first(judged), strict=True)
        ]

    @during("sampling")
    def _steer(self, rollout: Rollout) -> dict[str, Any]:
        started, schedules = time.perf_counter(), self.schedules
        figures = self.ranks.from_first(
            lambda: schedules.learn(rollout.iteration, rollout.groups) if schedules else None
        )
        seconds = 0.0 if figures is None else time.perf_counter() - started
        return {**(figures or {}), "seconds_curriculum": seconds}

    def _update(self, rollout: Rollout, seed: int, display: Display) -> dict[str, Any]:
        """The policy's steps, with the joint objectives, and then each separate one's."""
        learner, objectives, groups = self.learner, [*self.algorithm.objectives], rollout.kept
        settings, by_env = self.config.update, self.policy.encoders(self.suite)
        encoders = [by_env[self.suite.source_of(group.task).name] for group in groups]
        samples = [
            row
            for number, group in enumerate(groups)
            for row in policy_samples(
                group, settings.average, number if encoders[number].prompt.conversation else None
            )
        ]
        rows, seconds = {}, {}
        for objective in objectives:
            started = time.perf_counter()
            find = functools.partial(objective.targets, [group.episodes for group in groups])
            targets = self.ranks.from_first(find)
            rows[objective.name] = target_samples(targets, self.policy.sampler, groups, encoders)
            seconds[objective.name] = time.perf_counter() - started
        if self.config.aiw.hindsight:
            started = time.perf_counter()
            rows["hindsight"] = self._in_hindsight(rollout.groups, seed)
            seconds["hindsight"] = time.perf_counter() - started
            weight = hindsight.weight_at(self.config, rollout.iteration)
            objectives.append(Objective("hindsight", (), weight))

        weights = {each.name: each.weight * each.strength(rollout.episodes) for each in objectives}
        separate = []
        for objective in objectives:
            name = objective.name
            named = [dataclasses.replace(row, objective=name) for row in rows[name]]
            if objective.joint:
                samples += named
            else:
                separate.append((name, named))
        total = settings.epochs * (len(samples) + sum(len(own) for _, own in separate))
        with display.bar("Update", total) as advance:
            learned: dict[str, Any] = learner.update(samples, seed, advance, weights)
            for name, own in separate:
                started = time.perf_counter()
                result = learner.update(own, seed, advance, weights)
                learned |= {key: each for key, each in result.items() if key.startswith(name)}
                learned[f"seconds_{name}"] = time.perf_counter() - started
                for key in ("updates", "skipped_updates"):
                    learned[key] += result[key]
        learned.setdefault("seconds_forecast", 0.0)
        for name in rows:
            learned = dict.fromkeys((f"{name}_loss", f"{name}_accuracy")) | learned
            learned[f"{name}_samples"] = len(rows[name])
            learned[f"seconds_{name}"] = seconds[name] + learned.get(f"seconds_{name}", 0.0)
        return learned

    def _in_hindsight(self, groups: Sequence[Group], seed: int) -> list[TrainingSample]:
        sampler, encoders = self.policy.sampler, self.policy.encoders(self.suite)
        for group in groups:
            self.replay.add(
                group, sampler.template, encoders[self.suite.source_of(group.task).name]
            )
        drawn = self.replay.draw(len(_episodes(groups)), seed)
        return that_fit(drawn, sampler, "relabelled episodes")

    def _warn_of_unequal_starts(self, groups: Sequence[Group]) -> None:
        for group in groups:
            source = self.suite.source_of(group.task)
            if source.seeded and len({each.steps[0].observation for each in group.episodes}) > 1:
                warnings.warn(
                    f"{source.task_set} starts differently from the same seed, so a group's "
                    "episodes are not of one task. Draw from self.np_random in reset.",
                    stacklevel=1,
                )


def _episodes(groups: Sequence[Group]) -> list[Episode]:
    return [episode for group in groups for episode in group.episodes]


def _seconds(row: dict[str, Any]) -> float:
    return float(sum(value for key, value in row.items() if key.startswith("seconds_")))
