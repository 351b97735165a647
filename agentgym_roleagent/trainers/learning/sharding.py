"""FSDP2: each rank keeps a slice of every weight, gradient and optimiser moment."""

import torch
import torch.distributed as dist
from torch import Tensor

from agentgym_roleagent.llm.local.scoring.scorer import Scorer


def shard(scorer: Scorer) -> None:
    from torch.distributed.fsdp import fully_shard

    mesh = dist.device_mesh.init_device_mesh(scorer.model.device.type, (dist.get_world_size(),))
    for part in (*scorer.model.layers, scorer):
        fully_shard(part, mesh=mesh, reshard_after_forward=True)


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "full_tensor")


def whole(tensor: Tensor) -> Tensor:
    """If it is sharded, every rank must ask."""
    gathered: Tensor = getattr(tensor, "full_tensor", tensor.detach)()
    return gathered.detach()


def sharded_like(tensor: Tensor, weight: torch.nn.Parameter) -> Tensor:
    """If the weight is sharded, every rank must ask, in the same order."""
    if not is_sharded(weight) or not tensor.dim():
        return tensor.clone()
    from torch.distributed.tensor import DTensor, distribute_tensor

    assert isinstance(weight, DTensor)
    return distribute_tensor(tensor, weight.device_mesh, weight.placements)
