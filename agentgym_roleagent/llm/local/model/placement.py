"""Puts a Hugging Face model on a device, ready to sample from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from agentgym_roleagent.llm.local.model.causal_lm import CausalLM
from agentgym_roleagent.llm.local.model.compiling import can_compile_for

WORTH_COMPILING = 100_000_000
"""Weights. Compiling takes about a minute, which a smaller model's run would not win back."""
_LARGE_FOR_A_CPU = 100_000_000


def place(module: Any, device: str, precision: str, compile: str | bool = False) -> CausalLM:
    """`precision` and `compile` are as in a recipe's model section."""
    chosen = find_device(device)
    # cuDNN's attention builds a plan for each new shape, and here nearly every shape is new.
    torch.backends.cuda.enable_cudnn_sdp(False)
    bfloat16 = precision == "bfloat16" or (
        precision == "auto" and _gains_by_bfloat16(module, chosen)
    )
    model = CausalLM(module.to(chosen), bfloat16=bfloat16)
    model.check_padding()
    if compile == "auto":
        compile = can_compile_for(chosen) and module.num_parameters() >= WORTH_COMPILING
    if compile:
        model.compile()
    return model


def _gains_by_bfloat16(module: Any, device: torch.device) -> bool:
    """Older cards and CPUs only emulate it, slowly."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return cpu_gains_by_bfloat16(module.num_parameters())


def cpu_gains_by_bfloat16(weights: int) -> bool:
    """A small model gains nothing."""
    return weights >= _LARGE_FOR_A_CPU and torch.cpu._is_avx512_bf16_supported()


def save(
    module: Any,
    tokenizer: Any,
    stops: Sequence[int],
    folder: Path,
    weights: dict[str, torch.Tensor] | None = None,
) -> None:
    """Whoever loads the folder must stop at the tokens at which training did."""
    eos = stops[0] if len(stops) == 1 else [*stops]
    module.generation_config.eos_token_id = module.config.eos_token_id = eos
    module.save_pretrained(folder, state_dict=weights)
    tokenizer.save_pretrained(folder)


def find_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = name.partition(":")
    if name == "cpu":
        return torch.device(name)
    if kind != "cuda" or not (index or "0").isdecimal():
        raise ValueError(f"The device must be auto, cpu, cuda or cuda:N; got {name!r}.")
    if int(index or 0) >= torch.cuda.device_count():
        raise ValueError(f"The device is {name!r}, but torch finds no such GPU.")
    return torch.device(name)
