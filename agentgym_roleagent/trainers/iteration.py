"""One iteration of RL: play groups of episodes, then learn from them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.display import Display
from agentgym_roleagent.trainers import metrics
from agentgym_roleagent.trainers.config import Config
from agentgym_roleagent.trainers.forecasts import forecast_samples
from agentgym_roleagent.trainers.learner import Learner
from agentgym_roleagent.trainers.playing import Players
from agentgym_roleagent.trainers.policy import Policy
from agentgym_roleagent.trainers.ranks import Ranks
from agentgym_roleagent.trainers.run_folder import RunFolder
from agentgym_roleagent.trainers.samples import policy_samples, with_advantages
from agentgym_roleagent.trainers.schedules import Schedule
from agentgym_roleagent.types import Episode, Group, TrainingSample

_OF_FORECASTS = ("cross_entropy", "accuracy", "seconds_cross_entropy")


@dataclass(frozen=True, slots=True)
class Rollout:
    iteration: int
    groups: list[Group]
    costs: dict[str, float]


@dataclass(frozen=True, slots=True)
class Iterations:
    config: Config
    policy: Policy
    learner: Learner
    players: Players
    schedule: Schedule
    folder: RunFolder
    display: Display
    ranks: Ranks

    def play(self, iteration: int) -> Rollout:
        """This leaves the weights and the schedule alone, so it may be cut short."""
        tasks = self.ranks.from_first(lambda: self.schedule.draw(iteration))
        seed = derive_seed(self.config.seed, iteration)
        groups, costs = self.players.play(tasks, self.config.rollout.group_size, seed)
        played = time.perf_counter()
        groups = [with_advantages(group, self.config) for group in groups]
        if self.ranks.first:
            self.folder.record("train", iteration, _episodes(groups))
        return Rollout(iteration, groups, {**costs, "seconds_credit": time.perf_counter() - played})

    def learn(self, rollout: Rollout) -> dict[str, Any]:
        """Update the weights and then the schedule. Return the line to log."""
        config, iteration, groups = self.config, rollout.iteration, rollout.groups
        started, episodes = time.perf_counter(), _episodes(groups)
        samples = [row for group in groups for row in policy_samples(group, config.update.average)]
        self.policy.rest_sampler()
        learned = self._update(groups, samples, derive_seed(config.seed, iteration))
        updated, log_probs = time.perf_counter(), learned.pop("log_prob_seconds")
        syncing = self.policy.sync()
        steering = self.ranks.from_first(lambda: self._steer(iteration, episodes))
        steered = time.perf_counter()

        row: dict[str, Any] = {
            **metrics.rollout_metrics(groups, config),
            **dict.fromkeys(("kl", "entropy", "logprob_gap")),
            **learned,
            **steering,
            **(metrics.edit_metrics(episodes) if config.editact.enabled else {}),
            **rollout.costs,
            "seconds_log_probs": log_probs,
            "seconds_update": updated - started - log_probs - learned["seconds_forecast"],
            "seconds_sync": syncing,
            "seconds_curriculum": steered - updated - syncing if steering else 0.0,
        }
        row["seconds"] = sum(value for key, value in row.items() if key.startswith("seconds_"))
        if config.cope.enabled:
            row["forecast_time_share"] = row["seconds_forecast"] / row["seconds"]
        return row

    def _steer(self, iteration: int, episodes: Sequence[Episode]) -> dict[str, Any]:
        failures, steering = self.schedule.learn(iteration, episodes)
        self.folder.record_failures(iteration, failures)
        return steering

    def _update(
        self, groups: Sequence[Group], samples: list[TrainingSample], seed: int
    ) -> dict[str, Any]:
        cope, learner = self.config.cope, self.learner
        if not cope.enabled:
            with self.display.bar("Update", len(samples)) as advance:
                return {**learner.update(samples, seed, advance), "seconds_forecast": 0.0}

        started = time.perf_counter()
        forecasts = forecast_samples(groups, self.policy.sampler, self.config)
        for row in forecasts:
            self.policy.sampler.check_fits(len(row.prompt_ids), len(row.token_ids))
        seconds = time.perf_counter() - started
        with self.display.bar("Update", len(samples) + len(forecasts)) as advance:
            if cope.update == "joint":
                learned = learner.update(samples + forecasts, seed, advance, cope.loss_weight)
                forecast = {key: learned.pop(key) for key in _OF_FORECASTS if key in learned}
            else:
                learned = learner.update(samples, seed, advance)
                started = time.perf_counter()
                forecast = learner.update(forecasts, seed, advance, cope.loss_weight)
                forecast["seconds_cross_entropy"] = time.perf_counter() - started
                for key in ("updates", "skipped_updates"):
                    learned[key] += forecast[key]
        return {
            **learned,
            "forecast_samples": len(forecasts),
            "forecast_loss": forecast.get("cross_entropy"),
            "forecast_accuracy": forecast.get("accuracy"),
            "seconds_forecast": seconds + forecast.get("seconds_cross_entropy", 0.0),
        }


def _episodes(groups: Sequence[Group]) -> list[Episode]:
    return [episode for group in groups for episode in group.episodes]
