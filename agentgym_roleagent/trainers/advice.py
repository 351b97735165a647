"""Turns the errors of a run's libraries into messages that name the setting to change."""

import contextlib
import traceback
from collections.abc import Iterator
from pathlib import Path

import safetensors
import torch

from agentgym_roleagent.llm.local_sampler import ContextOverflowError
from agentgym_roleagent.trainers.config import Config


@contextlib.contextmanager
def with_advice(config: Config, out: Path) -> Iterator[None]:
    try:
        yield
    except ContextOverflowError as error:
        raise ValueError(
            f"{error} Lower prompt.history, rollout.max_new_tokens or wia.max_new_tokens."
        ) from None
    except torch.OutOfMemoryError as error:
        raise ValueError(f"Out of memory. {_for_memory(error, config)} {error}") from None
    except safetensors.SafetensorError as error:
        raise ValueError(f"Cannot read or write the weights for {out}: {error}") from None


def _for_memory(error: BaseException, config: Config) -> str:
    """Goes by where the memory ran out."""
    files = {Path(frame.filename).stem for frame in traceback.extract_tb(error.__traceback__)}
    if "vllm_sampler" in files:
        return "Lower rollout.vllm_memory or rollout.batch_size."
    if files & {"transformers_sampler", "slot_stream"}:
        return "Lower rollout.batch_size or rollout.max_new_tokens."
    if "optimizer" in files or "learner" not in files:
        return "Set model.lora_rank, or parallel=fsdp over more GPUs."
    if config.model.gradient_checkpointing:
        return "Lower update.microbatch_tokens."
    return "Lower update.microbatch_tokens, or set model.gradient_checkpointing."
