"""AdamW or Muon with clipping, over one rank or many. Its saved state suits any number of them."""

import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from agentgym_roleagent._storage import reading
from agentgym_roleagent.settings.training import UpdateConfig
from agentgym_roleagent.trainers.learning.muon import Muon
from agentgym_roleagent.trainers.learning.ranks import Ranks
from agentgym_roleagent.trainers.learning.sharding import is_sharded, sharded_like, whole


class Optimizer:
    """Muon takes the matrices inside the layers, and leaves the other weights to AdamW."""

    def __init__(self, module: Any, config: UpdateConfig, ranks: Ranks) -> None:
        self._weights = {
            name: each for name, each in module.named_parameters() if each.requires_grad
        }
        self._config, self._ranks = config, ranks
        self.sharded = any(map(is_sharded, self._weights.values()))
        self.rate = config.learning_rate
        matrices = _inner_matrices(module) if config.optimizer == "muon" else set()
        usual = [each for each in self._weights.values() if each not in matrices]
        inner = [each for each in self._weights.values() if each in matrices]
        self.parts: list[torch.optim.Optimizer] = []
        if usual:
            decay = config.weight_decay
            self.parts.append(torch.optim.AdamW(usual, self.rate, weight_decay=decay, fused=True))
        if inner:
            self.parts.append(Muon(inner, self.rate, config.weight_decay))

    def set_rate(self, number: int, total: int) -> None:
        """For batch or iteration `number`, from 1 to `total`."""
        config = self._config
        rising = number / (config.warmup + 1)
        falling = (total - number + 1) / max(config.decay * total, 1)
        self.rate = config.learning_rate * min(rising, 1, falling)
        for part in self.parts:
            part.param_groups[0]["lr"] = self.rate

    def step(self) -> float:
        """Return the gradient's norm. If that is not finite, nothing changes."""
        gradients = []
        for weight in self._weights.values():
            # With no rows to learn from, momentum and weight decay must still act.
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
            gradients.append(weight.grad)
        if not self.sharded:
            self._ranks.add_up(gradients)
        limit = self._config.max_grad_norm
        norm = whole(torch.nn.utils.clip_grad_norm_(self._weights.values(), limit))
        if not (finite := bool(norm.isfinite())):
            warnings.warn("Skipped an update whose gradient was not finite.", stacklevel=1)
        for part in self.parts:
            if finite:
                part.step()
            part.zero_grad()
        return norm.item()

    def state(self) -> dict[str, torch.Tensor]:
        """Under the names of the weights, on the first rank. If sharded, every rank must ask."""
        tensors = (
            (f"{name}:{key}", whole(value))
            for name, weight in self._weights.items()
            for part in self.parts
            for key, value in part.state.get(weight, {}).items()
        )
        return {label: value.cpu() for label, value in tensors if self._ranks.first}

    def load(self, path: Path) -> None:
        saved = defaultdict[torch.Tensor, dict[str, torch.Tensor]](dict)
        with reading(path, "this model's optimiser"):
            for label, value in sorted(safetensors.torch.load_file(path).items()):
                name, _, key = label.rpartition(":")
                saved[self._weights[name]][key] = sharded_like(value, self._weights[name])
        for part in self.parts:
            own = enumerate(part.param_groups[0]["params"])
            state = {place: saved[weight] for place, weight in own if weight in saved}
            part.load_state_dict({**part.state_dict(), "state": state})


def _inner_matrices(module: Any) -> set[torch.Tensor]:
    tables = [each for each in module.modules() if isinstance(each, torch.nn.Embedding)]
    outer = {each.weight for each in (*tables, module.get_output_embeddings())}
    return {each for each in module.parameters() if each.dim() == 2} - outer
