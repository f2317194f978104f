"""Attention for narrow heads on a CPU. One task is one head of LANES sequences, and fits in the L1 cache.

Only each query's largest score and softmax denominator are kept for the backward pass, which recomputes the rest.
"""

import functools
from typing import Any

import numba
import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from hf_diversity.kernels.simd import LANES, exp, full, gather, load, maximum, scatter, store, sum_rows

Heads = Float[Tensor, "batch head position dim"]
MAX_HEAD_DIM = 32  # wider heads suit PyTorch's matrix products better


@functools.cache
def _kernels(dim: int) -> tuple[Any, Any]:
    """The kernels for heads of width `dim`, a constant to the compiler. `bias` is added to the scores of each key."""

    @numba.njit(parallel=True, cache=True)
    def forward(query: Any, key: Any, value: Any, bias: Any, scale: float, causal: bool, out: Any, stats: Any) -> None:
        _, num_heads, length, _ = query.shape
        for task in numba.prange(len(stats)):
            first, head = np.intp(task) // num_heads * LANES, np.intp(task) % num_heads
            keys, values = np.empty((length, dim, LANES), np.float32), np.empty((length, dim, LANES), np.float32)
            scores, biases = np.empty((length, 1, LANES), np.float32), np.empty((length, 1, LANES), np.float32)
            for j in range(length):
                store(keys, j, gather(key, (first, head, j), dim) * scale)
                store(values, j, gather(value, (first, head, j), dim))
                store(biases, j, gather(bias, (first, 0, j), 1))
            for i in range(length):
                seen = i + 1 if causal else length
                q, top = gather(query, (first, head, i), dim), full(1, -np.inf)
                for j in range(seen):
                    score = sum_rows(q * load(keys, j, dim)) + load(biases, j, 1)
                    store(scores, j, score)
                    top = maximum(top, score)
                for j in range(seen):
                    store(scores, j, exp(load(scores, j, 1) - top))
                total, mixed = full(1, 0.0), full(dim, 0.0)
                for j in range(seen):
                    total = total + load(scores, j, 1)
                    mixed = mixed + load(scores, j, 1) * load(values, j, dim)
                scatter(out, (first, head, i), mixed * (1.0 / total))
                store(stats[task], 2 * i, top)
                store(stats[task], 2 * i + 1, 1.0 / total)

    @numba.njit(parallel=True, cache=True)
    def backward(
        query: Any, key: Any, value: Any, bias: Any, scale: float, causal: bool, stats: Any, d_out: Any, grads: Any
    ) -> None:
        _, num_heads, length, _ = query.shape
        for task in numba.prange(len(stats)):
            first, head = np.intp(task) // num_heads * LANES, np.intp(task) % num_heads
            keys, values = np.empty((length, dim, LANES), np.float32), np.empty((length, dim, LANES), np.float32)
            d_keys, d_values = np.zeros((length, dim, LANES), np.float32), np.zeros((length, dim, LANES), np.float32)
            probs, d_probs = np.empty((length, 1, LANES), np.float32), np.empty((length, 1, LANES), np.float32)
            biases = np.empty((length, 1, LANES), np.float32)
            for j in range(length):
                store(keys, j, gather(key, (first, head, j), dim) * scale)
                store(values, j, gather(value, (first, head, j), dim))
                store(biases, j, gather(bias, (first, 0, j), 1))
            for i in range(length):
                seen = i + 1 if causal else length
                q, top = gather(query, (first, head, i), dim), load(stats[task], 2 * i, 1)
                for j in range(seen):
                    store(probs, j, sum_rows(q * load(keys, j, dim)) + load(biases, j, 1) - top)
                share = load(stats[task], 2 * i + 1, 1)
                for j in range(seen):
                    store(probs, j, exp(load(probs, j, 1)) * share)
                d_mixed, expected = gather(d_out, (first, head, i), dim), full(1, 0.0)
                for j in range(seen):
                    d_prob = sum_rows(d_mixed * load(values, j, dim))
                    store(d_probs, j, d_prob)
                    expected = expected + load(probs, j, 1) * d_prob
                    store(d_values, j, load(d_values, j, dim) + load(probs, j, 1) * d_mixed)
                d_q = full(dim, 0.0)
                for j in range(seen):
                    d_score = load(probs, j, 1) * (load(d_probs, j, 1) - expected)
                    d_q = d_q + d_score * load(keys, j, dim)
                    store(d_keys, j, load(d_keys, j, dim) + d_score * q)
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
    ) -> Heads:
        batch, num_heads, length, dim = query.shape
        out = query.new_empty(batch, length, num_heads, dim).transpose(1, 2)
        stats = np.empty((-(-batch // LANES) * num_heads, 2 * length, 1, LANES), np.float32)
        inputs = (*(part.detach().numpy() for part in (query, key, value, bias[:, None, :, None])), scale, causal)
        _kernels(dim)[0](*inputs, out.numpy(), stats)
        ctx.inputs = (*inputs, stats)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Heads) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        batch, num_heads, length, dim = d_out.shape
        grads = d_out.new_empty(3, batch, length, num_heads, dim).transpose(2, 3)
        d_out = d_out.transpose(1, 2).contiguous().transpose(1, 2)
        _kernels(dim)[1](*ctx.inputs, d_out.numpy(), grads.numpy())
        return *grads, None, None, None
