"""GELU and cross-entropy on a CPU.

They find their gradient in the forward pass, while the exponentials are at hand.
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
