"""Estimates the memory that a run needs on each device, from its settings and its model's shape.

The counts are of the tensors that the code keeps. benchmarks/speed/memory.py holds them to
real peaks.
"""

import math
from dataclasses import dataclass

from agentgym_roleagent.llm.local.model.causal_lm import tokens_in_a_pass, tokens_in_a_reading
from agentgym_roleagent.llm.local.model.placement import WORTH_COMPILING, cpu_gains_by_bfloat16
from agentgym_roleagent.llm.local.model.shapes import Shape
from agentgym_roleagent.llm.local.sampling import slot_cache
from agentgym_roleagent.llm.local.scoring import scorer
from agentgym_roleagent.settings.training import Config

Parts = dict[str, float]
"""Bytes, by what they hold."""

# What the process takes with no tensors, and the share that its allocator loses to gaps.
_BASE = {"cuda": 1.5e9, "cpu": 0.7e9}
_GAPS = {"cuda": 0.08, "cpu": 0.15}
# Attention keeps a copy of a shared prefix's keys and values for each sequence.
_KEY_COPIES = 1.5


@dataclass(frozen=True, slots=True)
class Hardware:
    kind: str
    """`cuda` or `cpu`. A GPU is taken to have bfloat16 and FlashAttention."""
    memory: float
    """The bytes of each device."""
    devices: int = 1


@dataclass(frozen=True, slots=True)
class Estimate:
    config: Config
    shape: Shape
    hardware: Hardware
    prompt_tokens: int
    """The longest prompt."""

    def phases(self) -> dict[str, Parts]:
        """What each device holds at the height of each phase."""
        state = self._state()
        phases = {
            "loading": self._loading(),
            "sampling": state | self._sampling(),
            "learning": state | self._gradients() | self._a_pass(),
        }
        if self.config.rollout.staleness:
            sampling, learning = phases.pop("sampling"), phases["learning"]
            learning |= {f"sampler's {n}": size for n, size in sampling.items() if n not in state}
        kind = self.hardware.kind
        return {
            name: parts | {"overhead": _BASE[kind] + _GAPS[kind] * sum(parts.values())}
            for name, parts in phases.items()
        }

    def peak(self) -> tuple[str, float]:
        """The phase that needs most, and its bytes."""
        totals = {name: sum(parts.values()) for name, parts in self.phases().items()}
        return max(totals.items(), key=lambda pair: pair[1])

    def fits(self) -> bool:
        return self.peak()[1] <= self.hardware.memory

    def least(self) -> float:
        """What no prompt, however short, and no allocator can save."""
        if not (self.config.iterations or self.config.warm_start.steps):
            return 4.0 * self.shape.weights
        return sum((self._state() | self._gradients()).values())

    @property
    def pass_tokens(self) -> int:
        return self.config.update.microbatch_tokens or tokens_in_a_pass(
            self.shape.hidden, self.hardware.kind
        )

    @property
    def row_tokens(self) -> int:
        config = self.config
        replies = [part.max_new_tokens for part in (config.wia, config.aiw) if part.enabled]
        tokens = self.prompt_tokens + max([config.rollout.max_new_tokens, *replies])
        return min(tokens, self.shape.context or tokens)

    @property
    def _bfloat16(self) -> bool:
        if self.config.model.precision == "auto":
            return self.hardware.kind == "cuda" or cpu_gains_by_bfloat16(self.shape.weights)
        return self.config.model.precision == "bfloat16"

    @property
    def _compiled(self) -> bool:
        if self.config.model.compile == "auto":
            return self.hardware.kind == "cuda" and self.shape.weights >= WORTH_COMPILING
        return self.config.model.compile

    @property
    def _number(self) -> int:
        """The bytes of a computed number."""
        return 2 if self._bfloat16 else 4

    @property
    def _shards(self) -> int:
        return self.hardware.devices if self.config.shards else 1

    @property
    def _trained(self) -> float:
        rank = self.config.model.lora_rank
        return rank * self.shape.linear_sides if rank else self.shape.weights / self._shards

    @property
    def _moments(self) -> float:
        """AdamW keeps two numbers for each weight, and Muon one."""
        config, shape = self.config, self.shape
        imitates_with_adamw = config.warm_start.steps and config.warm_start.optimizer == "adamw"
        if imitates_with_adamw or config.update.optimizer == "adamw":
            return 2
        return 1 if config.model.lora_rank else 2 - shape.linear / shape.weights

    @property
    def _frozen_copy(self) -> float:
        return 4.0 * self.shape.weights - (4 - self._number) * self.shape.linear

    def _state(self) -> Parts:
        config, weights = self.config, 4 * self.shape.weights / self._shards
        parts = {"weights": weights, "optimiser": 4 * self._moments * self._trained}
        if config.model.lora_rank:
            parts["weights"] += 4 * self._trained
        elif config.update.kl_weight:
            parts["reference"] = weights if self._shards > 1 else self._frozen_copy
        if config.rollout.staleness or (self._shards > 1 and config.rollout.engine != "vllm"):
            parts["sampler's copy"] = self._frozen_copy
        return parts

    def _gradients(self) -> Parts:
        return {"gradients": 4 * self._trained}

    def _loading(self) -> Parts:
        """A second model arrives whole and in float32, before it is rounded or sharded."""
        state, whole = self._state(), 4.0 * self.shape.weights
        if "sampler's copy" in state:
            held = max(whole, state["weights"] + state["sampler's copy"])
            return {"weights": held, "second model": whole}
        return {"weights": state["weights"], "second model": whole * ("reference" in state)}

    def _sampling(self) -> Parts:
        config, shape, rollout = self.config, self.shape, self.config.rollout
        if rollout.engine == "vllm":
            return {"vLLM": rollout.vllm_memory * self.hardware.memory}
        slots = rollout.batch_size
        if config.eval.tasks and not config.wia.enabled:
            episodes = math.ceil(rollout.tasks / self.hardware.devices) * rollout.group_size
            slots = min(slots, max(episodes, config.eval.tasks))
        places = slots * slot_cache.room_for(self.row_tokens)
        read = max(tokens_in_a_reading(shape.hidden, self.hardware.kind), self.row_tokens)
        if not shape.packed and config.prompt.conversation:
            # Each conversation has its own cache, and a copy of it in the batch.
            places *= 2
        elif not shape.packed:
            read = slots * self.row_tokens
        rounded = shape.head + shape.linear * ("sampler's copy" not in self._state())
        return {
            "rounded weights": 2 * rounded * self._bfloat16,
            "cache": places * shape.layers * 2 * shape.key_width * self._number,
            "activations": read * (12 * shape.hidden + 3 * self._number * shape.feed_forward),
            "logits": slots * shape.vocabulary * 16,
        }

    def _a_pass(self) -> Parts:
        config, shape, update = self.config, self.shape, self.config.update
        rows = update.microbatch_size or update.minibatch_size
        # A conversation's branches may double it.
        longest = self.row_tokens * (2 if config.prompt.conversation else 1)
        tokens = min(max(self.pass_tokens, longest), rows * longest)
        layer, rounded = tokens * self._saved_by_a_layer(), shape.linear
        activations = (shape.layers + 1) * layer
        if config.model.gradient_checkpointing:
            activations = 2 * layer + shape.layers * tokens * 4 * shape.hidden
            # Unless they are compiled, autocast keeps the trained ones to the end of the pass.
            if self._compiled or config.model.lora_rank:
                rounded //= shape.layers
        replies = self.row_tokens if config.prompt.conversation else config.rollout.max_new_tokens
        scored = tokens * min(replies / self.row_tokens, 1) * shape.vocabulary
        chunk = min(scored, scorer.logits_at_once(self.hardware.kind, self._compiled))
        # The head's gradient is whole before it is added to the sum, and a shard's head is too.
        head = 0 if config.model.lora_rank else 4 + 8 * (self._shards > 1)
        # Under glibc, an adapter's many small tensors pin the gaps that each layer leaves.
        pinned = self.hardware.kind == "cpu" and bool(config.model.lora_rank)
        return {
            "gaps in the heap": shape.layers * layer * pinned,
            "rounded weights": 2 * (rounded + shape.head) * self._bfloat16,
            "activations": activations,
            "logits": chunk * (4 if self._compiled else 20)
            + head * shape.head
            + (0 if shape.packed else 2 * self._number * scored),
        }

    def _saved_by_a_layer(self) -> float:
        """The bytes that a layer keeps of each token, for the backward pass."""
        shape, number = self.shape, self._number
        attention = number * (2 * shape.query_width + 2 * _KEY_COPIES * shape.key_width)
        if self._bfloat16 and self.hardware.kind == "cuda" and shape.packed:
            if self._compiled:
                return attention + 10 * shape.hidden + 6 * shape.feed_forward
        else:
            attention += number * shape.query_width
        # Each norm keeps two copies of its input, or one if it is frozen. Each linear layer keeps
        # its own input, which in float32 is shared with its neighbours.
        norms = 8 if self.config.model.lora_rank else 16
        inputs = 10 if self._bfloat16 else 8
        return attention + (norms + inputs) * shape.hidden + 4 * number * shape.feed_forward
