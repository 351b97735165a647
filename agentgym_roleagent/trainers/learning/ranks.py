"""The processes of a run under torchrun. Alone, a process is the first rank of one."""

import contextlib
import datetime
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist

_T = TypeVar("_T")
# Ranks wait for each other through a whole rollout, or the first rank's analysis.
_PATIENCE = datetime.timedelta(hours=6)
_PATIENCE_IN_AN_UPDATE = datetime.timedelta(hours=1)
_BUCKET_ELEMENTS = 1 << 26


@dataclass(frozen=True, slots=True)
class Ranks:
    rank: int = 0
    size: int = 1
    on_cpu: Any = None
    """A process group for Python objects. It also notices a dead rank at once, unlike NCCL's."""

    @property
    def first(self) -> bool:
        return self.rank == 0

    def share(self, count: int) -> range:
        """This rank's part of `count` things."""
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def gather(self, value: _T) -> list[_T]:
        """Every rank's value, in order."""
        values = [value] * self.size
        if self.size > 1:
            with _naming_a_lost_rank():
                dist.all_gather_object(values, value, self.on_cpu)
        return values

    def wait(self) -> None:
        self.gather(None)

    def from_first(self, compute: Callable[[], _T]) -> _T:
        """Only the first rank computes it."""
        values: list[Any] = self.gather(compute() if self.first else None)
        result: _T = values[0]
        return result

    def add_up(self, tensors: Sequence[torch.Tensor]) -> None:
        """Sum each over the ranks, in place. Small ones travel together."""
        bucket: list[torch.Tensor] = []
        for number, tensor in enumerate(tensors if self.size > 1 else (), start=1):
            bucket.append(tensor)
            sizes = [each.numel() for each in bucket]
            if sum(sizes) >= _BUCKET_ELEMENTS or number == len(tensors):
                flat = torch.cat([each.flatten() for each in bucket])
                with _naming_a_lost_rank():
                    dist.all_reduce(flat)
                for each, total in zip(bucket, flat.split(sizes), strict=True):
                    each.copy_(total.view_as(each))
                bucket = []


ALONE = Ranks()


@contextlib.contextmanager
def joined(device: str) -> Iterator[Ranks]:
    size = int(os.environ.get("WORLD_SIZE", "1"))
    if size == 1:
        yield ALONE
        return
    if ":" in device:
        raise ValueError(f"Each rank takes its own GPU, so model.device cannot be {device!r}.")
    on_gpu = device != "cpu" and torch.cuda.is_available()
    if on_gpu:
        if (local := int(os.environ["LOCAL_RANK"])) >= torch.cuda.device_count():
            raise ValueError("There are more ranks than GPUs; lower --nproc-per-node.")
        torch.cuda.set_device(local)
    dist.init_process_group("nccl" if on_gpu else "gloo", timeout=_PATIENCE_IN_AN_UPDATE)
    yield Ranks(dist.get_rank(), size, dist.new_group(backend="gloo", timeout=_PATIENCE))
    # After an error this could wait for ever. And vLLM insists on doing it, at the exit.
    if "vllm" not in sys.modules:
        dist.destroy_process_group()


@contextlib.contextmanager
def _naming_a_lost_rank() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise ConnectionError(f"Another rank has stopped: {error}") from None
