"""`StepCreditTrainer`."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
import trl
from accelerate.utils import gather_object

from agentgym_roleagent._support import check_choice, derive_seed
from agentgym_roleagent.curriculum import Curriculum
from agentgym_roleagent.integrations.trl.rollout import EnvRollout, episode_reward
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.settings.algorithms import ALGORITHMS
from agentgym_roleagent.settings.training import Config
from agentgym_roleagent.trainers.algorithms.algorithm import Algorithm
from agentgym_roleagent.types import Episode

_FILE = "curriculum.json"


class StepCreditTrainer(trl.GRPOTrainer):  # type: ignore[misc]
    """TRL's `GRPOTrainer`, in which each reply has the advantage of its own step.

    Give it an `EnvRollout` as its `rollout_func`. State groups and WIA's scores come from the env's
    wrappers. All other arguments are TRL's, but its `scale_rewards` has no effect.

    Args:
        algorithm: `gigpo`, `grpo`, `rloo`, `hgpo`, `graphgpo` or `g2po`.
        advantage: Settings of a recipe's `advantage` section, such as `{"gamma": 0.9}`.
        curriculum: It chooses the training tasks in the dataset's place, and learns from their
            episodes. It is kept in TRL's checkpoints.
    """

    def __init__(
        self,
        *arguments: Any,
        algorithm: str = "gigpo",
        advantage: Mapping[str, Any] | None = None,
        curriculum: Curriculum | None = None,
        **keywords: Any,
    ) -> None:
        check_choice(
            "algorithm", algorithm, [name for name, a in ALGORITHMS.items() if not a.parts]
        )
        own = {"algorithm": algorithm, "advantage": advantage or {}}
        config = Config.read({"model": {"name": "TRL's"}, **own})
        if config.advantage.reward or config.advantage.keep_group:
            raise ValueError("StepCreditTrainer takes no advantage.reward or advantage.keep_group.")
        if not isinstance(keywords.get("rollout_func"), EnvRollout):
            raise ValueError("StepCreditTrainer needs rollout_func=EnvRollout(...).")
        if len(arguments) < 2:
            keywords.setdefault("reward_funcs", episode_reward)
        super().__init__(*arguments, **keywords)
        if self.reward_funcs != [episode_reward]:
            raise ValueError(
                "Each step's credit comes from the env's rewards, so any other reward_funcs than "
                "episode_reward would do nothing. Pay that reward in a wrapper of the env."
            )
        self._algorithm, self._curriculum = Algorithm.of(config, Suite({})), curriculum
        if curriculum is not None:
            self.add_callback(_Keeping(curriculum))

    def _generate_and_score_completions(self, inputs: list[dict[str, Any]]) -> dict[str, Any]:
        """A group is consecutive rows of all the processes, and each of those has as many."""
        learns, first = self.model.training, self.accelerator.process_index * len(inputs)
        size = self.num_generations if learns else self.num_generations_eval
        curriculum = self._curriculum if learns else None
        if curriculum is not None:
            groups = len(inputs) * self.accelerator.num_processes // size
            seed = derive_seed(
                self.args.seed, self.state.global_step, curriculum.counts["analyses"]
            )
            tasks = curriculum.draw(groups, seed=seed)
            inputs = [{"prompt": tasks[(first + at) // size].id} for at in range(len(inputs))]
        batch: dict[str, Any] = super()._generate_and_score_completions(inputs)
        rows = self.rollout_func.latest
        episodes = gather_object([row.episode for row in rows])
        if curriculum is not None:
            curriculum.update([*filter(None, episodes)])
        by_step = self._advantages(episodes, size)[first:]
        table = torch.zeros(batch["completion_ids"].shape)
        for line, row, own in zip(table, rows, by_step, strict=False):
            if own:
                places = torch.tensor(row.sampled).nonzero()[:, 0]
                line[places] = torch.tensor(own).repeat_interleave(torch.tensor(row.reply_lengths))
        return batch | {"advantages": table.to(batch["advantages"])}

    def _advantages(self, episodes: Sequence[Episode | None], size: int) -> list[list[float]]:
        """One that met an error has none, and is no part of its group."""
        groups = [
            tuple(_with_states(each) for each in episodes[at : at + size] if each)
            for at in range(0, len(episodes), size)
        ]
        credited = (
            each for group in self._algorithm.credit([*filter(None, groups)]) for each in group
        )
        return [[s.advantage or 0.0 for s in next(credited).steps] if e else [] for e in episodes]

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint is not None and self._curriculum is not None:
            self._curriculum.load(Path(checkpoint, _FILE))


class _Keeping(transformers.TrainerCallback):  # type: ignore[misc]
    def __init__(self, curriculum: Curriculum) -> None:
        self._curriculum = curriculum

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if args.should_save:
            self._curriculum.save(Path(args.output_dir, f"checkpoint-{state.global_step}", _FILE))


def _with_states(episode: Episode) -> Episode:
    """Without a `StateHash` wrapper, a state is its observation."""
    steps = (
        dataclasses.replace(s, state_hash=s.state_hash or s.observation) for s in episode.steps
    )
    last = episode.final_state_hash or episode.final_observation
    return dataclasses.replace(episode, steps=(*steps,), final_state_hash=last)
