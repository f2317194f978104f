"""A model's twin: transformers' own forward pass, with attention, dropout and more swapped for forms that suit a stack.

A twin shares its model's weights. The model itself is left alone, so what is saved is always a stock model.
"""

import copy
import functools
import types
from collections.abc import Callable, Mapping
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface
from transformers.activations import NewGELUActivation

from hf_diversity.kernels.cpu_attention import MAX_HEAD_DIM, Attention, Heads
from hf_diversity.kernels.cpu_pointwise import Gelu
from hf_diversity.kernels.dropout import CpuMasks, Dropout, Masks, dropout
from hf_diversity.kernels.simd import LANES

Bias = Float[Tensor, "batch 1 1 position"]  # transformers passes a mask of four axes through, and makes no other
# Families whose attention is a plain softmax over all earlier tokens, so that ours can stand in and needs no mask.
SWAPS_ATTENTION = ("bert", "gemma", "gpt2", "gpt_neox", "llama", "mistral", "opt", "phi", "qwen2", "qwen3")


def cpu_twin(model: Any, masks: CpuMasks) -> Any:
    """For one model on a CPU, in float32."""
    twin = _twin(model, masks, "hf_diversity_cpu", _cpu_attention, CpuGelu())
    for module in twin.modules():
        if hasattr(module, "relative_keys"):
            module.attend = types.MethodType(_cpu_relative_attention, module)
    return twin


def plain_twin(model: Any, masks: Masks) -> Any:
    """For `torch.vmap`, CUDA graphs and autocast: no fused attention, and nothing that waits for the device."""
    return _twin(model, masks, "hf_diversity_plain", _plain_attention, torch.nn.GELU("tanh"))


def plain_sdpa() -> Any:
    """For a model that calls PyTorch's attention itself, whose fused forms do not all work under vmap."""
    return sdpa_kernel(SDPBackend.MATH)


class Vmapped:
    """A twin that runs on stacked `tensors`, in place of its own weights and buffers of those names."""

    def __init__(self, model: Any, tensors: Mapping[str, Tensor], device: torch.device, bf16: bool = False) -> None:
        self.masks, self.tensors, self.device, self.bf16 = Masks(device), dict(tensors), device, bf16
        self.twin = plain_twin(copy.deepcopy(model), self.masks).to(device).train()

    def logits(self, inputs: Mapping[str, Tensor], keys: Int[Tensor, " run"] | None) -> Tensor:
        """A training pass, under `plain_sdpa`. vmap refuses randomness other than our dropout: runs would share it."""
        return torch.vmap(self._logits, (0, 0, None if keys is None else 0))(self.tensors, inputs, keys)

    def apply(self, function: Callable[..., Any], *tensors: Tensor) -> Any:
        """`function(model, *tensors)` for each run, without dropout."""
        self.twin.eval()
        with plain_sdpa():
            results = torch.vmap(lambda weights, *own: tuple(function(functools.partial(self._call, weights), *own)))(
                self.tensors, *tensors
            )
        self.twin.train()
        return results

    def _logits(self, weights: dict[str, Tensor], inputs: Mapping[str, Tensor], key: Tensor | None) -> Tensor:
        if self.bf16:  # vmap splits a matrix multiplication from its bias, and a float32 bias would undo autocast
            weights = {name: w.bfloat16() if ".c_" in name or "dense" in name else w for name, w in weights.items()}
        self.masks.begin(key)
        with torch.autocast("cuda" if self.device.type == "cuda" else "cpu", torch.bfloat16, self.bf16, False):
            logits = self._call(weights, **inputs, use_cache=False).logits
        self.masks.begin(None)  # a batched tensor must not outlive its vmap
        return logits

    def _call(self, weights: dict[str, Tensor], **inputs: Any) -> Any:
        return torch.func.functional_call(self.twin, weights, (), inputs)


class CpuGelu(torch.nn.Module):
    def forward(self, inputs: Tensor) -> Tensor:
        return Gelu.apply(inputs)


def has_dropout(model: Any) -> bool:
    """Of the kinds that a twin takes over."""
    in_attention = swaps_attention(model.config) and bool(getattr(model.config, "attention_dropout", 0))
    return in_attention or any(isinstance(module, torch.nn.Dropout) and module.p for module in model.modules())


def swaps_attention(config: Any) -> bool:
    window = getattr(config, "sliding_window", None)
    looks_ahead = getattr(config, "use_bidirectional_attention", False)
    return (
        config.model_type in SWAPS_ATTENTION
        and not looks_ahead
        and not (window and window < config.max_position_embeddings)
    )


def _twin(model: Any, masks: Masks, name: str, attention: Any, gelu: torch.nn.Module) -> Any:
    twin = copy.deepcopy(model, {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())})
    if swaps_attention(twin.config):
        AttentionInterface.register(name, attention)
        twin.config._attn_implementation = name
    if twin.config.model_type in ("gpt2", "relative_gpt2", "bert"):
        twin.config.pad_token_id = None  # or each forward pass would search its input for padding
    for path, module in list(twin.named_modules(remove_duplicate=False)):
        if isinstance(module, NewGELUActivation):
            twin.set_submodule(path, gelu)
        elif type(module) is torch.nn.Dropout and 0 < module.p < 1:
            twin.set_submodule(path, Dropout(module.p, masks))
        elif hasattr(module, "is_causal"):
            module.masks = masks
    if twin.config.model_type == "bert":
        last = twin.bert.encoder.layer[-1]
        last.forward = types.MethodType(_first_token_only, last)
    return twin


def _first_token_only(
    layer: Any, hidden: Float[Tensor, "batch position width"], bias: Bias, *_: Any, **__: Any
) -> Tensor:
    """BERT's last layer for the first token, which is all that its classifier reads.

    With one query, the key and value projections can be applied once for each head and not once for each token.
    """
    own, first = layer.attention.self, hidden[:, 0]
    keys, values = (linear.weight.unflatten(0, (own.num_attention_heads, -1)) for linear in (own.key, own.value))
    query = own.query(first).unflatten(-1, keys.shape[:2]) * own.attention_head_size**-0.5
    shift = (query * own.key.bias.view(keys.shape[:2])).sum(-1, keepdim=True)
    scores = torch.einsum("bhd,hdw->bhw", query, keys) @ hidden.mT + shift + bias[:, 0]
    probs = own.dropout(scores.softmax(-1))
    mixed = torch.einsum("bhw,hdw->bhd", probs @ hidden, values)
    mixed = mixed + probs.sum(-1, keepdim=True) * own.value.bias.view(values.shape[:2])
    return layer.feed_forward_chunk(layer.attention.output(mixed.flatten(1), first)[:, None])


def _plain_attention(
    module: Any, query: Heads, key: Heads, value: Heads, bias: Bias | None, scaling: float, **given: Any
) -> tuple[Tensor, None]:
    key, value = _for_each_head(query, key, value)
    scores = (query * scaling) @ key.mT
    if bias is not None:
        scores = scores + bias
    if module.is_causal and query.shape[-2] > 1:
        future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device)
        scores = scores.masked_fill(future.triu(1 + key.shape[-2] - query.shape[-2]), -torch.inf)
    probs = dropout(scores.softmax(-1, dtype=torch.float32), given.get("dropout", 0), module.masks)
    return (probs.to(value.dtype) @ value).transpose(1, 2), None


def _cpu_attention(
    module: Any, query: Heads, key: Heads, value: Heads, bias: Bias | None, scaling: float, dropout: float = 0, **_: Any
) -> tuple[Tensor, None]:
    key, value = _for_each_head(query, key, value)
    if _suits_kernel(query, key):
        out = _by_kernel(module, query, key, value, bias, scaling, dropout)
    elif dropout:
        return _plain_attention(module, query, key, value, bias, scaling, dropout=dropout)
    else:
        causal = module.is_causal and query.shape[-2] > 1
        out = torch.nn.functional.scaled_dot_product_attention(query, key, value, bias, is_causal=causal, scale=scaling)
    return out.transpose(1, 2), None


def _cpu_relative_attention(
    module: Any, query: Heads, key: Heads, value: Heads, *rest: Any
) -> tuple[Tensor, Tensor | None]:
    """A twin's rows are never padded on the left, nor longer than its tables."""
    if not _suits_kernel(query, key):
        return type(module).attend(module, query, key, value, *rest)
    tables = torch.stack([module.relative_keys, module.relative_values])[:, : key.shape[2]]
    return _by_kernel(
        module, query, key, value, None, module.scaling, module.attn_dropout.p * module.training, tables
    ), None


def _for_each_head(query: Heads, key: Heads, value: Heads) -> tuple[Heads, Heads]:
    """In grouped-query attention, several heads share their keys and values."""
    size = query.shape[1] // key.shape[1]
    return (key, value) if size == 1 else (key.repeat_interleave(size, 1), value.repeat_interleave(size, 1))


def _suits_kernel(query: Heads, key: Heads) -> bool:
    return query.shape == key.shape and query.shape[-1] <= MAX_HEAD_DIM


def _by_kernel(
    module: Any,
    query: Heads,
    key: Heads,
    value: Heads,
    bias: Bias | None,
    scale: float,
    rate: float,
    tables: Any = None,
) -> Heads:
    batch, num_heads, length, _ = query.shape
    mask = module.masks.draw_in_lanes((batch, num_heads, length, length), rate, LANES) if rate else None
    key_bias = query.new_zeros(batch, length) if bias is None else bias[:, 0, 0]
    return Attention.apply(query, key, value, key_bias, scale, module.is_causal, mask, tables)
