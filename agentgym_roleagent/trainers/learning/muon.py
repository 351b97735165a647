"""Muon (Jordan et al., 2024): momentum, with each matrix's step made nearly orthogonal.

torch's own computes in bfloat16, which most CPUs only emulate, and cannot take sharded weights.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from agentgym_roleagent.trainers.learning.sharding import sharded_like, whole

_MOMENTUM = 0.95
_ITERATIONS = 5
_QUINTIC = (3.4445, -4.775, 2.0315)
# The usual size of an entry in AdamW's step (Liu et al., 2025), so that one rate serves both.
_ADAMS_STEP = 0.2


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        [group] = self.param_groups
        for weight in group["params"]:
            state = self.state[weight]
            if not state:
                state["momentum"] = torch.zeros_like(weight)
            momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
            direction = orthogonalised(whole(weight.grad.lerp(momentum, _MOMENTUM)))
            size = group["lr"] * _ADAMS_STEP * max(weight.shape) ** 0.5
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(sharded_like(direction, weight), alpha=size)


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values near 1, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = _QUINTIC
    result: Tensor = matrix / matrix.norm().clamp(min=1e-20)
    if matrix.is_cuda:
        result = result.bfloat16()
    for _ in range(_ITERATIONS):
        gram = result @ result.T
        factor = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        result = torch.addmm(result, factor, result, beta=linear)
    return result.to(matrix.dtype)
