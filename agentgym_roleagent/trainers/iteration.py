"""One iteration of RL: play groups of episodes, then learn from them."""

import dataclasses
import functools
import time
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from agentgym_roleagent._support import derive_seed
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

_OF_AN_OBJECTIVE = ("cross_entropy", "accuracy", "seconds_cross_entropy")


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
        config, iteration, groups = self.config, rollout.iteration, rollout.groups
        started, episodes = time.perf_counter(), rollout.episodes
        self.policy.rest_sampler()
        self.learner.optimizer.set_rate(iteration, config.iterations)
        learned = self._update(rollout, derive_seed(config.seed, iteration))
        learned["seconds_log_probs"] = learned.pop("log_prob_seconds")
        updated = time.perf_counter()
        syncing = self.policy.sync()
        steering = self.ranks.from_first(lambda: self._steer(iteration, groups))
        steered = time.perf_counter()

        row: dict[str, Any] = {
            **(steering or {}),
            **metrics.rollout_metrics(groups, rollout.tasks, config.rollout, config.advantage),
            **dict.fromkeys(("kl", "entropy", "logprob_gap")),
            **learned,
            "learning_rate": self.learner.optimizer.rate,
            **(metrics.edit_metrics(episodes) if config.editact.enabled else {}),
            **rollout.costs,
            "seconds_update": updated - started - _seconds(learned),
            "seconds_sync": syncing,
            "seconds_curriculum": 0.0 if steering is None else steered - updated - syncing,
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
    def _steer(self, iteration: int, groups: Sequence[Group]) -> dict[str, Any] | None:
        return self.schedules.learn(iteration, groups) if self.schedules else None

    def _update(self, rollout: Rollout, seed: int) -> dict[str, Any]:
        """The policy's steps, with any joint objective, and then each separate one's."""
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
            started, weight = (
                time.perf_counter(),
                hindsight.weight_at(self.config, rollout.iteration),
            )
            rows["hindsight"] = self._in_hindsight(rollout.groups, seed)
            seconds["hindsight"] = time.perf_counter() - started
            # The policy's steps have room for one objective.
            has_room = not any(each.joint for each in objectives)
            objectives.append(Objective("hindsight", (), weight, has_room))

        joint = next((each for each in objectives if each.joint), None)
        total = settings.epochs * (len(samples) + sum(map(len, rows.values())))
        with self.display.bar("Update", total) as advance:
            joining, weight = (rows[joint.name], joint.weight) if joint else ([], 1.0)
            learned: dict[str, Any] = learner.update(samples + joining, seed, advance, weight)
            learned["seconds_forecast"] = 0.0
            in_the_same_steps = {
                key: learned.pop(key) for key in _OF_AN_OBJECTIVE if key in learned
            }
            for objective in objectives:
                name, own = objective.name, in_the_same_steps
                if not objective.joint:
                    started = time.perf_counter()
                    own = learner.update(rows[name], seed, advance, objective.weight)
                    own["seconds_cross_entropy"] = time.perf_counter() - started
                    for key in ("updates", "skipped_updates"):
                        learned[key] += own[key]
                learned[f"{name}_samples"] = len(rows[name])
                learned[f"{name}_loss"] = own.get("cross_entropy")
                learned[f"{name}_accuracy"] = own.get("accuracy")
                learned[f"seconds_{name}"] = seconds[name] + own.get("seconds_cross_entropy", 0.0)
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
