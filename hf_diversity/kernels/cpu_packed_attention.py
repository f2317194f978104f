"""Causal attention with rotary positions on a CPU, for rows that lie end to end without padding.

One task is one head of one row. It takes LANES queries at a time, each in a lane, so that the softmax needs no sum
across lanes and all the rest is small matrix multiplications. The backward pass recomputes the probabilities.
"""

from typing import Any

import numba
import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import pad

from hf_diversity.core.jit import cached_njit
from hf_diversity.kernels.simd import LANES, exp, full, load, matmul, maximum, store

_FUTURE = np.tril(np.full((LANES, LANES), -np.inf, np.float32), -1)  # by key and query
_jit = cached_njit(fastmath={"contract"}, error_model="numpy")
_parallel = cached_njit(parallel=True, error_model="numpy")


@_jit
def _unpack(row: Any, head: int, cos: Any, sin: Any) -> Any:
    """The rotated queries and keys, and the values, with zeros up to a whole number of lanes."""
    length, half = len(row), cos.shape[1]
    parts = np.zeros((3, -(-length // LANES) * LANES, 2 * half), np.float32)
    for i in range(length):
        for d in range(half):
            for part in range(2):
                x, y = row[i, part, head, d], row[i, part, head, half + d]
                parts[part, i, d], parts[part, i, half + d] = (
                    x * cos[i, d] - y * sin[i, d],
                    y * cos[i, d] + x * sin[i, d],
                )
            parts[2, i, d], parts[2, i, half + d] = row[i, 2, head, d], row[i, 2, head, half + d]
    return parts[0], parts[1], parts[2]


@_jit
def _transpose(rows: Any, first: int, lanes: Any) -> None:
    for lane in range(LANES):
        for d in range(len(lanes)):
            lanes[d, lane] = rows[first + lane, d]


@_jit
def _softmax(keys: Any, queries: Any, first: int, probs: Any) -> None:
    """Fill `probs`, by key and lane, for the queries from `first` on."""
    stop = first + LANES
    for j in range(0, stop, LANES):
        store(probs, j, matmul(keys, j, queries, 0, 0, len(queries)))
    store(probs, first, load(probs, first, LANES) + load(_FUTURE, 0, LANES))
    top, total = full(1, -np.inf), full(1, 0.0)
    for j in range(stop):
        top = maximum(top, load(probs, j, 1))
    for j in range(stop):
        odds = exp(load(probs, j, 1) - top)
        store(probs, j, odds)
        total = total + odds
    share = 1.0 / total
    for j in range(0, stop, LANES):
        store(probs, j, load(probs, j, LANES) * share)


@_jit
def _forward_head(row: Any, head: int, cos: Any, sin: Any, out: Any) -> None:
    queries, keys, values = _unpack(row, head, cos, sin)
    (size, dim), by_dim = keys.shape, values.T
    probs, lanes = np.empty((size, LANES), np.float32), np.empty((dim, LANES), np.float32)
    for first in range(0, size, LANES):
        _transpose(queries, first, lanes)
        _softmax(keys, lanes, first, probs)
        for d in range(0, dim, LANES):
            store(lanes, d, matmul(by_dim, d, probs, 0, 0, first + LANES))
        for lane in range(min(LANES, len(row) - first)):
            for d in range(dim):
                out[first + lane, head, d] = lanes[d, lane]


@_jit
def _backward_head(row: Any, head: int, cos: Any, sin: Any, d_out: Any, d_row: Any) -> None:
    queries, keys, values = _unpack(row, head, cos, sin)
    (size, dim), by_dim = keys.shape, keys.T
    probs, d_scores = np.empty((size, LANES), np.float32), np.empty((size, LANES), np.float32)
    lanes, d_mixed = np.empty((dim, LANES), np.float32), np.zeros((size, dim), np.float32)
    d_keys, d_values = (
        np.zeros((dim // LANES * size, LANES), np.float32),
        np.zeros((dim // LANES * size, LANES), np.float32),
    )
    for i in range(len(row)):
        for d in range(dim):
            d_mixed[i, d] = d_out[i, head, d]
    for first in range(0, size, LANES):
        stop, expected = first + LANES, full(1, 0.0)
        _transpose(queries, first, lanes)
        _softmax(keys, lanes, first, probs)
        _transpose(d_mixed, first, lanes)
        for j in range(0, stop, LANES):
            store(d_scores, j, matmul(values, j, lanes, 0, 0, dim))
        for j in range(stop):
            expected = expected + load(probs, j, 1) * load(d_scores, j, 1)
        for j in range(0, stop, LANES):
            store(d_scores, j, load(probs, j, LANES) * (load(d_scores, j, LANES) - expected))
        for d in range(0, dim, LANES):
            store(lanes, d, matmul(by_dim, d, d_scores, 0, 0, stop))
            for j in range(0, stop, LANES):
                at = d // LANES * size + j  # these two hold LANES dimensions of every key, and then the next LANES
                store(d_keys, at, load(d_keys, at, LANES) + matmul(d_scores, j, queries, first, d, LANES))
                store(d_values, at, load(d_values, at, LANES) + matmul(probs, j, d_mixed, first, d, LANES))
        for lane in range(min(LANES, len(row) - first)):
            for d in range(dim):
                d_row[first + lane, 0, head, d] = lanes[d, lane]
    for i in range(len(row)):
        for chunk in range(dim // LANES):
            for lane in range(LANES):
                d_row[i, 1, head, chunk * LANES + lane] = d_keys[chunk * size + i, lane]
                d_row[i, 2, head, chunk * LANES + lane] = d_values[chunk * size + i, lane]
        for part in range(2):
            for d in range(dim // 2):
                x, y = d_row[i, part, head, d], d_row[i, part, head, dim // 2 + d]
                d_row[i, part, head, d] = x * cos[i, d] + y * sin[i, d]
                d_row[i, part, head, dim // 2 + d] = y * cos[i, d] - x * sin[i, d]


@_parallel
def _forward(heads: Any, edges: Any, cos: Any, sin: Any, out: Any) -> None:
    for task in numba.prange((len(edges) - 1) * heads.shape[2]):
        head, row = divmod(np.intp(task), len(edges) - 1)
        _forward_head(heads[edges[row] : edges[row + 1]], head, cos, sin, out[edges[row] : edges[row + 1]])


@_parallel
def _backward(heads: Any, edges: Any, cos: Any, sin: Any, d_out: Any, grads: Any) -> None:
    for task in numba.prange((len(edges) - 1) * heads.shape[2]):
        head, row = divmod(np.intp(task), len(edges) - 1)
        start, stop = edges[row], edges[row + 1]
        _backward_head(heads[start:stop], head, cos, sin, d_out[start:stop], grads[start:stop])


def attend(
    heads: Float[Tensor, "token 3 head dim"],
    edges: Int[Tensor, " row+1"],
    cos: Float[Tensor, "position dim/2"],
    sin: Float[Tensor, "position dim/2"],
) -> Float[Tensor, "token head dim"]:
    """`heads` are the queries, already scaled, the keys and the values. Zeros fill them up to whole lanes."""
    half = cos.shape[1]
    if not (missing := -half % (LANES // 2)):
        return PackedAttention.apply(heads, edges, cos, sin)
    halves, cos, sin = (pad(each, (0, missing)) for each in (heads.unflatten(-1, (2, half)), cos, sin))
    return PackedAttention.apply(halves.flatten(-2), edges, cos, sin).unflatten(-1, (2, -1))[..., :half].flatten(-2)


class PackedAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, heads: Tensor, edges: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.inputs = [tensor.detach().contiguous().numpy() for tensor in (heads, edges, cos, sin)]
        out = heads.new_empty(heads[:, 0].shape)
        _forward(*ctx.inputs, out.numpy())
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        grads = d_out.new_empty(ctx.inputs[0].shape)
        _backward(*ctx.inputs, d_out.contiguous().numpy(), grads.numpy())
        return grads, None, None, None
