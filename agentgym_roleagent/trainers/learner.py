"""Turns training samples into optimiser steps. It knows no algorithm's name."""

import math
import random
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import safetensors.torch
import torch

from agentgym_roleagent._storage import reading
from agentgym_roleagent.llm.causal_lm import CausalLM, policy_logprobs
from agentgym_roleagent.trainers import losses
from agentgym_roleagent.trainers.config import UpdateConfig
from agentgym_roleagent.types import TrainingSample


class _Microbatch:
    """Samples of one kind of loss and about one length. Copies of a row share its forward pass."""

    def __init__(self, copies: Sequence[Sequence[TrainingSample]], denominator: float) -> None:
        self.kind = copies[0][0].loss
        self.distinct = [rows[0] for rows in copies]
        self.samples = [row for rows in copies for row in rows]
        # The weight of all such tokens in the mini-batch, so that the split does not matter.
        self.denominator = denominator
        self.old_logprobs: torch.Tensor | None = None
        # For each token of `samples`, its place among the tokens of `distinct`.
        self.sources: list[int] = []
        start = 0
        for rows in copies:
            end = start + len(rows[0].token_ids)
            self.sources += [*range(start, end)] * len(rows)
            start = end


class Learner:
    def __init__(
        self,
        model: CausalLM,
        config: UpdateConfig,
        *,
        temperature: float = 1.0,
        reference: CausalLM | None = None,
    ) -> None:
        self._model = model
        self._config = config
        self._temperature = temperature
        self.reference = reference
        self._optimizer = torch.optim.AdamW(
            model.module.parameters(),
            lr=config.learning_rate,
            weight_decay=config.weight_decay,
            fused=True,
        )

    def update(
        self,
        samples: Sequence[TrainingSample],
        seed: int,
        on_samples: Callable[[int], None] = lambda count: None,
        ce_weight: float = 1.0,
    ) -> dict[str, float]:
        """Pass over `samples` once, with a step for each mini-batch. Return the means to log.

        A mini-batch's loss is its policy loss + `ce_weight` times its cross-entropy.
        """
        minibatches = [self._split(rows) for rows in self._deal(samples, seed)]
        # The first mini-batch meets unchanged weights, and needs no pass of its own for this.
        for minibatch in minibatches[1:]:
            for batch in minibatch:
                if batch.kind == "pg":
                    batch.old_logprobs = self._logprobs(self._model, batch)

        measured: defaultdict[str, list[torch.Tensor]] = defaultdict(list)
        skipped, ce_seconds = 0, 0.0
        for minibatch in minibatches:
            for batch in minibatch:
                started = self._now() if batch.kind == "ce" else 0.0
                loss, terms = self._loss(batch)
                (ce_weight * loss if batch.kind == "ce" else loss).backward()
                for name, values in terms.items():
                    measured[name].append(values.detach().float())
                on_samples(len(batch.samples))
                ce_seconds += self._now() - started if batch.kind == "ce" else 0.0
            norm = self._step()
            measured["grad_norm"].append(norm[None])
            skipped += not norm.isfinite()
        means = {name: torch.cat(values).mean().item() for name, values in measured.items()}
        if "cross_entropy" in means:
            means["seconds_cross_entropy"] = ce_seconds
        return {**means, "updates": len(minibatches) - skipped, "skipped_updates": skipped}

    def set_learning_rate(self, rate: float) -> None:
        self._optimizer.param_groups[0]["lr"] = rate

    def save(self, path: Path) -> None:
        """Write the optimiser's state, under the names of the weights."""
        tensors = {
            f"{name}:{key}": value
            for name, weight in self._model.module.named_parameters()
            for key, value in self._optimizer.state.get(weight, {}).items()
        }
        safetensors.torch.save_file(tensors, path)

    def load(self, path: Path) -> None:
        places = {name: at for at, (name, _) in enumerate(self._model.module.named_parameters())}
        state: defaultdict[int, dict[str, torch.Tensor]] = defaultdict(dict)
        with reading(path, "this model's optimiser"):
            for label, value in safetensors.torch.load_file(path).items():
                name, _, key = label.rpartition(":")
                state[places[name]][key] = value.clone()
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": state})

    def _deal(self, samples: Sequence[TrainingSample], seed: int) -> list[list[TrainingSample]]:
        """Cross-entropy rows join the policy's mini-batches, and leave those as they would be."""
        pg, ce = ([row for row in samples if row.loss == kind] for kind in ("pg", "ce"))
        pg, ce = (random.Random(seed).sample(rows, len(rows)) for rows in (pg, ce))
        # Equal mini-batches, so that a few rows left over do not get a whole step.
        count = math.ceil(len(pg or ce) / self._config.minibatch_size)
        return [pg[start::count] + ce[start::count] for start in range(count)]

    def _now(self) -> float:
        if self._model.device.type == "cuda":
            torch.cuda.synchronize(self._model.device)
        return time.perf_counter()

    def _split(self, samples: Sequence[TrainingSample]) -> list[_Microbatch]:
        size = self._config.microbatch_size
        batches = []
        for kind in ("pg", "ce"):
            alike = defaultdict(list)
            for row in samples:
                if row.loss == kind:
                    alike[row.prompt_ids, row.token_ids, row.allowed].append(row)
            copies = sorted(
                alike.values(), key=lambda rows: len(rows[0].prompt_ids + rows[0].token_ids)
            )
            denominator = sum(row.weight * len(row.token_ids) for rows in copies for row in rows)
            starts = range(0, len(copies), size)
            batches += [_Microbatch(copies[start : start + size], denominator) for start in starts]
        return batches

    def _loss(self, batch: _Microbatch) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        distributions, logprobs = self._score(self._model, batch)
        if batch.kind == "ce":
            likeliest = distributions.detach().amax(-1)[batch.sources]
            loss, terms = -logprobs, {"cross_entropy": -logprobs, "accuracy": logprobs == likeliest}
        else:
            loss, terms = self._policy_loss(batch, distributions, logprobs)
        weights = self._floats([row.weight for row in batch.samples for _ in row.token_ids])
        return (weights * loss).sum() / batch.denominator, terms

    def _policy_loss(
        self, batch: _Microbatch, distributions: torch.Tensor, logprobs: torch.Tensor
    ) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        config, samples = self._config, batch.samples
        old = logprobs.detach() if batch.old_logprobs is None else batch.old_logprobs
        advantages = self._floats([row.advantage for row in samples for _ in row.token_ids])
        sampled = self._floats([logprob for row in samples for logprob in row.sampler_logprobs])
        ratio = (logprobs.detach() - old).exp()
        terms = {
            "policy_loss": losses.clipped_policy_loss(
                logprobs - old, advantages, config.clip_low, config.clip_high, config.dual_clip
            ),
            "entropy": losses.entropy(distributions)[batch.sources],
            "ratio": ratio,
            "clipped": (ratio < 1 - config.clip_low) | (ratio > 1 + config.clip_high),
            "logprob_gap": (old - sampled).abs(),
        }
        loss = terms["policy_loss"] - config.entropy_weight * terms["entropy"]
        if self.reference is not None:
            terms["kl"] = losses.kl_k3(logprobs, self._logprobs(self.reference, batch))
            loss = loss + config.kl_weight * terms["kl"]
        return loss, terms

    def _score(self, model: CausalLM, batch: _Microbatch) -> tuple[torch.Tensor, torch.Tensor]:
        """The distributions at the distinct rows' tokens, and each sample's tokens' log-probs."""
        rows = batch.distinct
        ids, mask = model.pad_left([row.prompt_ids + row.token_ids[:-1] for row in rows])
        targets, is_target = model.pad_left([row.token_ids for row in rows])
        logits, _ = model.forward(ids, mask, keep=targets.shape[1])
        allowed = [
            options
            for row in rows
            for options in row.allowed + ((),) * (len(row.token_ids) - len(row.allowed))
        ]
        temperature = self._temperature if batch.kind == "pg" else 1.0
        chosen = is_target.bool()
        distributions = policy_logprobs(logits[chosen], temperature, allowed)
        logprobs = distributions.gather(1, targets[chosen][:, None])[:, 0]
        return distributions, logprobs[batch.sources]

    @torch.no_grad()
    def _logprobs(self, model: CausalLM, batch: _Microbatch) -> torch.Tensor:
        return self._score(model, batch)[1]

    def _floats(self, values: list[float]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self._model.device)

    def _step(self) -> torch.Tensor:
        parameters = self._model.module.parameters()
        norm = torch.nn.utils.clip_grad_norm_(parameters, self._config.max_grad_norm)
        if norm.isfinite():
            self._optimizer.step()
        else:
            warnings.warn("Skipped an update whose gradient was not finite.", stacklevel=1)
        self._optimizer.zero_grad()
        return norm
