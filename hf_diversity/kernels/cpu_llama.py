"""The training pass of a Llama on a CPU, on its own weights, with the rows packed end to end.

Each norm's gain is folded into the matrix after it. The first projection is computed once for each distinct token, and
all that follows the last attention only where there is a label.
"""

from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import embedding, linear, pad

from hf_diversity.kernels.cpu_packed_attention import attend
from hf_diversity.kernels.cpu_pointwise import RMSNorm, SwiGLU
from hf_diversity.kernels.patching import has_dropout, swaps_attention

CLASSES = ("LlamaForCausalLM", "MistralForCausalLM", "Qwen2ForCausalLM")  # which compute the same


def takes(model: Any) -> bool:
    config, kind = model.config, type(model)
    if kind.__name__ not in CLASSES or not kind.__module__.startswith("transformers."):
        return False
    is_plain = config.hidden_act == "silu" and config.rope_parameters["rope_type"] == "default"
    return is_plain and swaps_attention(config) and not has_dropout(model)


def logits_at(
    model: Any,
    input_ids: Int[Tensor, "row position"],
    lengths: Int[Tensor, " row"],
    wanted: Bool[Tensor, "row position"],
) -> Float[Tensor, "wanted vocab"]:
    body, positions = model.model, torch.arange(input_ids.shape[1])
    is_token, edges = positions < lengths[:, None], pad(lengths.cumsum(0), (1, 0))
    angles = positions[:, None] * body.rotary_emb.inv_freq
    cos, sin, places = angles.cos(), angles.sin(), wanted[is_token].nonzero()[:, 0]
    distinct, picks = input_ids[is_token].unique(return_inverse=True)
    hidden = body.embed_tokens(distinct)
    for layer in body.layers:
        attention, mlp = layer.self_attn, layer.mlp
        heads = _queries_keys_values(attention, layer.input_layernorm, hidden)
        if layer is body.layers[0]:
            hidden, heads = embedding(picks, hidden), embedding(picks, heads)
        mixed = attend(heads.view(len(heads), 3, -1, attention.head_dim), edges, cos, sin).flatten(1)
        if layer is body.layers[-1]:
            hidden, mixed = hidden.index_select(0, places), mixed.index_select(0, places)
        hidden = attention.o_proj(mixed).add_(hidden)
        both = _normed_linear(layer.post_attention_layernorm, hidden, *_joined(mlp.gate_proj, mlp.up_proj))
        hidden = mlp.down_proj(SwiGLU.apply(both)).add_(hidden)
    return model.lm_head(RMSNorm.apply(hidden, body.norm.variance_epsilon) * body.norm.weight)


def _queries_keys_values(attention: Any, norm: Any, hidden: Tensor) -> Tensor:
    def arranged(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if (size := attention.num_key_value_groups) > 1:  # heads that share their keys and values each get a copy
            key, value = (
                part.unflatten(0, (-1, attention.head_dim)).repeat_interleave(size, 0).flatten(0, 1)
                for part in (key, value)
            )
        return torch.cat([query * attention.scaling, key, value])

    layers = attention.q_proj, attention.k_proj, attention.v_proj
    bias = None if layers[0].bias is None else arranged(*(layer.bias for layer in layers))
    return _normed_linear(norm, hidden, arranged(*(layer.weight for layer in layers)), bias)


def _joined(gate: Any, up: Any) -> tuple[Tensor, Tensor | None]:
    return torch.cat([gate.weight, up.weight]), None if up.bias is None else torch.cat([gate.bias, up.bias])


def _normed_linear(norm: Any, hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return linear(RMSNorm.apply(hidden, norm.variance_epsilon), weight * norm.weight, bias)
