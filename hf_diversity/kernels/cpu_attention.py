"""Attention for narrow heads on a CPU. One task is one head of LANES sequences, and fits in the L1 cache.

Only each query's largest score and softmax denominator are kept for the backward pass, which recomputes the rest.
Three additions are optional: a bias on each key's scores, a dropout mask, and the two tables of relative positions,
whose row i - j is added to the scaled key j and to the value j when query i reads them.
"""

import functools
from typing import Any

import numba
import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from hf_diversity.core.jit import cached_njit
from hf_diversity.kernels.simd import LANES, exp, full, gather, load, maximum, scatter, store, sum_rows

Heads = Float[Tensor, "batch head position dim"]
MAX_HEAD_DIM = 32  # wider heads suit PyTorch's matrix products better
_UNUSED = np.empty((1, 1, 1, LANES), np.float32)
# The arguments' types. Left to itself, Numba would compile again for each family's layout of the heads.
_STRIDED, _DENSE, _GRADS = "f4[:, :, :, :]", "f4[:, :, :, ::1]", "f4[:, :, :, :, :], f4[:, :, :, :, ::1]"
_SHARED = ", ".join([*[_STRIDED] * 4, _DENSE, _DENSE, "f8", "b1", _DENSE])


@functools.cache
def _kernels(dim: int, drops: bool, relative: bool) -> tuple[Any, Any]:
    """The arguments are constants to the compiler, which leaves out what they switch off."""

    @cached_njit(f"void({_SHARED}, {_STRIDED})", parallel=True)
    def forward(
        query: Any, key: Any, value: Any, bias: Any, mask: Any, tables: Any, scale: float, causal: bool, stats: Any,
        out: Any,
    ) -> None:  # fmt: skip
        _, num_heads, length, _ = query.shape
        for task in numba.prange(len(stats)):
            first, head = np.intp(task) // num_heads * LANES, np.intp(task) % num_heads
            keys, values = np.empty((length, dim, LANES), np.float32), np.empty((length, dim, LANES), np.float32)
            scores, biases = np.empty((length, 1, LANES), np.float32), np.empty((length, 1, LANES), np.float32)
            kept, key_table, value_table = mask[np.intp(task) if drops else 0], tables[0], tables[-1]
            for j in range(length):
                store(keys, j, gather(key, (first, head, j), dim) * scale)
                store(values, j, gather(value, (first, head, j), dim))
                store(biases, j, gather(bias, (first, 0, j), 1))
            for i in range(length):
                seen = i + 1 if causal else length
                q, top = gather(query, (first, head, i), dim), full(1, -np.inf)
                for j in range(seen):
                    k = load(keys, j, dim) + load(key_table, i - j, dim) if relative else load(keys, j, dim)
                    score = sum_rows(q * k) + load(biases, j, 1)
                    store(scores, j, score)
                    top = maximum(top, score)
                for j in range(seen):
                    store(scores, j, exp(load(scores, j, 1) - top))
                total, mixed = full(1, 0.0), full(dim, 0.0)
                for j in range(seen):
                    v = load(values, j, dim) + load(value_table, i - j, dim) if relative else load(values, j, dim)
                    keep = load(kept, i * length + j, 1) if drops else full(1, 1.0)
                    total = total + load(scores, j, 1)
                    mixed = mixed + load(scores, j, 1) * keep * v
                scatter(out, (first, head, i), mixed * (1.0 / total))
                store(stats[task], 2 * i, top)
                store(stats[task], 2 * i + 1, 1.0 / total)

    @cached_njit(f"void({_SHARED}, {_STRIDED}, {_GRADS})", parallel=True)
    def backward(
        query: Any, key: Any, value: Any, bias: Any, mask: Any, tables: Any, scale: float, causal: bool, stats: Any,
        d_out: Any, grads: Any, d_tables: Any,
    ) -> None:  # fmt: skip
        _, num_heads, length, _ = query.shape
        for task in numba.prange(len(stats)):
            first, head = np.intp(task) // num_heads * LANES, np.intp(task) % num_heads
            keys, values = np.empty((length, dim, LANES), np.float32), np.empty((length, dim, LANES), np.float32)
            d_keys, d_values = np.zeros((length, dim, LANES), np.float32), np.zeros((length, dim, LANES), np.float32)
            probs, d_probs = np.empty((length, 1, LANES), np.float32), np.empty((length, 1, LANES), np.float32)
            biases = np.empty((length, 1, LANES), np.float32)
            kept, key_table, value_table = mask[np.intp(task) if drops else 0], tables[0], tables[-1]
            d_key_table, d_value_table = d_tables[task, 0], d_tables[task, -1]
            for j in range(length):
                store(keys, j, gather(key, (first, head, j), dim) * scale)
                store(values, j, gather(value, (first, head, j), dim))
                store(biases, j, gather(bias, (first, 0, j), 1))
            for i in range(length):
                seen = i + 1 if causal else length
                q, top = gather(query, (first, head, i), dim), load(stats[task], 2 * i, 1)
                for j in range(seen):
                    k = load(keys, j, dim) + load(key_table, i - j, dim) if relative else load(keys, j, dim)
                    store(probs, j, sum_rows(q * k) + load(biases, j, 1) - top)
                share = load(stats[task], 2 * i + 1, 1)
                for j in range(seen):
                    store(probs, j, exp(load(probs, j, 1)) * share)
                d_mixed, expected = gather(d_out, (first, head, i), dim), full(1, 0.0)
                for j in range(seen):
                    v = load(values, j, dim) + load(value_table, i - j, dim) if relative else load(values, j, dim)
                    keep = load(kept, i * length + j, 1) if drops else full(1, 1.0)
                    d_prob, d_v = sum_rows(d_mixed * v) * keep, load(probs, j, 1) * keep * d_mixed
                    store(d_probs, j, d_prob)
                    expected = expected + load(probs, j, 1) * d_prob
                    store(d_values, j, load(d_values, j, dim) + d_v)
                    if relative:
                        store(d_value_table, i - j, load(d_value_table, i - j, dim) + d_v)
                d_q = full(dim, 0.0)
                for j in range(seen):
                    k = load(keys, j, dim) + load(key_table, i - j, dim) if relative else load(keys, j, dim)
                    d_score = load(probs, j, 1) * (load(d_probs, j, 1) - expected)
                    d_q = d_q + d_score * k
                    store(d_keys, j, load(d_keys, j, dim) + d_score * q)
                    if relative:
                        store(d_key_table, i - j, load(d_key_table, i - j, dim) + d_score * q)
                scatter(grads[0], (first, head, i), d_q)
            for j in range(length):
                scatter(grads[1], (first, head, j), load(d_keys, j, dim) * scale)
                scatter(grads[2], (first, head, j), load(d_values, j, dim))

    return forward, backward


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        query: Heads,
        key: Heads,
        value: Heads,
        bias: Float[Tensor, "batch position"],
        scale: float,
        causal: bool,
        mask: Float[Tensor, "group head*position*position lane"] | None = None,
        tables: Float[Tensor, "2 position dim"] | None = None,
    ) -> Heads:
        """`tables` need `causal`."""
        batch, num_heads, length, dim = query.shape
        out = query.new_empty(batch, length, num_heads, dim).transpose(1, 2)
        ctx.relative = tables is not None
        ctx.kernels = _kernels(dim, mask is not None, ctx.relative)
        ctx.inputs = (
            *(part.detach().numpy() for part in (query, key, value, bias[:, None, :, None])),
            _UNUSED if mask is None else mask.view(-1, length * length, 1, LANES).numpy(),
            _UNUSED if tables is None else tables.detach()[..., None].repeat(1, 1, 1, LANES).numpy(),
            scale,
            causal,
            np.empty((-(-batch // LANES) * num_heads, 2 * length, 1, LANES), np.float32),
        )
        ctx.kernels[0](*ctx.inputs, out.numpy())
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Heads) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        batch, num_heads, length, dim = d_out.shape
        grads = d_out.new_empty(3, batch, length, num_heads, dim).transpose(2, 3)
        d_out = d_out.transpose(1, 2).contiguous().transpose(1, 2)
        d_tables = d_out.new_zeros(-(-batch // LANES), num_heads, 2, length * ctx.relative, dim, LANES)
        ctx.kernels[1](*ctx.inputs, d_out.numpy(), grads.numpy(), d_tables.flatten(0, 1).numpy())
        d_tables[-1, ..., (batch - 1) % LANES + 1 :] = 0  # the lanes that only repeat the last sequence
        return *grads, None, None, None, None, d_tables.sum((0, 1)).sum(-1) if ctx.relative else None
