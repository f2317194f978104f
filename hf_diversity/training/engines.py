"""Three ways to find the losses and gradients of a stack. All compute the same function.

EagerEngine  one model of any architecture on any device, called as it is or through its twin
VmapEngine   any number of models that `can_stack`: transformers' forward pass under `torch.vmap`
FusedEngine  any number of GPT-2s of the paper's size on a GPU, by hand-written kernels
"""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformers import GPT2Config, GPT2LMHeadModel

from hf_diversity.evaluation.rollout import roll_out
from hf_diversity.evaluation.ssdm import apply_single
from hf_diversity.kernels import cpu_llama
from hf_diversity.kernels.buckets import length_buckets
from hf_diversity.kernels.cpu_pointwise import CrossEntropy
from hf_diversity.kernels.dropout import CpuMasks, Masks
from hf_diversity.kernels.patching import Vmapped, cpu_twin, has_dropout, plain_sdpa, plain_twin

Weights = dict[str, Float[Tensor, "run ..."]]
Inputs = dict[str, Tensor]
Labels = Int[Tensor, "run ..."]
Shares = Float[Tensor, "run ..."]
Keys = Int[Tensor, " run"] | None
Gradients = tuple[Float[Tensor, " run"], Weights]


class Engine(Protocol):
    is_random: bool
    """Whether `gradients` needs keys, for dropout."""

    def gradients(self, inputs: Inputs, labels: Labels, shares: Shares, keys: Keys) -> Gradients:
        """Each run's loss, the sum of its labels' cross-entropies times their shares, and that loss's gradients."""

    def apply(self, function: Callable[..., Any], *tensors: Tensor) -> Any:
        """`function(model, *tensors)` for each run, without dropout. The results are a tuple of stacked tensors."""


class EagerEngine:
    """Its fast form on a CPU packs a Llama's rows, buckets other models' by length, and skips unlabelled logits."""

    is_random = True

    def __init__(self, model: Any, device: torch.device, fast: bool, bf16: bool) -> None:
        self.fast, self.device, self.bf16 = fast and device.type == "cpu" and not bf16, device, bf16
        self.masks = CpuMasks(device) if self.fast else Masks(device)
        self.packs = self.fast and cpu_llama.takes(model)
        if isinstance(self.masks, CpuMasks) and not self.packs:
            model = cpu_twin(model, self.masks)
        elif has_dropout(model):
            model = plain_twin(model, self.masks)
        self.model = model.train()
        self.trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self.cross_entropy = CrossEntropy.apply if self.fast else _cross_entropy

    def gradients(self, inputs: Inputs, labels: Labels, shares: Shares, keys: Keys) -> Gradients:
        assert keys is not None
        total: list[Tensor] = []
        for loss in self._losses({name: value[0] for name, value in inputs.items()}, labels[0], shares[0], keys[0]):
            parts = [loss.detach(), *torch.autograd.grad(loss, list(self.trained.values()), materialize_grads=True)]
            total = list(torch._foreach_add(total, parts)) if total else parts
        return total[0][None], {
            name: grad.contiguous()[None] for name, grad in zip(self.trained, total[1:], strict=True)
        }

    def apply(self, function: Callable[..., Any], *tensors: Tensor) -> Any:
        self.model.eval()
        results = apply_single(self.model)(function, *tensors)
        self.model.train()
        return results

    def _losses(self, inputs: Inputs, labels: Tensor, shares: Tensor, key: Tensor) -> Iterator[Tensor]:
        """Terms that add up to the loss."""
        is_labelled = shares > 0
        can_skip = self.fast and inputs.keys() == {"input_ids"} and labels.ndim == 2 and is_labelled.any()
        if not can_skip or (is_labelled.all() and not self.packs):
            self.masks.begin(key)
            with torch.autocast(self.device.type, torch.bfloat16, self.bf16):
                logits = self.model(**inputs, use_cache=False).logits
            yield self.cross_entropy(logits.flatten(0, -2).float(), labels.flatten(), shares.flatten())
            return
        lengths = (is_labelled * torch.arange(1, shares.shape[1] + 1)).amax(1)  # nothing later has any effect
        if self.packs:
            logits = cpu_llama.logits_at(self.model, inputs["input_ids"], lengths, is_labelled)
            yield self.cross_entropy(logits, labels[is_labelled], shares[is_labelled])
            return
        for rows, length in length_buckets(lengths.numpy(), self.model.config):
            self.masks.begin(key, rows)
            places = shares[rows, :length].flatten().nonzero()[:, 0]
            logits = self._logits_at(inputs["input_ids"][rows, :length], places)
            yield self.cross_entropy(logits, *(each[rows, :length].flatten()[places] for each in (labels, shares)))

    def _logits_at(self, input_ids: Tensor, places: Int[Tensor, " label"]) -> Float[Tensor, "label vocab"]:
        def select(_: Any, given: tuple[Tensor, ...]) -> Tensor:
            return given[0].flatten(0, 1).index_select(0, places)[None]

        head = self.model.get_output_embeddings()
        if not isinstance(head, torch.nn.Linear):
            return select(None, (self.model(input_ids=input_ids, use_cache=False).logits,))[0]
        with head.register_forward_pre_hook(select):
            logits = self.model(input_ids=input_ids, use_cache=False).logits
        return (logits if logits.shape[:2] == (1, len(places)) else select(None, (logits,)))[0]


class VmapEngine:
    def __init__(self, model: Any, tensors: Weights, device: torch.device, bf16: bool, compiled: bool) -> None:
        self.model, self.is_random = Vmapped(model, tensors, device, bf16), has_dropout(model)
        self.trained = {name: weight for name, weight in tensors.items() if weight.requires_grad}
        self.losses = self._losses
        if compiled:
            torch.compiler.reset()  # each stack is compiled anew, and a sweep may have more than dynamo allows
            self.losses = torch.compile(self._losses, dynamic=False)

    def gradients(self, inputs: Inputs, labels: Labels, shares: Shares, keys: Keys) -> Gradients:
        with plain_sdpa():
            losses = self.losses(inputs, labels, shares, keys)
        # A sum keeps the runs independent.
        grads = torch.autograd.grad(losses.sum(), list(self.trained.values()), materialize_grads=True)
        return losses.detach(), {name: grad.contiguous() for name, grad in zip(self.trained, grads, strict=True)}

    def apply(self, function: Callable[..., Any], *tensors: Tensor) -> Any:
        return self.model.apply(function, *tensors)

    def _losses(self, inputs: Inputs, labels: Labels, shares: Shares, keys: Keys) -> Float[Tensor, " run"]:
        return torch.vmap(_cross_entropy)(self.model.logits(inputs, keys).float(), labels, shares)


class FusedEngine:
    is_random = False
    BUILT_IN = (  # the kernels hold these fields at GPT-2's defaults
        "activation_function", "add_cross_attention", "layer_norm_epsilon", "n_inner", "scale_attn_weights",
        "scale_attn_by_inverse_layer_idx",
    )  # fmt: skip

    def __init__(self, model: Any, weights: Weights) -> None:
        from hf_diversity.kernels.gpu_gpt2 import FusedGPT2

        self.model = FusedGPT2(weights, model.config.n_head)
        self.plain = Vmapped(model, weights, weights["lm_head.weight"].device)

    @staticmethod
    def takes(model: Any) -> bool:
        """The kernels hold a whole row, and all of a layer's weights, on the chip."""
        config, stock = model.config, GPT2Config()
        if type(model) is not GPT2LMHeadModel or has_dropout(model) or config.tie_word_embeddings:
            return False
        if any(getattr(config, name) != getattr(stock, name) for name in FusedEngine.BUILT_IN):
            return False
        return config.n_embd == 32 and config.n_positions <= 64 and config.vocab_size <= 256

    def gradients(self, inputs: Inputs, labels: Labels, shares: Shares, keys: Keys) -> Gradients:
        return self.model.gradients(inputs["input_ids"], labels, shares)

    def apply(self, function: Callable[..., Any], *tensors: Tensor) -> Any:
        if getattr(function, "func", function) is roll_out:  # the kernels give only the last position's logits
            return function(self.model, *tensors)
        return self.plain.apply(function, *tensors)


def _cross_entropy(logits: Float[Tensor, "*label vocab"], labels: Tensor, shares: Tensor) -> Tensor:
    is_label = torch.arange(logits.shape[-1], device=logits.device) == labels[..., None]
    return ((logits.logsumexp(-1) - torch.where(is_label, logits, 0).sum(-1)) * shares).sum()
