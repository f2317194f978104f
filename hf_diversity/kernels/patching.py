"""A model's twin: transformers' own forward pass, with attention, GELU and dropout swapped for forms that suit a stack.

The model itself is left alone, so what is saved is always a stock model.
"""

import copy
import types
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from transformers import AttentionInterface
from transformers.activations import NewGELUActivation

from hf_diversity.kernels.cpu_attention import MAX_HEAD_DIM, Attention, Heads
from hf_diversity.kernels.cpu_pointwise import Gelu, dropout_mask

Bias = Float[Tensor, "batch 1 1 position"]  # transformers passes a mask of four axes through, and makes no other
SWAPS_ATTENTION = ("gpt2", "bert")


def cpu_twin(model: Any) -> Any:
    """For one model on a CPU."""
    twin = _twin(model, "hf_diversity_cpu", _cpu_attention, CpuGelu())
    for module in twin.modules():
        if hasattr(module, "relative_keys"):
            module.attend = types.MethodType(_cpu_relative_attention, module)
    return twin


def vmap_twin(model: Any) -> Any:
    """For `torch.vmap` and CUDA graphs: no fused attention, and nothing that waits for the device."""
    return _twin(model, "hf_diversity_vmap", _plain_attention, torch.nn.GELU("tanh"))


class CpuGelu(torch.nn.Module):
    def forward(self, inputs: Tensor) -> Tensor:
        return Gelu.apply(inputs)


class Dropout(torch.nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return _dropout(input, self.p) if self.training else input


def _dropout(inputs: Tensor, rate: float) -> Tensor:
    if rate and inputs.device.type == "cpu":
        return inputs * dropout_mask(inputs.shape, rate)
    return torch.nn.functional.dropout(inputs, rate)


def _twin(model: Any, name: str, attention: Any, gelu: torch.nn.Module) -> Any:
    twin = copy.deepcopy(model, {id(parameter): parameter for parameter in model.parameters()})
    twin.config.pad_token_id = None  # or each forward pass would search its input for padding
    if twin.config.model_type in SWAPS_ATTENTION:
        AttentionInterface.register(name, attention)
        twin.config._attn_implementation = name
    for path, module in list(twin.named_modules()):
        if isinstance(module, NewGELUActivation):
            twin.set_submodule(path, gelu)
        elif isinstance(module, torch.nn.Dropout) and module.p:
            twin.set_submodule(path, Dropout(module.p))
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
    module: Any, query: Heads, key: Heads, value: Heads, bias: Bias | None, scaling: float, dropout: float = 0, **_: Any
) -> tuple[Tensor, None]:
    scores = (query * scaling) @ key.mT
    if bias is not None:
        scores = scores + bias
    if module.is_causal and query.shape[-2] > 1:
        future = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device)
        scores = scores.masked_fill(future.triu(1 + key.shape[-2] - query.shape[-2]), -torch.inf)
    probs = _dropout(scores.softmax(-1, dtype=torch.float32), dropout)
    return (probs.to(value.dtype) @ value).transpose(1, 2), None


def _cpu_attention(
    module: Any, query: Heads, key: Heads, value: Heads, bias: Bias | None, scaling: float, dropout: float = 0, **_: Any
) -> tuple[Tensor, None]:
    if _suits_kernel(query, key):
        out = _by_kernel(query, key, value, bias, scaling, module.is_causal, dropout)
    elif dropout:
        return _plain_attention(module, query, key, value, bias, scaling, dropout)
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
        query, key, value, None, module.scaling, True, module.attn_dropout.p * module.training, tables
    ), None


def _suits_kernel(query: Heads, key: Heads) -> bool:
    return query.shape == key.shape and query.shape[-1] <= MAX_HEAD_DIM


def _by_kernel(
    query: Heads,
    key: Heads,
    value: Heads,
    bias: Bias | None,
    scale: float,
    causal: bool,
    rate: float,
    tables: Any = None,
) -> Heads:
    batch, num_heads, length, _ = query.shape
    mask = dropout_mask((batch, num_heads, length, length), rate) if rate else None
    key_bias = query.new_zeros(batch, length) if bias is None else bias[:, 0, 0]
    return Attention.apply(query, key, value, key_bias, scale, causal, mask, tables)
