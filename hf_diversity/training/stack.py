"""A stack: models of one shape that take their steps together. `Trainer` and the sweep both step through it.

A small model leaves a GPU idle between launches. So the runs' weights get a common first axis, and the whole forward
and backward pass is recorded once as a CUDA graph and replayed. Nothing mixes the runs: each gets the gradients that
it would get alone, and a run that diverges keeps its NaNs to itself.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from hf_diversity.core.seeds import stream_key
from hf_diversity.data.tokenization import IGNORED
from hf_diversity.kernels.cuda_graphs import Replay, Tensors
from hf_diversity.kernels.dropout import as_keys
from hf_diversity.models.build import can_stack
from hf_diversity.training import hardware
from hf_diversity.training.engines import EagerEngine, Engine, FusedEngine, Gradients, VmapEngine

Batch = dict[str, Tensor]
STEPS_WORTH_COMPILING = 100_000  # of all runs together; compiling takes most of a minute


class Stack:
    """A stack of one shares its weights with its model. A larger one holds copies, until `update_models`.

    Several models need `can_stack`. `seeds` decide the runs' dropout. `bf16` is whether training multiplies matrices in
    bfloat16; by default it does so on the fast path of a GPU that can.
    """

    def __init__(
        self,
        models: Sequence[Any],
        device: torch.device,
        fast: bool = True,
        num_steps: int = 0,
        seeds: Sequence[int] | None = None,
        bf16: bool | None = None,
    ) -> None:
        self.models, self.device, self.seeds = models, device, range(len(models)) if seeds is None else seeds
        if fast and device.type == "cpu":
            hardware.keep_freed_memory()
        if len(models) == 1:
            models[0].to(device)
        self.weights = {}
        for name, first in models[0].named_parameters():
            each = [model.get_parameter(name).detach() for model in models]
            stacked = each[0][None] if len(models) == 1 else torch.stack(each).to(device)
            self.weights[name] = stacked.requires_grad_(first.requires_grad)
        on_gpu = fast and device.type == "cuda"
        if bf16 is None:
            bf16 = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        self.engine = self._choose_engine(fast, bf16, num_steps)
        # No cycle leads back to the stack, so its graph is freed with it, and never by a collection during a recording.
        self._step: Callable[[Tensors], Gradients] = functools.partial(_gradients, self.engine, device)
        if on_gpu and not isinstance(self.engine, EagerEngine):
            self._step = Replay(self._step, device, warm_ups=2)

    def gradients(self, batch: Batch, step: int, process: int = 0) -> Gradients:
        """The mean loss and its gradients, for a batch with the runs as its first axis. They last until the next call.

        A batch holds `input_ids`, padded on the right, and `labels` unless every token is trained on. Dropout depends
        on the run's seed, the step and the process alone, so it needs no saving and is the same in any stack.
        """
        if self.engine.is_random:
            keys = [stream_key(seed, "dropout", step, process) for seed in self.seeds]
            hardware.generator(self.device).manual_seed(keys[0])  # for a lone model with randomness of its own
            batch = batch | {"keys": as_keys(keys)}
        return self._step(batch)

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

    def _choose_engine(self, fast: bool, bf16: bool, num_steps: int) -> Engine:
        first, on_gpu = self.models[0], fast and self.device.type == "cuda"
        if len(self.models) == 1 and not (on_gpu and can_stack(first)):
            return EagerEngine(first, self.device, fast, bf16)
        has_triton = on_gpu and hardware.can_run_triton(self.device)
        if has_triton and bf16 and FusedEngine.takes(first):
            return FusedEngine(first, self.weights)
        compiled = has_triton and num_steps * len(self.models) >= STEPS_WORTH_COMPILING
        return VmapEngine(first, self.weights | self._own_buffers(), self.device, bf16, compiled)

    def _own_buffers(self) -> dict[str, Tensor]:
        """The buffers that differ between the runs, such as a fixed random projection."""
        buffers = {
            name: [model.get_buffer(name) for model in self.models] for name, _ in self.models[0].named_buffers()
        }
        return {
            name: torch.stack(each).to(self.device)
            for name, each in buffers.items()
            if not all(torch.equal(each[0], other) for other in each[1:])
        }


def _gradients(engine: Engine, device: torch.device, batch: Tensors) -> Gradients:
    inputs = {name: value.to(device) for name, value in batch.items()}
    input_ids = inputs["input_ids"] = inputs["input_ids"].long()
    labels, keys = inputs.pop("labels", input_ids).long(), inputs.pop("keys", None)
    if labels.shape == input_ids.shape:  # a language model: the last token predicts nothing
        inputs["input_ids"], labels = input_ids[..., :-1].contiguous(), labels[..., 1:]
    return engine.gradients(inputs, labels.clamp(min=0), _shares(labels), keys)


def _shares(labels: Tensor) -> Float[Tensor, "run ..."]:
    """Each label's weight in its run's mean loss."""
    counted = (labels != IGNORED).float()
    return counted / counted.sum(tuple(range(1, labels.ndim)), keepdim=True).clamp(min=1)
