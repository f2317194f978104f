"""GELU, cross-entropy, SwiGLU and RMSNorm on a CPU.

The first two find their gradient in the forward pass, while the exponentials are at hand.
"""

import math
from typing import Any

import numba
import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from hf_diversity.core.jit import cached_njit
from hf_diversity.kernels.simd import exp

ONE, THREE = np.float32(1), np.float32(3)
LINEAR, CUBIC = np.float32(2 * math.sqrt(2 / math.pi)), np.float32(2 * math.sqrt(2 / math.pi) * 0.044715)


@cached_njit(parallel=True, fastmath={"contract"}, error_model="numpy")
def _gelu(inputs: np.ndarray, outputs: np.ndarray, slopes: np.ndarray) -> None:
    for index in numba.prange(len(inputs)):
        x = inputs[index]
        gate = ONE / (ONE + exp(-x * (LINEAR + CUBIC * x * x)))
        outputs[index] = x * gate
        slopes[index] = gate + x * gate * (ONE - gate) * (LINEAR + THREE * CUBIC * x * x)


class Gelu(torch.autograd.Function):
    """GPT-2's tanh form, written as x * sigmoid(ax + bx³)."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor) -> Tensor:
        outputs, slopes = inputs.new_empty(inputs.shape), inputs.new_empty(inputs.shape)
        _gelu(*(tensor.detach().numpy().ravel() for tensor in (inputs, outputs, slopes)))
        ctx.save_for_backward(slopes)
        return outputs

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> Tensor:  # type: ignore[override]
        return ctx.saved_tensors[0].mul_(d_outputs)


@cached_njit(parallel=True, fastmath={"contract", "reassoc"}, error_model="numpy")
def _cross_entropy(
    logits: np.ndarray, tops: np.ndarray, labels: np.ndarray, weights: np.ndarray, losses: np.ndarray, grads: np.ndarray
) -> None:
    for row in numba.prange(len(logits)):
        top, total = tops[row], np.float32(0)
        for token in range(logits.shape[1]):
            grads[row, token] = odds = exp(logits[row, token] - top)
            total += odds
        share = weights[row] / total
        for token in range(logits.shape[1]):
            grads[row, token] *= share
        grads[row, labels[row]] -= weights[row]
        losses[row] = weights[row] * (np.log(total) + top - logits[row, labels[row]])


class CrossEntropy(torch.autograd.Function):
    """The weighted sum of the rows' losses."""

    @staticmethod
    def forward(
        ctx: Any, logits: Float[Tensor, "row vocab"], labels: Int[Tensor, " row"], weights: Float[Tensor, " row"]
    ) -> Tensor:
        losses, grads = logits.new_empty(len(logits)), logits.new_empty(logits.shape)
        arguments = (logits, logits.amax(1), labels, weights, losses, grads)
        _cross_entropy(*(tensor.detach().contiguous().numpy() for tensor in arguments))
        ctx.save_for_backward(grads)
        return losses.sum()

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        (grads,) = ctx.saved_tensors
        return (grads if d_loss == 1 else grads * d_loss), None, None


@cached_njit(parallel=True, fastmath={"contract"}, error_model="numpy")
def _swiglu(inputs: np.ndarray, outputs: np.ndarray) -> None:
    for row in numba.prange(len(inputs)):
        for column in range(outputs.shape[1]):
            x = inputs[row, 0, column]
            outputs[row, column] = x / (ONE + exp(-x)) * inputs[row, 1, column]


@cached_njit(parallel=True, fastmath={"contract"}, error_model="numpy")
def _swiglu_backward(inputs: np.ndarray, d_outputs: np.ndarray, grads: np.ndarray) -> None:
    for row in numba.prange(len(inputs)):
        for column in range(d_outputs.shape[1]):
            x = inputs[row, 0, column]
            gate = ONE / (ONE + exp(-x))
            d_gated = d_outputs[row, column] * gate
            grads[row, 0, column] = d_gated * inputs[row, 1, column] * (ONE + x * (ONE - gate))
            grads[row, 1, column] = d_gated * x


class SwiGLU(torch.autograd.Function):
    """silu(a) * b, for the two halves of each row."""

    @staticmethod
    def forward(ctx: Any, inputs: Float[Tensor, "row 2*width"]) -> Float[Tensor, "row width"]:
        ctx.inputs = inputs.detach().contiguous().unflatten(1, (2, -1)).numpy()
        outputs = inputs.new_empty(len(inputs), inputs.shape[1] // 2)
        _swiglu(ctx.inputs, outputs.numpy())
        return outputs

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> Tensor:  # type: ignore[override]
        grads = d_outputs.new_empty(ctx.inputs.shape)
        _swiglu_backward(ctx.inputs, d_outputs.contiguous().numpy(), grads.numpy())
        return grads.flatten(1)


@cached_njit(parallel=True, fastmath={"contract", "reassoc"}, error_model="numpy")
def _rms_norm(inputs: np.ndarray, epsilon: float, scales: np.ndarray, outputs: np.ndarray) -> None:
    for row in numba.prange(len(inputs)):
        total = np.float32(0)
        for column in range(inputs.shape[1]):
            total += inputs[row, column] * inputs[row, column]
        scales[row] = scale = np.float32(1 / np.sqrt(total / inputs.shape[1] + epsilon))
        for column in range(inputs.shape[1]):
            outputs[row, column] = inputs[row, column] * scale


@cached_njit(parallel=True, fastmath={"contract", "reassoc"}, error_model="numpy")
def _rms_norm_backward(scales: np.ndarray, outputs: np.ndarray, d_outputs: np.ndarray, grads: np.ndarray) -> None:
    for row in numba.prange(len(outputs)):
        total, scale = np.float32(0), scales[row]
        for column in range(outputs.shape[1]):
            total += outputs[row, column] * d_outputs[row, column]
        mean = total / np.float32(outputs.shape[1])
        for column in range(outputs.shape[1]):
            grads[row, column] = (d_outputs[row, column] - outputs[row, column] * mean) * scale


class RMSNorm(torch.autograd.Function):
    """Without a gain."""

    @staticmethod
    def forward(ctx: Any, inputs: Float[Tensor, "row width"], epsilon: float) -> Float[Tensor, "row width"]:
        scales, outputs = inputs.new_empty(len(inputs)), inputs.new_empty(inputs.shape)
        _rms_norm(inputs.detach().contiguous().numpy(), epsilon, scales.numpy(), outputs.numpy())
        ctx.save_for_backward(scales, outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        grads = d_outputs.new_empty(d_outputs.shape)
        _rms_norm_backward(*(each.detach().contiguous().numpy() for each in (*ctx.saved_tensors, d_outputs, grads)))
        return grads, None
