"""Readies a model's linear layers for decoding, where each is applied to a few rows many times."""

import contextlib
import functools
from collections.abc import Iterator

import torch

_FEW_ROWS = 64
_LARGE_WEIGHT = 100_000


@contextlib.contextmanager
def ready_to_decode(module: torch.nn.Module, bfloat16: bool) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        for layer in module.modules():
            if type(layer) is not torch.nn.Linear:
                continue
            if bfloat16:
                # Autocast would convert a frozen weight for every token, and so would a compiled
                # layer or a CUDA graph any weight.
                for name, weight in [*layer.named_parameters()]:
                    undo.callback(setattr, layer, name, weight)
                    setattr(layer, name, torch.nn.Parameter(weight.detach().bfloat16(), False))
            elif layer.weight.is_cpu and layer.weight.numel() >= _LARGE_WEIGHT:
                undo.callback(delattr, layer, "forward")
                vars(layer)["forward"] = functools.partial(_weight_first, layer)
        yield


def _weight_first(layer: torch.nn.Linear, inputs: torch.Tensor) -> torch.Tensor:
    """For a few rows, the CPU's matrix product is up to twice as fast this way round."""
    rows = inputs.reshape(-1, layer.in_features)
    if len(rows) > _FEW_ROWS:
        return torch.nn.functional.linear(inputs, layer.weight, layer.bias)
    outputs = (layer.weight @ rows.T).T.contiguous().view(*inputs.shape[:-1], -1)
    return outputs if layer.bias is None else outputs + layer.bias
