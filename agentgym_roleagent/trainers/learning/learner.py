"""Turns training samples into optimiser steps. It knows no algorithm's name."""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from agentgym_roleagent.llm.local.model.tensors import send
from agentgym_roleagent.llm.local.scoring.prefix_tree import PrefixTree
from agentgym_roleagent.llm.local.scoring.scorer import Request, Scorer, Scores, text_of
from agentgym_roleagent.settings.training import UpdateConfig
from agentgym_roleagent.trainers.learning import batching, losses
from agentgym_roleagent.trainers.learning.advice import during
from agentgym_roleagent.trainers.learning.optimizer import Optimizer
from agentgym_roleagent.trainers.learning.ranks import ALONE, Ranks
from agentgym_roleagent.types import TrainingSample

Score: TypeAlias = Callable[[Request], Scores]
_Rows: TypeAlias = Sequence[TrainingSample]
_Known: TypeAlias = dict[Hashable, list[float]]

# FSDP needs every rank to make the same number of passes.
_FILLER = [TrainingSample((0,), (0,), "ce", weight=0.0)]


class Learner:
    """Every rank is given all of the samples, and takes its share of each mini-batch.

    Args:
        exact_sampler: The samples' log-probs are this model's own, and so are the old policy's.
        stale: The samples are from earlier weights, whose log-probs stand as the old policy's.
        importance_cap: For samples from another engine: weigh each token by old policy over
            sampler, up to this.
        reply_limit: The tokens that each reply counts as, if the average is `constant`.
        words: As in `Optimizer`.
    """

    def __init__(
        self,
        scorer: Scorer,
        config: UpdateConfig,
        *,
        temperature: float = 1.0,
        reference: Score | None = None,
        exact_sampler: bool = False,
        stale: bool = False,
        importance_cap: float | None = None,
        ranks: Ranks = ALONE,
        reply_limit: int = 1,
        words: Tensor | None = None,
    ) -> None:
        self._scorer, self._config, self._temperature = scorer, config, temperature
        self._exact_sampler, self._stale = exact_sampler or stale, stale
        self._importance_cap, self._ranks = importance_cap, ranks
        self._token_loss, self._reply_limit = losses.policy_loss(config), reply_limit
        self.reference = reference
        self.optimizer = Optimizer(scorer.module, config, ranks, words)

    @during("a pass")
    def update(
        self,
        samples: _Rows,
        seed: int,
        on_samples: Callable[[int], None] = lambda count: None,
        weights: Mapping[str, float] | None = None,
    ) -> dict[str, float]:
        """Pass over `samples` in each epoch, with a step a mini-batch. Return the means to log.

        A mini-batch's loss is its policy loss + each objective's cross-entropy. `weights` has
        those of the objectives, which are otherwise 1.
        """
        config, started = self._config, self._now()
        minibatches = [
            rows
            for epoch in range(config.epochs)
            for rows in batching.minibatches(samples, config.minibatch_size, seed + epoch)
        ]
        pg = [
            [row for row in rows if row.loss == "pg" and self._counts(row)]
            for rows in minibatches[: len(minibatches) // config.epochs]
        ]
        # Over the whole batch, these passes find more to share than they would in a mini-batch.
        reference = self._logprobs(self.reference, [row for rows in pg for row in rows])
        # The first mini-batch meets unchanged weights, and needs no pass of its own for this.
        later = [row for rows in (pg[1:] if config.epochs == 1 else pg) for row in rows]
        old = self._logprobs(None if self._exact_sampler else self._scorer, later)
        seconds = defaultdict(float, log_prob_seconds=self._now() - started)

        measured: defaultdict[str, list[Tensor]] = defaultdict(list)
        norms = []
        for number, minibatch in enumerate(minibatches):
            # The weight of all such tokens, so that no split or skipped row changes it.
            sizes = defaultdict[str, float](float)
            for row in minibatch:
                sizes[row.term] += self._size(row)
            scales = {term: (weights or {}).get(term, 1) / size for term, size in sizes.items()}
            known_old = old if number or self._stale else None
            for rows, shares in _read_together([*filter(self._counts, minibatch)]):
                started = self._now()
                for batch in self._microbatches(rows):
                    terms = self._learn(batch, scales, known_old, reference)
                    for name, values in terms.items():
                        measured[name].append(values.detach().float())
                    on_samples(len(batch) * self._ranks.size)
                for objective, share in shares.items():
                    seconds[f"seconds_{objective}"] += share * (self._now() - started)
            with during("an optimiser step"):
                norms.append(self.optimizer.step())
        skipped = sum(not math.isfinite(norm) for norm in norms)
        counts = {"updates": len(norms) - skipped, "skipped_updates": skipped}
        grad_norm = {"grad_norm": sum(norms) / len(norms)} if norms else {}
        return {**self._means(measured), **grad_norm, **seconds, **counts}

    @during("a pass")
    def cross_entropy(self, rows: batching.Rows) -> float:
        """The mean over their scored tokens. Nothing is learnt."""
        known = self._logprobs(self._scorer, rows)
        return -statistics.fmean(logprob for row in rows for logprob in known[_key(row)])

    def _size(self, row: TrainingSample) -> float:
        """What the row adds to the divisor of its mini-batch's loss."""
        if row.loss == "pg" and self._config.average == "constant":
            return row.turns * self._reply_limit
        return math.fsum(row.weights)

    def _counts(self, row: TrainingSample) -> bool:
        """Whether the row has any gradient."""
        regularised = self._config.entropy_weight or self.reference is not None
        return bool(row.loss == "ce" or regularised or any(row.advantages))

    def _microbatches(self, rows: batching.Rows) -> Iterator[_Rows]:
        """This rank's."""
        config, ranks = self._config, self._ranks
        budget = config.microbatch_tokens or self._scorer.model.tokens_in_a_pass
        batches = batching.passes(rows, self._scorer, budget, config.microbatch_size, ranks.size)
        for start in range(0, len(batches), ranks.size):
            if start + ranks.rank < len(batches):
                yield batches[start + ranks.rank]
            elif self.optimizer.sharded:
                yield _FILLER

    @torch.no_grad()
    def _logprobs(self, score: Score | None, rows: batching.Rows) -> _Known:
        if score is None:
            return {}
        # All the passes are launched before any result is awaited.
        passes = [
            (batch, score(Request(batch, self._temperature, detail=False)).logprobs)
            for batch in self._microbatches(rows)
        ]
        known: _Known = {}
        for batch, found in passes:
            parts = found.cpu().split([len(row.scored) for row in batch])
            known |= {_key(row): part.tolist() for row, part in zip(batch, parts, strict=True)}
        return {key: value for each in self._ranks.gather(known) for key, value in each.items()}

    def _learn(
        self, batch: _Rows, scales: dict[str, float], old: _Known | None, reference: _Known
    ) -> dict[str, Tensor]:
        by_term = _by_term(batch)
        ordered = [row for rows in by_term.values() for row in rows]
        scores = self._scorer(Request(ordered, self._temperature, detail=True))
        # FSDP averages the ranks' gradients, which are parts of one sum.
        ranks = self._ranks.size if self.optimizer.sharded else 1
        total, terms, end = scores.logprobs.new_zeros(()), dict[str, Tensor](), 0
        for term, rows in by_term.items():
            start, end = end, end + sum(len(row.scored) for row in rows)
            own = Scores(*(each[start:end] for each in scores))
            if term == "policy":
                loss, measured = self._policy_loss(rows, own, old, reference)
            else:
                loss = -own.logprobs
                measured = {f"{term}_loss": loss, f"{term}_accuracy": own.logprobs == own.likeliest}
            terms |= measured
            weights = self._floats(each for row in rows for each in row.weights)
            total = total + ranks * scales.get(term, 0.0) * (weights * loss).sum()
        torch.autograd.backward(total)
        return {} if batch is _FILLER else terms

    def _policy_loss(
        self, rows: _Rows, scores: Scores, known_old: _Known | None, reference: _Known
    ) -> tuple[Tensor, dict[str, Tensor]]:
        config, logprobs = self._config, scores.logprobs
        advantages = self._floats(each for row in rows for each in row.advantages)
        sampled = self._floats(logprob for row in rows for logprob in row.sampler_logprobs)
        old = logprobs.detach()
        if known_old is not None:
            old = sampled if self._exact_sampler else self._look_up(known_old, rows)
        lengths = [length for row in rows for length in row.reply_lengths]
        policy_loss = self._token_loss(logprobs, old, advantages, lengths)
        log_ratio = logprobs.detach() - old
        if config.loss == "gspo":
            log_ratio = losses.reply_means(log_ratio, losses.reply_numbers(lengths, old.device))
        ratio = log_ratio.exp()
        terms = {
            "entropy": scores.entropy,
            "ratio": ratio,
            "clipped": (ratio < 1 - config.clip_low) | (ratio > 1 + config.clip_high),
        }
        if old is not sampled:
            terms["logprob_gap"] = (old - sampled).abs()
        if self._importance_cap is not None:
            importance = (old - sampled).exp()
            terms["importance_capped"] = importance > self._importance_cap
            policy_loss = importance.clamp(max=self._importance_cap) * policy_loss
        terms["policy_loss"] = policy_loss
        loss = policy_loss - config.entropy_weight * scores.entropy
        if self.reference is not None:
            terms["kl"] = losses.kl_k3(logprobs, self._look_up(reference, rows))
            loss = loss + config.kl_weight * terms["kl"]
        return loss, terms

    def _means(self, measured: dict[str, list[Tensor]]) -> dict[str, float]:
        joined = {name: torch.cat(values) for name, values in measured.items()}
        own = {name: (values.double().sum().item(), len(values)) for name, values in joined.items()}
        totals = defaultdict[str, tuple[float, int]](lambda: (0.0, 0))
        for each in self._ranks.gather(own):
            for name, (total, count) in each.items():
                totals[name] = (totals[name][0] + total, totals[name][1] + count)
        return {name: total / count for name, (total, count) in totals.items()}

    def _look_up(self, known: _Known, rows: _Rows) -> Tensor:
        return self._floats(logprob for row in rows for logprob in known[_key(row)])

    def _floats(self, values: Iterable[float]) -> Tensor:
        return send([*values], self._scorer.model.device, np.float32)

    def _now(self) -> float:
        if self._scorer.model.device.type == "cuda":
            # Not the whole device, on which a sampler may be recording a graph.
            torch.cuda.current_stream(self._scorer.model.device).synchronize()
        return time.perf_counter()


def _key(row: TrainingSample) -> Hashable:
    return row.prompt_ids, row.token_ids, row.allowed, row.mask


def _by_term(rows: _Rows) -> dict[str, batching.Rows]:
    """The policy's come first."""
    by_term = defaultdict(list)
    for row in sorted(rows, key=lambda row: row.loss != "pg"):
        by_term[row.term].append(row)
    return {**by_term}


def _read_together(rows: batching.Rows) -> list[tuple[batching.Rows, dict[str, float]]]:
    """Rows to split into passes, with the share of their tokens that each objective alone needs."""
    apart = _by_term(rows)
    pg = apart.pop("policy", [])
    played = {row.episode for row in pg} - {None}
    branching = {
        name: apart.pop(name)
        for name, own in [*apart.items()]
        if any(row.episode in played for row in own)
    }
    together = [row for row in rows if row.term not in apart]
    shares = {}
    if branching:
        trunk, whole = _tokens(pg), _tokens(together)
        shares = {name: (_tokens(pg + own) - trunk) / whole for name, own in branching.items()}
    parts = [(together, shares), *((own, {name: 1.0}) for name, own in apart.items())]
    return [part for part in parts if part[0]]


def _tokens(rows: _Rows) -> int:
    return len(PrefixTree(map(text_of, rows)).tokens)
