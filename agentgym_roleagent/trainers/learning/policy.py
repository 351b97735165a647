"""The model under training, its sampler and its reference, kept in step with each other."""

import copy
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch

from agentgym_roleagent.llm.local.model import placement, pretrained, tiny
from agentgym_roleagent.llm.local.model.causal_lm import CausalLM, check_finite
from agentgym_roleagent.llm.local.sampling.local_sampler import LocalSampler
from agentgym_roleagent.llm.local.sampling.transformers_sampler import TransformersSampler
from agentgym_roleagent.llm.local.sampling.vllm_sampler import VllmSampler
from agentgym_roleagent.llm.local.scoring.scorer import Request, Scorer, Scores
from agentgym_roleagent.rollout.local_player import Decoding, ReplyEncoder
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.settings.training import Config
from agentgym_roleagent.trainers.learning import sharding
from agentgym_roleagent.trainers.learning.advice import during
from agentgym_roleagent.trainers.learning.allocator import keep_freed_memory
from agentgym_roleagent.trainers.learning.learner import Learner, Score
from agentgym_roleagent.trainers.learning.lora import Adapter
from agentgym_roleagent.trainers.learning.ranks import ALONE, Ranks
from agentgym_roleagent.trainers.learning.sync_check import SyncCheck
from agentgym_roleagent.types import TrainingSample

Weights = dict[str, torch.Tensor]

_PROBE = Request([TrainingSample((1, 2), (3,), "ce")], 1.0, detail=False)


class Policy:
    """If it is `sharded`, every rank must call each of its methods but `save`."""

    def __init__(
        self,
        config: Config,
        texts: Iterable[str] = (),
        saved: Path | None = None,
        ranks: Ranks = ALONE,
    ) -> None:
        """`texts` give a new tiny model its vocabulary. A `saved` model replaces the config's."""
        self._config, self._ranks = config, ranks
        settings, rollout = config.model, config.rollout
        if placement.find_device(settings.device).type == "cpu":
            keep_freed_memory()
        if saved is not None:
            module, self._tokenizer = pretrained.load_saved(saved)
        else:
            module, self._tokenizer = pretrained.load_to_train(
                settings.name,
                texts,
                seed=config.seed,
                layers=settings.tiny_layers,
                width=settings.tiny_width,
                heads=settings.tiny_heads,
                key_heads=settings.tiny_key_heads,
                phrases=settings.tiny_phrases,
                shared_words=settings.tiny_shared_words,
                vocabulary=settings.tiny_vocabulary,
                context=settings.tiny_context,
                copies=bool(settings.tiny_learnt_words),
            )
        self.model = self._place(module)
        learnt = settings.tiny_learnt_words
        self.names = tiny.freeze_names(module, self._tokenizer, learnt) if learnt else []
        """The tokens that the model can only copy."""
        self.scorer = Scorer(self.model)
        self.sharded = config.shards and ranks.size > 1
        self.adapter = None
        if settings.lora_rank:
            self.adapter = Adapter(module, settings.lora_rank, settings.lora_alpha, config.seed)
        # Ranks decode at their own pace, so a sampler cannot share sharded weights.
        # And one that plays during the update needs weights that stand still.
        copied = rollout.staleness or (self.sharded and rollout.engine != "vllm")
        self._replica = self._replica_of(module) if copied else None
        if settings.gradient_checkpointing:
            self.model.checkpoint_layers()
        if self.sharded:
            sharding.shard(self.scorer)
        self.sampler: LocalSampler
        if rollout.engine == "vllm":
            self._empty_cache()
            with during("sampling"):
                self.sampler = VllmSampler(
                    self.model,
                    self._tokenizer,
                    memory=rollout.vllm_memory,
                    batch_size=rollout.batch_size,
                    lora_rank=settings.lora_rank,
                    template_arguments=settings.template_arguments,
                )
        else:
            self.sampler = TransformersSampler(
                self._replica or self.model,
                self._tokenizer,
                batch_size=rollout.batch_size,
                template_arguments=settings.template_arguments,
            )
        self._check_sync = SyncCheck(self.sampler, self.scorer)
        self.decoding = Decoding.of(config)

    def encoders(self, suite: Suite) -> dict[str, ReplyEncoder]:
        """For each env, by its name."""
        template = self.sampler.template
        return {
            name: ReplyEncoder(template, each.prompt, self.decoding)
            for name, each in suite.sources.items()
        }

    def learner(self, **changes: Any) -> Learner:
        """`changes` replace settings of the update."""
        config, own = self._config, self._config.rollout.engine == "transformers"
        return Learner(
            self.scorer,
            config.update.model_copy(update=changes),
            temperature=config.rollout.temperature,
            exact_sampler=own and not self.model.bfloat16,
            stale=bool(config.rollout.staleness),
            importance_cap=None if own else config.update.importance_cap,
            ranks=self._ranks,
            reply_limit=config.rollout.max_new_tokens,
            words=tiny.words_of(self._tokenizer) if config.model.tiny_shared_words else None,
        )

    def rest_sampler(self) -> None:
        """Call before the weights change, and `sync` afterwards."""
        if isinstance(self.sampler, VllmSampler):
            self.sampler.sleep()

    @during("sampling")
    def sync(self) -> float:
        """Bring the sampler up to date. Return the seconds that this took."""
        started = time.perf_counter()
        if isinstance(self.sampler, VllmSampler):
            self._empty_cache()
            if self.adapter:
                self.sampler.load_weights(self.adapter.plain_weights(merged=False))
                self.sampler.load_adapter(self.adapter.save)
            else:
                self.sampler.load_weights(self._named_weights())
            self._check_sync()
        elif self._replica:
            targets = self._replica.module.state_dict()
            for name, weight in self.model.module.state_dict().items():
                targets[name].copy_(sharding.whole(weight))
        return time.perf_counter() - started

    def reference(self, folder: Path) -> Score:
        """The model that is saved there, which under LoRA is this one with its adapter off."""
        if self.adapter:
            return self._without_adapter
        scorer = Scorer(self._frozen(pretrained.load_saved(folder)[0], rounded=not self.sharded))
        if self.sharded:
            sharding.shard(scorer)
        return scorer

    @torch.no_grad()
    def weights(self) -> Weights:
        """Those of a whole, plain model, on the first rank. Damaged ones are refused."""
        check_finite(self.scorer(_PROBE).logprobs)
        # Tied weights must stay one tensor, or they would be saved twice.
        copies: dict[int | str, torch.Tensor] = {}
        own, weights = self.model.module.state_dict(keep_vars=True), {}
        for name, weight in self._named_weights():
            if self._ranks.first:
                weights[name] = copies.setdefault(
                    id(own[name]) if name in own else name, weight.cpu()
                )
        return weights

    def save(self, folder: Path, weights: Weights) -> None:
        placement.save(self.model.module, self._tokenizer, self.sampler.stops, folder, {**weights})

    def _named_weights(self) -> Iterator[tuple[str, torch.Tensor]]:
        if self.adapter:
            return self.adapter.plain_weights(merged=True)
        return (
            (name, sharding.whole(each)) for name, each in self.model.module.state_dict().items()
        )

    def _without_adapter(self, request: Request) -> Scores:
        assert self.adapter
        with self.adapter.switched_off():
            scores: Scores = self.scorer(request)
        return scores

    def _place(self, module: Any) -> CausalLM:
        settings = self._config.model
        return placement.place(module, settings.device, settings.precision, settings.compile)

    def _replica_of(self, module: Any) -> CausalLM:
        settings = self._config.model
        # torch cannot compile in one thread while another runs compiled code.
        compile = False if self._config.rollout.staleness else settings.compile
        replica = placement.place(
            copy.deepcopy(module), settings.device, settings.precision, compile
        )
        replica.freeze()
        return replica

    def _frozen(self, module: Any, rounded: bool = True) -> CausalLM:
        model = self._place(module)
        model.module.requires_grad_(False)
        if rounded:
            model.freeze()
        return model

    def _empty_cache(self) -> None:
        """vLLM cannot use memory that torch holds in reserve."""
        if self.model.device.type == "cuda":
            torch.cuda.empty_cache()
