"""A run's evaluations on held-out tasks: with the judge off, and with it on if there is one."""

import dataclasses
import functools
import statistics
from collections.abc import Sequence
from typing import Any

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.display import Display
from agentgym_roleagent.judging.world_model import WorldModel
from agentgym_roleagent.rollout.collector import Collector
from agentgym_roleagent.trainers import metrics
from agentgym_roleagent.trainers.config import Config
from agentgym_roleagent.trainers.environments import make_stack
from agentgym_roleagent.trainers.playing import Players
from agentgym_roleagent.trainers.policy import Policy
from agentgym_roleagent.trainers.ranks import Ranks
from agentgym_roleagent.trainers.run_folder import RunFolder
from agentgym_roleagent.types import Episode, Task

# Each stage names its files of episodes, and has a suffix for its keys in the logs.
_SUFFIXES = {"eval": "", "judged": "_judged"}


class Evaluator:
    def __init__(
        self,
        config: Config,
        tasks: Sequence[Task],
        policy: Policy,
        judge: WorldModel | None,
        folder: RunFolder,
        display: Display,
        ranks: Ranks,
    ) -> None:
        self._tasks, self._folder, self._display, self._ranks = tasks, folder, display, ranks
        self._seed = derive_seed(config.seed, "evaluation")

        def players(judge: WorldModel | None) -> Players:
            collector = Collector(
                lambda _: make_stack(config, held_out=True, judge=judge),
                policy.sampler,
                dataclasses.replace(policy.decoding, temperature=config.eval.temperature),
                slots=min(len(ranks.share(len(tasks))), config.rollout.batch_size),
            )
            return Players("Evaluation", collector, policy.sampler, ranks, display)

        self._players = {"eval": players(None)} | ({"judged": players(judge)} if judge else {})

    def evaluate(self, iteration: int) -> dict[str, float]:
        """Play each task once, with the same seeds every time, unless that is on file."""
        rates = {}
        for stage in self._players:
            on_file = functools.partial(self._folder.recorded, stage, iteration)
            episodes = self._ranks.from_first(on_file) or self._play(stage, iteration)
            rates[f"eval_success{_SUFFIXES[stage]}"] = metrics.success_rate(episodes)
        return rates

    def check_on_file(self, iteration: int) -> None:
        for stage in self._players:
            if not self._folder.recorded(stage, iteration):
                raise ValueError(
                    f"Cannot resume: {self._folder.path} has lost episodes/{stage}-{iteration:05}"
                    ".jsonl, which the summary needs."
                )

    def summary(self, last_iteration: int) -> dict[str, Any]:
        """A task that met an error in any of these evaluations is left out of all of them."""
        played = {
            f"{when}{_SUFFIXES[stage]}": self._folder.recorded(stage, iteration)
            for stage in self._players
            for when, iteration in (("before", 0), ("after", last_iteration))
        }
        common = set.intersection(*({each.task.id for each in some} for some in played.values()))
        if not common:
            raise ValueError("No held-out task was played without an error both before and after.")
        summary: dict[str, Any] = {
            "eval_episodes": len(common),
            "eval_errors": len(self._tasks) - len(common),
        }
        for name, some in played.items():
            episodes = [episode for episode in some if episode.task.id in common]
            summary[f"success_{name}"] = metrics.success_rate(episodes)
            summary[f"success_{name}_by_kind"] = metrics.success_by_kind(episodes)
            summary[f"score_{name}"] = statistics.fmean(episode.score for episode in episodes)
        return summary

    def close(self) -> None:
        for players in self._players.values():
            players.close()

    def _play(self, stage: str, iteration: int) -> list[Episode]:
        groups, _ = self._players[stage].play(self._tasks, 1, self._seed)
        episodes = [group.episodes[0] for group in groups]
        if self._ranks.first:
            self._folder.record(stage, iteration, episodes)
        self._display.say(
            f"Success after {iteration} iterations{', judge on' if stage == 'judged' else ''}: "
            f"{metrics.success_rate(episodes):.1%} of {len(episodes)} tasks in "
            f"{episodes[0].task_set}."
        )
        return episodes
