"""Turns the errors of a run's libraries into messages that name the setting to change."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import safetensors
import torch

from agentgym_roleagent._errors import BadSettingError
from agentgym_roleagent.llm.interfaces import ContextOverflowError
from agentgym_roleagent.settings.training import Config, ModelConfig, RolloutConfig


@contextlib.contextmanager
def with_advice(config: Config, out: Path) -> Iterator[None]:
    try:
        yield
    except ContextOverflowError as error:
        raise BadSettingError(
            f"{error} Lower prompt.history, rollout.max_new_tokens or wia.max_new_tokens.",
            *("prompt.history", "rollout.max_new_tokens", "wia.max_new_tokens"),
        ) from None
    except torch.OutOfMemoryError as error:
        advice, *may_change = _for_memory(error, config.rollout, config.model)
        raise BadSettingError(f"Out of memory. {advice} {error}", *may_change) from None
    except safetensors.SafetensorError as error:
        raise ValueError(f"Cannot read or write the weights for {out}: {error}") from None


@contextlib.contextmanager
def during(phase: Literal["sampling", "a pass", "an optimiser step"]) -> Iterator[None]:
    """Note on an error where the memory ran out."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        error.add_note(f"During {phase}.")
        raise


def _for_memory(error: BaseException, rollout: RolloutConfig, model: ModelConfig) -> list[str]:
    """The advice, and then any setting in it that a resumed run could not change anyway."""
    innermost = getattr(error, "__notes__", [""])[0]
    if innermost == "During sampling." and rollout.engine == "vllm":
        return ["Lower rollout.vllm_memory or rollout.batch_size."]
    if innermost == "During sampling.":
        return ["Lower rollout.batch_size or rollout.max_new_tokens.", "rollout.max_new_tokens"]
    if innermost != "During a pass.":
        return ["Set model.lora_rank in a new run, or parallel=fsdp over more GPUs."]
    if model.gradient_checkpointing:
        return ["Lower update.microbatch_tokens."]
    return ["Lower update.microbatch_tokens, or set model.gradient_checkpointing."]
