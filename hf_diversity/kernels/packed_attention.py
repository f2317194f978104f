"""Attention over rows that lie end to end, with no padding and no mask.

Every other layer of a decoder treats each token alone, so a batch can be one long sequence, as long as attention knows
where each row begins. transformers lets us register an attention function, and hands it the keyword arguments of the
model's call. Training gives the rows' bounds under their usual names, and generation an `attend` of a `KVCache`.

In 16 bits on a GPU, both use the variable-length FlashAttention kernel, if torch was built with it.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

NAME = "hf_diversity_packed"
Heads = Float[Tensor, "token head width"]


def use_packed_attention(model: Any) -> None:
    """From now on, each call of `model` needs `position_ids`, and `attend` or `cu_seq_lens_q` and `max_length_q`."""
    AttentionInterface.register(NAME, _attention)
    model.config._attn_implementation = NAME


def is_packed(model: Any) -> bool:
    return model.config._attn_implementation == NAME


def has_flash(device: torch.device, dtype: torch.dtype) -> bool:
    """Builds for Windows lack it, and older cards cannot run it."""
    return (
        device.type == "cuda"
        and dtype in (torch.bfloat16, torch.float16)
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(device)[0] >= 8
    )


def can_replay(model: Any) -> bool:
    """Only with frozen 16-bit weights does a call neither wait for the device nor cast the whole model."""
    return is_packed(model) and has_flash(model.device, model.dtype)


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, *, scaling: float, **given: Any
) -> tuple[Tensor, None]:
    attend: Any = given.get("attend") or Packed(given["cu_seq_lens_q"], given["max_length_q"])
    heads = (each.squeeze(0).transpose(0, 1).to(value.dtype) for each in (query, key, value))
    return attend(module.layer_idx, *heads, scaling)[None], None


@dataclass(frozen=True)
class Packed:
    """Each token sees the earlier tokens of its own row."""

    bounds: Int[Tensor, " bound"]
    """Row i is the tokens from bounds[i] up to bounds[i + 1]."""
    longest: int
    """No row is longer."""

    def __call__(self, layer: int, query: Heads, key: Heads, value: Heads, scale: float) -> Heads:
        if has_flash(query.device, query.dtype):
            return _flash(query, key, value, self.bounds, self.bounds, self.longest, self.longest, True, scale)
        lengths = self.bounds.diff().tolist()
        rows = zip(*(each.transpose(0, 1)[None].split(lengths, 2) for each in (query, key, value)), strict=True)
        causal = partial(scaled_dot_product_attention, is_causal=True, scale=scale, enable_gqa=True)
        return torch.cat([causal(*row).squeeze(0).transpose(0, 1) for row in rows])


class KVCache:
    """The keys and values of the rows that are being generated. Each row has a slot, which it writes in place."""

    def __init__(self, config: Any, num_slots: int, capacity: int, dtype: torch.dtype, device: torch.device) -> None:
        layers, heads, width = self.token_shape(config)
        self.memory = torch.zeros(layers, 2, num_slots, capacity, heads, width, dtype=dtype, device=device)
        self.num_slots, self.capacity = num_slots, capacity

    @staticmethod
    def token_shape(config: Any) -> tuple[int, int, int]:
        """A token's keys have this many layers, heads and numbers in a head."""
        width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        return config.num_hidden_layers, getattr(config, "num_key_value_heads", config.num_attention_heads), width

    def move(self, source: int, target: int, length: int) -> None:
        self.memory[:, :, target, :length] = self.memory[:, :, source, :length]

    def for_prompts(self, packed: Packed, slots: Int[Tensor, " token"], positions: Int[Tensor, " token"]) -> Any:
        """`packed`, keeping each token's key and value."""

        def attend(layer: int, query: Heads, key: Heads, value: Heads, scale: float) -> Heads:
            self._write(layer, slots, positions, key, value)
            return packed(layer, query, key, value, scale)

        return attend

    def for_next_tokens(self, positions: Int[Tensor, " row"]) -> Any:
        """Attention for one new token in each of the first slots. Query heads that share a key head read it once."""
        num_rows, num_heads = len(positions), self.memory.shape[-2]
        edges = torch.arange(num_rows + 1, dtype=torch.int32, device=positions.device)
        slots, starts, lengths = edges[:-1].long(), edges * self.capacity, positions.int() + 1

        def attend(layer: int, query: Heads, key: Heads, value: Heads, scale: float) -> Heads:
            self._write(layer, slots, positions, key, value)
            groups = query.unflatten(1, (num_heads, -1))
            if not has_flash(query.device, query.dtype):
                visible = torch.arange(int(lengths.max()), device=query.device) < lengths[:, None, None, None]
                keys, values = self.memory[layer, :, :num_rows, : visible.shape[-1]].transpose(2, 3)
                return scaled_dot_product_attention(groups, keys, values, visible, scale=scale).flatten(1, 2)
            keys, values = self.memory[layer].flatten(1, 2)
            queries, size = groups.transpose(1, 2).flatten(0, 1), groups.shape[2]
            seen = _flash(queries, keys, values, edges * size, starts, size, self.capacity, False, scale, lengths)
            return seen.unflatten(0, (num_rows, size)).transpose(1, 2).flatten(1, 2)

        return attend

    def _write(self, layer: int, slots: Tensor, positions: Tensor, key: Heads, value: Heads) -> None:
        self.memory[layer, 0][slots, positions] = key
        self.memory[layer, 1][slots, positions] = value


def _flash(
    query: Heads,
    key: Heads,
    value: Heads,
    query_bounds: Tensor,
    key_bounds: Tensor,
    most_queries: int,
    most_keys: int,
    is_causal: bool,
    scale: float,
    keys_in_use: Tensor | None = None,
) -> Heads:
    """The operator behind `torch.nn.attention.varlen`, which in torch 2.11 cannot be told of unused keys."""
    shape = query_bounds, key_bounds, most_queries, most_keys
    return torch.ops.aten._flash_attention_forward(
        query, key, value, *shape, 0.0, is_causal, False, scale=scale, seqused_k=keys_in_use
    )[0]
