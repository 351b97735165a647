"""Two ways to launch fewer kernels: torch.compile, and CUDA graphs."""

import functools
import importlib.util
import os
import shutil
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

# A layer is compiled for learning, scoring, reading prompts and decoding, and for each model.
_MOST_VARIANTS = 64


def can_compile_for(device: torch.device) -> bool:
    """Whether it is a GPU for which Triton is at hand, with the C compiler that Triton calls."""
    if device.type != "cuda" or torch.cuda.get_device_capability(device)[0] < 8:
        return False
    compilers = (os.environ.get("CC", "gcc"), "clang")
    return bool(importlib.util.find_spec("triton")) and any(map(shutil.which, compilers))


@functools.cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    settings = torch._dynamo.config
    settings.cache_size_limit = max(settings.cache_size_limit, _MOST_VARIANTS)
    # With this fusion, a backward pass is compiled again each time its size crosses a threshold.
    unwanted = {"triton.mix_order_reduction"} & {*torch._inductor.list_options()}
    return torch.compile(function, options=dict.fromkeys(unwanted, False))


def varying(tensor: Tensor, *dimensions: int) -> Tensor:
    """Mark the sizes that change from call to call, so that one compilation serves them all."""
    for dimension in dimensions:
        torch._dynamo.maybe_mark_dynamic(tensor, dimension)
    return tensor


class Graphs:
    """Records the kernels of a function's first call, and launches them as one in later calls.

    The function must work in place, on tensors that stay where they are until `clear`. On a CPU it
    is just called.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._graphs: dict[Hashable, torch.cuda.CUDAGraph] = {}

    def run(self, key: Hashable, function: Callable[[], None]) -> None:
        if self._device.type != "cuda":
            function()
            return
        with torch.cuda.device(self._device):
            if key in self._graphs:
                self._graphs[key].replay()
            else:
                self._graphs[key] = self._run_and_record(function)

    def clear(self) -> None:
        self._graphs.clear()

    def _run_and_record(self, function: Callable[[], None]) -> torch.cuda.CUDAGraph:
        # Recording runs nothing, and needs a stream on which the libraries have been set up.
        usual, aside = torch.cuda.current_stream(), _recording_stream(self._device)
        aside.wait_stream(usual)
        with torch.cuda.stream(aside):
            function()
        usual.wait_stream(aside)
        graph = torch.cuda.CUDAGraph()
        pool = next((each.pool() for each in self._graphs.values()), None)
        # An env's thread may be using the GPU too, for a retriever.
        with torch.cuda.graph(graph, pool, aside, capture_error_mode="thread_local"):
            function()
        return graph


@functools.cache
def _recording_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
