"""Run a function of tensors on a GPU as CUDA graphs, one for each shape of its inputs.

Launching a large model's thousands of kernels from Python takes longer than running them. A graph records the launches
once, at the cost of one ordinary call, and needs no compiler. All the graphs of a function share their working memory.
"""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

Tensors = Mapping[str, Tensor]
Output = TypeVar("Output")


def on_device(function: Callable[[Tensors], Tensor], model: Any, replay: bool) -> Callable[[Tensors], Tensor]:
    """`function` for inputs that are on the CPU."""
    if replay:
        replayed = Replay(function, model.device)
        return lambda inputs: replayed(inputs).clone()
    return lambda inputs: function(moved(inputs, model.device))


def moved(inputs: Tensors, device: torch.device) -> Tensors:
    return {name: value.to(device) for name, value in inputs.items()}


class Replay(Generic[Output]):
    """An output lasts until the next call. If the first call's shapes are the largest, the rest fit in its memory.

    The first call runs the function `warm_ups` times more, so the function must do no harm.
    """

    def __init__(self, function: Callable[[Tensors], Output], device: torch.device, warm_ups: int = 1) -> None:
        self.function, self.device, self.warm_ups = function, device, warm_ups
        self.stream, self.pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self.graphs: dict[tuple[torch.Size, ...], tuple[torch.cuda.CUDAGraph, Tensors, Output]] = {}

    def __call__(self, inputs: Tensors) -> Output:
        shapes = tuple(value.shape for value in inputs.values())
        if shapes not in self.graphs:
            self.graphs[shapes] = self._record(
                {name: value.to(self.device, copy=True) for name, value in inputs.items()}
            )
        graph, places, output = self.graphs[shapes]
        for name, value in inputs.items():
            places[name].copy_(value.pin_memory() if value.is_cpu else value, non_blocking=True)
        graph.replay()
        return output

    def _record(self, places: Tensors) -> tuple[torch.cuda.CUDAGraph, Tensors, Output]:
        torch.cuda.synchronize(self.device)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self.stream):
            if not self.graphs:  # kernels must be compiled, and libraries started, before a recording
                for _ in range(self.warm_ups):
                    self.function(places)
                torch.cuda.synchronize(self.device)
                torch.cuda.empty_cache()
            graph.capture_begin(self.pool, capture_error_mode="thread_local")  # other threads are preparing batches
            try:
                output = self.function(places)
            finally:
                graph.capture_end()
        torch.cuda.synchronize(self.device)
        return graph, places, output
