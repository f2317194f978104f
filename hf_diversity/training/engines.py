"""Three ways to find the losses and gradients of a stack. All compute the same function.

EagerEngine    one model, called as it is or through its CPU twin
VmapEngine any number of models of any architecture: transformers' forward pass under `torch.vmap`
FusedEngine   any number of GPT-2s of the paper's size on a GPU, by hand-written kernels
"""

import copy
import functools
from collections.abc import Callable
from typing import Any, Protocol

import torch
from jaxtyping import Float, Int
from torch import Tensor

from hf_diversity.evaluation.ssdm import apply_single
from hf_diversity.kernels.cpu_pointwise import CrossEntropy
from hf_diversity.kernels.patching import cpu_twin, vmap_twin

Weights = dict[str, Float[Tensor, "run ..."]]
Inputs = dict[str, Tensor]
Labels = Int[Tensor, "run ..."]
Shares = Float[Tensor, "run ..."]
Gradients = tuple[Float[Tensor, " run"], Weights]


class Engine(Protocol):
    def gradients(self, inputs: Inputs, labels: Labels, shares: Shares) -> Gradients:
        """Each run's loss, the sum of its labels' cross-entropies times their shares, and that loss's gradients."""

    def apply(self, function: Callable[..., Any], *tensors: Tensor) -> Any:
        """`function(model, *tensors)` for each run, without dropout. The results are a tuple of stacked tensors."""


class EagerEngine:
    def __init__(self, model: Any, fast: bool) -> None:
        self.model = cpu_twin(model) if fast else model
        self.cross_entropy = CrossEntropy.apply if fast else _cross_entropy
        self.trained = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        self.model.train()

    def gradients(self, inputs: Inputs, labels: Labels, shares: Shares) -> Gradients:
        logits = self.model(**{name: value[0] for name, value in inputs.items()}, use_cache=False).logits
        loss = self.cross_entropy(logits.flatten(0, -2), labels.flatten(), shares.flatten())
        grads = torch.autograd.grad(loss, list(self.trained.values()))
        return loss.detach()[None], {
            name: grad.contiguous()[None] for name, grad in zip(self.trained, grads, strict=True)
        }

    def apply(self, function: Callable[..., Any], *tensors: Tensor) -> Any:
        self.model.eval()
        results = apply_single(self.model)(function, *tensors)
        self.model.train()
        return results


class VmapEngine:
    """On a GPU the products of training are in bfloat16. All runs share each step's dropout masks."""

    def __init__(self, model: Any, weights: Weights, device: torch.device, compiled: bool) -> None:
        self.twin, self.weights = vmap_twin(copy.deepcopy(model)).to(device).train(), weights
        self.trained = {name: weight for name, weight in weights.items() if weight.requires_grad}
        self.low = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        self.losses = self._losses
        if compiled:
            torch.compiler.reset()  # each stack is compiled anew, and a sweep may have more than dynamo allows
            self.losses = torch.compile(self._losses, dynamic=False, options={"fallback_random": True})

    def gradients(self, inputs: Inputs, labels: Labels, shares: Shares) -> Gradients:
        losses = self.losses(self.weights, inputs, labels, shares)
        grads = torch.autograd.grad(losses.sum(), list(self.trained.values()))  # a sum keeps the runs independent
        return losses.detach(), {name: grad.contiguous() for name, grad in zip(self.trained, grads, strict=True)}

    def apply(self, function: Callable[..., Any], *tensors: Tensor) -> Any:
        self.twin.eval()
        results = torch.vmap(lambda weights, *own: tuple(function(functools.partial(self._call, weights), *own)))(
            self.weights, *tensors
        )
        self.twin.train()
        return results

    def _losses(self, weights: Weights, inputs: Inputs, labels: Labels, shares: Shares) -> Float[Tensor, " run"]:
        return torch.vmap(self._loss, randomness="same")(weights, inputs, labels, shares)

    def _loss(self, weights: Weights, inputs: Inputs, labels: Tensor, shares: Tensor) -> Tensor:
        if self.low:  # vmap splits a product from its bias, and a float32 bias would undo autocast
            weights = {name: w.bfloat16() if ".c_" in name or "dense" in name else w for name, w in weights.items()}
        with torch.autocast("cuda", torch.bfloat16, enabled=self.low, cache_enabled=False):
            logits = self._call(weights, **inputs, use_cache=False).logits
        return _cross_entropy(logits.float(), labels, shares)

    def _call(self, weights: Weights, **inputs: Any) -> Any:
        return torch.func.functional_call(self.twin, weights, (), inputs)


class FusedEngine:
    def __init__(self, model: Any, weights: Weights) -> None:
        from hf_diversity.kernels.gpu_gpt2 import FusedGPT2

        self.model = FusedGPT2(weights, model.config.n_head)

    @staticmethod
    def takes(config: Any) -> bool:
        """The kernels hold a whole row, and all of a layer's weights, on the chip."""
        if config.model_type != "gpt2" or config.resid_pdrop:
            return False
        return config.n_embd == 32 and config.n_positions <= 64 and config.vocab_size <= 256

    def gradients(self, inputs: Inputs, labels: Labels, shares: Shares) -> Gradients:
        return self.model.gradients(inputs["input_ids"], labels, shares)

    def apply(self, function: Callable[..., Any], *tensors: Tensor) -> Any:
        return function(self.model, *tensors)


def _cross_entropy(logits: Float[Tensor, "*label vocab"], labels: Tensor, shares: Tensor) -> Tensor:
    is_label = torch.arange(logits.shape[-1], device=logits.device) == labels[..., None]
    return ((logits.logsumexp(-1) - torch.where(is_label, logits, 0).sum(-1)) * shares).sum()
