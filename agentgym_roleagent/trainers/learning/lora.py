"""LoRA through peft. The weights beneath the adapter are the reference model."""

import copy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from transformers.pytorch_utils import Conv1D

from agentgym_roleagent._storage import reading
from agentgym_roleagent._support import require_extra

_NAME = "default"
_WEIGHTS = "adapter_model.safetensors"
# Their fused kernels read the weight of out_proj directly, so peft refuses to adapt it.
_MAMBAS = ("falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h")


class Adapter:
    """Changes `module` in place: its linear layers, except for the head, get the adapter."""

    def __init__(self, module: Any, rank: int, alpha: float | None, seed: int) -> None:
        require_extra("train", "peft")
        import peft

        config = peft.LoraConfig(
            r=rank, lora_alpha=alpha or 2 * rank, target_modules=_adaptable_layers(module)
        )
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self._wrapped = peft.get_peft_model(module, config).eval()
        self._module = module
        self._layers = {
            name: each for name, each in module.named_modules() if hasattr(each, "lora_A")
        }

    def switched_off(self) -> Any:
        return self._wrapped.disable_adapter()

    @torch.no_grad()
    def absorb(self) -> None:
        """Move what the adapter has learnt into the weights beneath it."""
        for layer in self._layers.values():
            layer.base_layer.weight += layer.get_delta_weight(_NAME)
            layer.lora_B[_NAME].weight.zero_()

    @torch.no_grad()
    def fit(self, weights: Mapping[str, torch.Tensor]) -> None:
        """Become the adapter that comes nearest to giving these plain weights."""
        for name, layer in self._layers.items():
            change = weights[f"{name}.weight"] - layer.base_layer.weight
            change = (change.T if layer.fan_in_fan_out else change) / layer.scaling[_NAME]
            down, up = layer.lora_A[_NAME].weight, layer.lora_B[_NAME].weight
            rank = min(len(down), *change.shape)
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)
                left, sizes, right = torch.svd_lowrank(change, min(2 * rank, *change.shape))
            roots = sizes[:rank].sqrt()
            up.zero_()[:, :rank] = left[:, :rank] * roots
            down[:rank] = (right[:, :rank] * roots).T

    @torch.no_grad()
    def plain_weights(self, *, merged: bool) -> Iterator[tuple[str, torch.Tensor]]:
        """Those of a model with no adapter: beneath this one, or behaving as it does."""
        for name, weight in self._module.state_dict().items():
            layer, _, part = name.partition(".base_layer.")
            if merged and part == "weight":
                weight = weight + self._layers[layer].get_delta_weight(_NAME)
            if ".lora_" not in name:
                yield name.replace(".base_layer.", "."), weight

    def save(self, folder: Path, base: str | None = None) -> None:
        """In peft's layout. `base` names the weights beneath, which a warm start changes."""
        config = copy.copy(self._wrapped.peft_config[_NAME])
        config.task_type, config.base_model_name_or_path = "CAUSAL_LM", base
        config.save_pretrained(str(folder))
        weights = {name: weight.detach().cpu() for name, weight in self._own_weights().items()}
        safetensors.torch.save_file(weights, folder / _WEIGHTS)

    @torch.no_grad()
    def load(self, folder: Path) -> None:
        with reading(folder / _WEIGHTS, "this model's adapter"):
            stored = safetensors.torch.load_file(folder / _WEIGHTS)
            for name, weight in self._own_weights().items():
                weight.copy_(stored[name])

    def _own_weights(self) -> dict[str, torch.Tensor]:
        named = self._wrapped.named_parameters()
        return {name.replace(f".{_NAME}.", "."): each for name, each in named if ".lora_" in name}


def _adaptable_layers(module: Any) -> list[str]:
    """The names of the linear layers, less the head and those that cannot take an adapter.

    peft's own "all-linear" would add a mixture's stacked experts, which are not layers.
    """
    head = module.get_output_embeddings()
    names = []
    for name, layer in module.named_modules():
        if layer is head or not isinstance(layer, torch.nn.Linear | Conv1D):
            continue
        # Such a subclass returns its choice of experts, and not only a product.
        if "Router" in type(layer).__name__:
            continue
        if module.config.model_type in _MAMBAS and name.endswith(".out_proj"):
            continue
        names.append(name)
    return names
