"""`StepCreditTrainer`."""

import collections
import json
from typing import Any

import torch
import transfer_queue
from tensordict import TensorDict
from verl.trainer.ppo.v1 import register_trainer
from verl.trainer.ppo.v1.trainer_sync import PPOTrainerSync

from agentgym_roleagent.episodes import episode_from
from agentgym_roleagent.integrations.verl import tasks
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.trainers.algorithms.algorithm import Algorithm
from agentgym_roleagent.types import Episode


@register_trainer(tasks.NAME)
class StepCreditTrainer(PPOTrainerSync):  # type: ignore[misc]
    """verl's synchronous trainer, in which each reply has the advantage of its own step.

    Args:
        config: verl's, with `roleagent.recipe`. The recipe's `algorithm` and `advantage` apply.
    """

    def __init__(self, config: Any) -> None:
        if config.algorithm.adv_estimator != "grpo":
            raise ValueError("Set algorithm.adv_estimator=grpo, so that verl trains no critic.")
        if config.algorithm.use_kl_in_reward:
            raise ValueError(
                "algorithm.use_kl_in_reward would do nothing, since each step's credit comes from "
                "the env's rewards. Use actor_rollout_ref.actor.use_kl_loss."
            )
        self._algorithm = Algorithm.of(tasks.read_recipe(*tasks.named_in(config)), Suite({}))
        # verl takes a trainer of any other name to be asynchronous.
        config.trainer.v1.trainer_mode = "sync"
        super().__init__(config)

    def _compute_advantage(self, batch: Any, metrics: dict[str, Any]) -> Any:
        """verl's own comes first, since it also corrects for the rollout's log-probs."""
        batch = super()._compute_advantage(batch, metrics)
        where = {"keys": batch.keys, "partition_id": batch.partition_id}
        data = transfer_queue.kv_batch_get(**where, select_fields=["extra_fields", "response_mask"])
        extras = data.pop("extra_fields").tolist()
        # A key is the group, the episode and the row. verl pads with copies of a row's fields.
        names = [tuple(key.rsplit("_", 2)[:2]) for key in batch.keys]
        is_real = [not tag.get("is_padding") for tag in batch.tags]
        groups = collections.defaultdict[str, dict[tuple[str, ...], Episode]](dict)
        for name, extra, real in zip(names, extras, is_real, strict=True):
            if real and extra["episode"]:
                groups[name[0]][name] = episode_from(json.loads(extra["episode"]))
        credited = self._algorithm.credit([tuple(group.values()) for group in groups.values()])
        by_step = {
            name: torch.tensor([step.advantage for step in episode.steps])
            for group, episodes in zip(groups.values(), credited, strict=True)
            for name, episode in zip(group, episodes, strict=True)
        }
        masks = data["response_mask"].unbind()
        rows = [
            mask * (by_step[name][extra["token_steps"]] if real else 0.0)
            for name, extra, real, mask in zip(names, extras, is_real, masks, strict=True)
        ]
        advantages = torch.nested.as_nested_tensor(rows, layout=torch.jagged)
        fields = TensorDict({"advantages": advantages, "returns": advantages}, batch_size=len(rows))
        return transfer_queue.kv_batch_put(**where, fields=fields)
