"""A stack: models of one shape that take their steps together. `Trainer` and the sweep both step through it.

A small model leaves a GPU idle between launches. So the runs' weights get a common first axis, and the whole forward
and backward pass is recorded once as a CUDA graph and replayed. Nothing mixes the runs: each gets the gradients that
it would get alone, and a run that diverges keeps its NaNs to itself.
"""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from hf_diversity.core.seeds import stream_key
from hf_diversity.training import hardware
from hf_diversity.training.engines import EagerEngine, Engine, FusedEngine, Gradients, VmapEngine

Batch = dict[str, Tensor]
IGNORED = -100
STEPS_WORTH_COMPILING = 100_000  # of all runs together; compiling takes most of a minute


class Stack:
    """A stack of one shares its weights with its model. A larger one holds copies, until `update_models`."""

    def __init__(self, models: Sequence[Any], device: torch.device, fast: bool = True, num_steps: int = 0) -> None:
        self.models, self.device = models, device
        if fast and device.type == "cpu":
            hardware.keep_freed_memory()
        if len(models) == 1:
            models[0].to(device)
        self.weights = {}
        for name, first in models[0].named_parameters():
            each = [model.get_parameter(name).detach() for model in models]
            stacked = each[0][None] if len(models) == 1 else torch.stack(each).to(device)
            self.weights[name] = stacked.requires_grad_(first.requires_grad)
        self.engine = self._choose_engine(fast, num_steps)
        self._replays = fast and device.type == "cuda"
        self._recorded: tuple[torch.cuda.CUDAGraph, Batch, Gradients] | None = None

    def gradients(self, batch: Batch, step: int, process: int = 0) -> Gradients:
        """The mean loss and its gradients, for a batch with the runs as its first axis. They last until the next call.

        A batch holds `input_ids`, and `labels` unless every token is trained on. Dropout depends on the step and the
        process alone, so it needs no saving and is the same in any stack.
        """
        if self._replays and not self._recorded:
            self._record(batch)
        hardware.generator(self.device).manual_seed(stream_key(step, "dropout", process))
        if not self._recorded:
            return self._gradients(batch)
        graph, inputs, results = self._recorded
        for name, value in batch.items():
            inputs[name].copy_(value, non_blocking=True)
        graph.replay()
        return results

    @torch.no_grad()
    def apply(self, function: Any, *tensors: Tensor) -> Any:
        """`function(model, *tensors)` for each run. The tensors and the results have the runs as their first axis."""
        return self.engine.apply(function, *tensors)

    @torch.no_grad()
    def is_finite(self) -> Bool[Tensor, " run"]:
        return torch.cat([weight.flatten(1) for weight in self.weights.values()], 1).isfinite().all(1).cpu()

    @torch.no_grad()
    def update_models(self) -> None:
        for name, weight in self.weights.items():
            for model, own in zip(self.models, weight.cpu(), strict=True):
                model.get_parameter(name).copy_(own)

    @torch.no_grad()
    def update_weights(self) -> None:
        for name, weight in self.weights.items():
            weight.copy_(torch.stack([model.get_parameter(name) for model in self.models]))

    def _choose_engine(self, fast: bool, num_steps: int) -> Engine:
        first, on_gpu = self.models[0], fast and self.device.type == "cuda"
        if len(self.models) == 1 and not on_gpu:
            return EagerEngine(first, fast)
        has_triton = on_gpu and hardware.can_run_triton(self.device)
        if has_triton and FusedEngine.takes(first.config):
            return FusedEngine(first, self.weights)
        compiled = has_triton and num_steps * len(self.models) >= STEPS_WORTH_COMPILING
        return VmapEngine(first, self.weights, self.device, compiled)

    def _gradients(self, batch: Batch) -> Gradients:
        inputs = {name: value.to(self.device) for name, value in batch.items()}
        input_ids = inputs["input_ids"] = inputs["input_ids"].long()
        labels = inputs.pop("labels", input_ids).long()
        if labels.shape == input_ids.shape:  # a language model: the last token predicts nothing
            inputs["input_ids"], labels = input_ids[..., :-1].contiguous(), labels[..., 1:]
        return self.engine.gradients(inputs, labels.clamp(min=0), _shares(labels))

    def _record(self, batch: Batch) -> None:
        inputs = {name: value.to(self.device, copy=True) for name, value in batch.items()}
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):  # kernels must be compiled, and libraries started, before a recording
            for _ in range(2):
                self._gradients(inputs)
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):  # other threads are preparing batches
            results = self._gradients(inputs)
        self._recorded = graph, inputs, results


def _shares(labels: Tensor) -> Float[Tensor, "run ..."]:
    """Each label's weight in its run's mean loss."""
    counted = (labels != IGNORED).float()
    return counted / counted.sum(tuple(range(1, labels.ndim)), keepdim=True)
