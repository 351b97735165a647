"""Fused AdamW with clipping, over one rank or many. Its saved state suits any number of them."""

import warnings
from collections import defaultdict
from pathlib import Path

import safetensors.torch
import torch

from agentgym_roleagent._storage import reading
from agentgym_roleagent.runs.config import UpdateConfig
from agentgym_roleagent.trainers.learning.ranks import Ranks
from agentgym_roleagent.trainers.learning.sharding import is_sharded, sharded_like, whole


class Optimizer:
    def __init__(self, module: torch.nn.Module, config: UpdateConfig, ranks: Ranks) -> None:
        self._weights = {
            name: each for name, each in module.named_parameters() if each.requires_grad
        }
        self._max_norm, self._ranks = config.max_grad_norm, ranks
        self.sharded = any(map(is_sharded, self._weights.values()))
        self.adam = torch.optim.AdamW(
            self._weights.values(),
            lr=config.learning_rate,
            weight_decay=config.weight_decay,
            fused=True,
        )

    def step(self) -> float:
        """Return the gradient's norm. If that is not finite, nothing changes."""
        gradients = []
        for weight in self._weights.values():
            # With no rows to learn from, momentum and weight decay must still act.
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
            gradients.append(weight.grad)
        if not self.sharded:
            self._ranks.add_up(gradients)
        norm = whole(torch.nn.utils.clip_grad_norm_(self._weights.values(), self._max_norm))
        if norm.isfinite():
            self.adam.step()
        else:
            warnings.warn("Skipped an update whose gradient was not finite.", stacklevel=1)
        self.adam.zero_grad()
        return norm.item()

    def state(self) -> dict[str, torch.Tensor]:
        """Under the names of the weights, on the first rank. If sharded, every rank must ask."""
        tensors = (
            (f"{name}:{key}", whole(value))
            for name, weight in self._weights.items()
            for key, value in self.adam.state.get(weight, {}).items()
        )
        return {label: value.cpu() for label, value in tensors if self._ranks.first}

    def load(self, path: Path) -> None:
        places = {name: place for place, name in enumerate(self._weights)}
        state: defaultdict[int, dict[str, torch.Tensor]] = defaultdict(dict)
        with reading(path, "this model's optimiser"):
            for label, value in sorted(safetensors.torch.load_file(path).items()):
                name, _, key = label.rpartition(":")
                state[places[name]][key] = sharded_like(value, self._weights[name])
        self.adam.load_state_dict({**self.adam.state_dict(), "state": state})
