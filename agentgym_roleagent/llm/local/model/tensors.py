"""Hands the host's numbers to a device without waiting for it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from agentgym_roleagent.llm.local.scoring.prefix_tree import Indices


def send(values: ArrayLike, device: torch.device, dtype: Any = np.int64) -> Tensor:
    """`torch.tensor` would wait until a GPU had finished all that it was given."""
    tensor = torch.from_numpy(np.ascontiguousarray(values, dtype))
    if device.type == "cpu":
        return tensor
    return tensor.pin_memory().to(device, non_blocking=True)


def padded(rows: Sequence[Sequence[int] | Indices], filler: int = 0) -> Indices:
    table = np.full((len(rows), max(map(len, rows))), filler, np.int64)
    for line, row in zip(table, rows, strict=True):
        line[: len(row)] = row
    return table
