"""AdamW or Muon with clipping, over one rank or many. Its saved state suits any number of them."""

import contextlib
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from agentgym_roleagent._storage import reading
from agentgym_roleagent.settings.training import UpdateConfig
from agentgym_roleagent.trainers.learning.muon import Muon
from agentgym_roleagent.trainers.learning.ranks import Ranks
from agentgym_roleagent.trainers.learning.sharding import is_sharded, sharded_like, whole

_OWN_SHARE = 0.3


class Optimizer:
    """Muon takes the matrices inside the layers, and leaves the other weights to AdamW.

    With `words`, of the shape (tokens, words), the embeddings move as if each token's were the sum
    of its words' and a small part of its own. So the model keeps a plain table.
    """

    def __init__(
        self, module: Any, config: UpdateConfig, ranks: Ranks, words: torch.Tensor | None = None
    ) -> None:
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
        self._stored, self._shared = {**self._weights}, None
        if words is not None:
            self._shared = _SharedWords(module.get_input_embeddings().weight, words)
            self._stored["words"] = self._shared.moves
            self.parts.append(torch.optim.AdamW([self._shared.moves], self.rate, weight_decay=0))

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
        with self._shared.stepping() if self._shared else contextlib.nullcontext():
            for part in self.parts:
                if finite:
                    part.step()
                part.zero_grad()
        return norm.item()

    def state(self) -> dict[str, torch.Tensor]:
        """Under the names of the weights, on the first rank. If sharded, every rank must ask."""
        tensors = (
            (f"{name}:{key}", whole(value))
            for name, weight in self._stored.items()
            for part in self.parts
            for key, value in part.state.get(weight, {}).items()
        )
        return {label: value.cpu() for label, value in tensors if self._ranks.first}

    def load(self, path: Path) -> None:
        saved = defaultdict[torch.Tensor, dict[str, torch.Tensor]](dict)
        with reading(path, "this model's optimiser"):
            for label, value in sorted(safetensors.torch.load_file(path).items()):
                name, _, key = label.rpartition(":")
                saved[self._stored[name]][key] = sharded_like(value, self._stored[name])
        for part in self.parts:
            own = enumerate(part.param_groups[0]["params"])
            state = {place: saved[weight] for place, weight in own if weight in saved}
            part.load_state_dict({**part.state_dict(), "state": state})


class _SharedWords:
    """Only the words' steps are needed, and never their vectors."""

    def __init__(self, table: torch.Tensor, words: torch.Tensor) -> None:
        self._table, self._words = table, words.to(table.device)
        self.moves = table.new_zeros(words.shape[1], table.shape[1])

    @contextlib.contextmanager
    def stepping(self) -> Iterator[None]:
        assert self._table.grad is not None
        table, self.moves.grad = self._table.detach(), self._words.T @ self._table.grad
        before = table.clone()
        yield
        table.lerp_(before, 1 - _OWN_SHARE).addmm_(self._words, self.moves)
        self.moves.zero_()


def _inner_matrices(module: Any) -> set[torch.Tensor]:
    tables = [each for each in module.modules() if isinstance(each, torch.nn.Embedding)]
    outer = {each.weight for each in (*tables, module.get_output_embeddings())}
    return {each for each in module.parameters() if each.dim() == 2} - outer
