"""A run's evaluations on held-out tasks: with the judge off, and with it on if there is one."""

import functools
import math
import statistics
import warnings
from collections.abc import Mapping
from typing import Any

from agentgym_roleagent.display import Display
from agentgym_roleagent.editing import EditReport
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.runs.clock import Clock
from agentgym_roleagent.runs.run_folder import RunFolder
from agentgym_roleagent.settings.training import Config
from agentgym_roleagent.trainers import metrics
from agentgym_roleagent.trainers.learning.ranks import Ranks
from agentgym_roleagent.trainers.playing import Players
from agentgym_roleagent.types import Episode

# Each stage names its files of episodes, and has a suffix for its keys in the logs.
_SUFFIXES = {"eval": "", "judged": "_judged"}


class Evaluator:
    def __init__(
        self,
        suite: Suite,
        players: Mapping[str, Players],
        config: Config,
        folder: RunFolder,
        clock: Clock,
        display: Display,
        ranks: Ranks,
    ) -> None:
        """`players` has those of the stage `eval`, and of `judged` if there is a judge."""
        self._suite, self._tasks, self._players, self._config = suite, suite.tasks, players, config
        self._folder, self._clock, self._display, self._ranks = folder, clock, display, ranks
        if config.eval.final_repeats > 1 and not config.eval.temperature:
            warnings.warn(
                "At eval.temperature=0, each of eval.final_repeats gives the same answers.",
                stacklevel=1,
            )

    def evaluate(self, iteration: int) -> dict[str, Any]:
        """Play each task, with the same seeds every time, unless that is on file."""
        figures: dict[str, Any] = {}
        repeats = self._config.eval.final_repeats if iteration == self._config.iterations else 1
        for stage in self._players:
            episodes = self._ranks.from_first(functools.partial(self._on_file, stage, iteration))
            if metrics.tries_at_a_task(episodes) < repeats:
                episodes = self._play(stage, iteration, repeats)
            figures[f"eval_success{_SUFFIXES[stage]}"] = metrics.success_rate(episodes)
            figures[f"eval_reward{_SUFFIXES[stage]}"] = metrics.mean_reward(episodes)
            figures[f"eval_errors{_SUFFIXES[stage]}"] = self._left_out(episodes)
            if self._suite.is_mix:
                figures[f"eval_by_env{_SUFFIXES[stage]}"] = metrics.by_env(episodes, self._suite)
        return figures

    def check_on_file(self, iteration: int) -> None:
        for stage in self._players:
            if not self._folder.recorded(stage, iteration):
                raise ValueError(
                    f"Cannot resume: {self._folder.path} has lost episodes/{stage}-{iteration:05}"
                    ".jsonl, which the summary needs."
                )

    def summary(self) -> dict[str, Any]:
        """A task that met an error in any of these evaluations is left out of all of them."""
        played = {
            f"{when}{_SUFFIXES[stage]}": self._on_file(stage, iteration)
            for stage in self._players
            for when, iteration in (("before", 0), ("after", self._config.iterations))
        }
        common = set.intersection(*({each.task.id for each in some} for some in played.values()))
        if not common:
            raise ValueError("No held-out task was played without an error both before and after.")
        summary: dict[str, Any] = {
            "eval_episodes": len(common),
            "eval_errors": len(self._tasks) - len(common),
            "eval_repeats": metrics.tries_at_a_task(played["after"]),
        }
        for name, some in played.items():
            episodes = [episode for episode in some if episode.task.id in common]
            summary[f"success_{name}"] = metrics.success_rate(episodes)
            summary[f"success_{name}_by_kind"] = metrics.success_by_kind(episodes)
            summary[f"score_{name}"] = statistics.fmean(episode.score for episode in episodes)
            if summary["eval_errors"]:
                summary[f"success_{name}_range"] = metrics.success_range(some, len(self._tasks))
            if name.endswith("_judged"):
                summary[f"share_{name}"] = EditReport.of(episodes).judged_share
            summary[f"reward_{name}"] = metrics.mean_reward(episodes)
            if self._suite.is_mix:
                summary[f"{name}_by_env"] = metrics.by_env(episodes, self._suite)
        return summary

    def note_repeated_starts(self) -> None:
        """Other seeds need not give other tasks."""
        seeded = {task.id for task in self._tasks if self._suite.source_of(task).seeded}
        if not seeded:
            return
        trained = {task.description for task in self._folder.tasks_played("train")}
        held_out = [task for task in self._folder.tasks_played("eval") if task.id in seeded]
        if count := sum(task.description in trained for task in held_out):
            self._display.say(
                f"{count} of the {len(held_out)} held-out seeds begin as a training episode did. "
                "If the beginning is the whole task, they test nothing new."
            )

    def _on_file(self, stage: str, iteration: int) -> list[Episode]:
        counted = {task.id for task in self._tasks}
        return [each for each in self._folder.recorded(stage, iteration) if each.task.id in counted]

    def _left_out(self, episodes: list[Episode]) -> int:
        return len(self._tasks) - metrics.count_tasks(episodes)

    def _play(self, stage: str, iteration: int, repeats: int) -> list[Episode]:
        with self._clock.timing(stage, iteration):
            episodes = self._players[stage].evaluate(self._config.seed, repeats)
        if self._ranks.first:
            self._folder.record(stage, iteration, episodes)
        success, reward = metrics.success_rate(episodes), metrics.mean_reward(episodes)
        graded = "" if math.isclose(reward, success) else f" The mean reward is {reward:.3f}."
        tries = f"{repeats} tries at each of " if repeats > 1 else ""
        self._display.say(
            f"Success after {iteration} iterations{', judge on' if stage == 'judged' else ''}: "
            f"{success:.1%} of {tries}{metrics.count_tasks(episodes)} tasks in "
            f"{self._suite.name}.{graded}"
        )
        if errors := self._left_out(episodes):
            low, high = metrics.success_range(episodes, len(self._tasks))
            self._display.say(f"  With the {errors} that met an error: {low:.1%} to {high:.1%}.")
        if outgrown := sum(episode.outgrown for episode in episodes):
            self._display.say(f"  {outgrown} outgrew the model's context, and count as lost.")
        if stage == "judged":
            share = EditReport.of(episodes).judged_share
            self._display.say(f"  The judge gave a verdict on {share:.1%} of the turns.")
        for name, own in metrics.by_env(episodes, self._suite).items():
            self._display.say(f"  {name}: {own['success']:.1%} of {own['episodes']}")
        return episodes
