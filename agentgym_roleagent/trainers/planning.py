"""Says whether a run will fit its hardware, and which settings would make it fit."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
import torch

from agentgym_roleagent.llm.interfaces import TINY_MODEL
from agentgym_roleagent.llm.local.model import placement, shapes, tiny
from agentgym_roleagent.settings.training import Config
from agentgym_roleagent.trainers.memory import Estimate, Hardware

_LORA_RANK = 32
_FEWEST_SLOTS = 8
_DEVICE_COUNTS = (2, 4, 8, 16, 32, 64)


def find_hardware(config: Config, gigabytes: float | None = None, devices: int = 1) -> Hardware:
    """This machine's, unless `gigabytes` names a GPU's memory, or a CPU run's."""
    if gigabytes is not None:
        return Hardware("cpu" if config.model.device == "cpu" else "cuda", gigabytes * 1e9, devices)
    device = placement.find_device(config.model.device)
    if device.type == "cuda":
        return Hardware("cuda", torch.cuda.get_device_properties(device).total_memory, devices)
    return Hardware("cpu", psutil.virtual_memory().total + psutil.swap_memory().total, devices)


def find_shape(config: Config, saved: Path | None = None) -> shapes.Shape:
    """No weights are read. A `saved` model replaces the config's."""
    model = config.model
    if model.name == TINY_MODEL:
        return shapes.Shape.of(
            tiny.tiny_config(
                model.tiny_layers,
                model.tiny_width,
                model.tiny_heads,
                model.tiny_key_heads,
                model.tiny_vocabulary,
                model.tiny_context,
            )
        )
    return shapes.Shape.of(shapes.find_config(str(saved or model.name)))


def refuse_if_too_large(config: Config, devices: int, saved: Path | None) -> None:
    """Only a run that is sure to fail is refused: one whose weights and optimiser do not fit."""
    try:
        shape = find_shape(config, saved)
    except Exception:
        # A model whose shape cannot be found may still train. If not, loading it will say why.
        return
    estimate = Estimate(config, shape, find_hardware(config, devices=devices), prompt_tokens=2048)
    if estimate.least() > estimate.hardware.memory:
        raise ValueError(
            f"Training {config.model.name} takes at least {gigabytes(estimate.least())} on each "
            f"device, and this one has {gigabytes(estimate.hardware.memory)}.\n" + advice(estimate)
        )


def gigabytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB"


def caveats(estimate: Estimate) -> Iterator[str]:
    """What the estimate leaves out."""
    aiw, editact = estimate.config.aiw, estimate.config.editact
    if not estimate.shape.packed:
        yield "This kind of model runs in padded batches, so its activations are a rough guess."
    if estimate.config.prompt.conversation:
        yield "In a conversation the longest prompt is a whole episode; check --prompt-tokens."
    others = [aiw.analyst, aiw.encoder] if aiw.enabled else []
    if editact.enabled and editact.base_url is None:
        others.append(editact.judge)
    for name in others:
        if name not in ("policy", "rules", "lexical"):
            yield f"{name} is loaded too, and is not counted."


def advice(estimate: Estimate) -> str:
    if not (ways := list(ways_to_fit(estimate))):
        return "No setting makes it fit. Choose a smaller model, or devices with more memory."
    lines = ["It would fit with any one of these lines:"]
    for settings, devices in ways:
        words = [f"{key}={str(value).lower()}" for key, value in settings.items()]
        if devices != estimate.hardware.devices:
            words.append(f"on {devices} GPUs")
        lines.append("  " + " ".join(words))
    return "\n".join(lines)


def ways_to_fit(estimate: Estimate) -> Iterator[tuple[dict[str, Any], int]]:
    """Settings and a count of devices: without LoRA or more GPUs if that is enough."""
    config, hardware = estimate.config, estimate.hardware
    if (settings := _economise(estimate, {})) is not None:
        yield settings, hardware.devices
        return
    if config.model.lora_rank:
        return
    unsharded = {"parallel": "ddp"} if config.parallel == "fsdp" else {}
    if settings := _economise(estimate, {"model.lora_rank": _LORA_RANK, **unsharded}):
        yield settings, hardware.devices
    if hardware.kind != "cuda":
        return
    sharded = {} if config.shards else {"parallel": "fsdp"}
    for devices in (hardware.devices, *(n for n in _DEVICE_COUNTS if n > hardware.devices)):
        larger = dataclasses.replace(hardware, devices=devices)
        settings = _economise(dataclasses.replace(estimate, hardware=larger), sharded)
        if settings is not None:
            yield settings, devices
            return


def _economise(estimate: Estimate, settings: dict[str, Any]) -> dict[str, Any] | None:
    """Add settings that leave the gradient as it is, until the run fits or none is left."""
    while not (trial := _changed(estimate, settings)).fits():
        if not (saving := _next_saving(trial)):
            return None
        settings = settings | saving
    return settings


def _next_saving(estimate: Estimate) -> dict[str, Any]:
    config, (phase, _) = estimate.config, estimate.peak()
    if phase == "learning":
        if estimate.pass_tokens > max(4096, estimate.row_tokens):
            return {"update.microbatch_tokens": 4096}
        if not config.model.gradient_checkpointing:
            return {"model.gradient_checkpointing": True}
        if estimate.pass_tokens > estimate.row_tokens:
            return {"update.microbatch_tokens": estimate.pass_tokens // 2}
    if phase == "sampling":
        if config.rollout.engine == "vllm":
            return {"rollout.engine": "transformers"}
        if config.rollout.batch_size > _FEWEST_SLOTS:
            return {"rollout.batch_size": config.rollout.batch_size // 2}
    return {}


def _changed(estimate: Estimate, settings: dict[str, Any]) -> Estimate:
    config = estimate.config
    for key, value in settings.items():
        section, _, name = key.rpartition(".")
        if section:
            name, value = section, getattr(config, section).model_copy(update={name: value})
        config = config.model_copy(update={name: value})
    return dataclasses.replace(estimate, config=config)
