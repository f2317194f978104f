"""Dropout without a generator: a mask is a hash of the run's key, the dropout's number and each element's coordinates.

So a run has the same masks alone and in any stack, on any device, and however its rows are padded or grouped. The hash
is simple tabulation (Zobrist, 1970) with multiplication in place of XOR: each coordinate picks a random odd number, and
the highest bits of their product modulo 2³² decide.
"""

import functools
from collections.abc import Sequence

import numba
import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from hf_diversity.core.jit import cached_njit
from hf_diversity.core.seeds import stream

NUM_AXES, AXIS_SIZE = 6, 2**16


def as_keys(numbers: Sequence[int]) -> Int[Tensor, " run"]:
    return torch.from_numpy(np.array(numbers, np.uint64).astype(np.int32) | 1)


class Masks:
    """The masks of one forward pass after another. All the dropouts of a model share one of these."""

    def __init__(self, device: torch.device) -> None:
        factors = stream(0, "dropout").integers(-(2**31), 2**31, (1 + NUM_AXES, AXIS_SIZE), np.int32) | 1
        self.factors = torch.from_numpy(factors).to(device)
        self.begin(None)

    def begin(self, key: Int[Tensor, ""] | None, rows: Int[Tensor, " row"] | None = None) -> None:
        """`rows` are the places in the batch of this pass's rows, if it takes only some."""
        self.key, self.rows, self.count = key, rows, 0

    def draw(self, shape: Sequence[int], rate: float) -> Float[Tensor, "..."]:
        """0 at a share `rate` of the elements, and 1 / (1 - rate) at the rest."""
        bits = _outer(self._next_factors(shape))
        return (bits >= _threshold(rate)).float().mul_(1 / (1 - rate))

    def _next_factors(self, shape: Sequence[int]) -> list[Tensor]:
        """For each axis. The first also holds the key and the dropout's number."""
        assert self.key is not None
        first, *others = (self._of_axis(axis, size) for axis, size in enumerate(shape))
        self.count += 1
        return [self.key * self.factors[-1, self.count - 1] * first, *others]

    def _of_axis(self, axis: int, size: int) -> Tensor:
        factors = self.factors[axis] if size <= AXIS_SIZE else self.factors[axis].repeat(size // AXIS_SIZE + 1)
        is_batch = axis == 0 and self.rows is not None and size == len(self.rows)
        return factors[self.rows] if is_batch else factors[:size]


class CpuMasks(Masks):
    """The same masks, each written in one pass."""

    def draw(self, shape: Sequence[int], rate: float) -> Float[Tensor, "..."]:
        *leading, last = self._next_factors(shape)
        return _cpu_mask(last[None], _outer([torch.ones(1, dtype=torch.int32), *leading]), rate).view(*shape)

    def draw_in_lanes(self, shape: Sequence[int], rate: float, num_lanes: int) -> Float[Tensor, "group rest lane"]:
        """With the batch cut into groups along a last axis. Spare lanes repeat the last row."""
        batch, *others = self._next_factors(shape)
        groups = torch.cat([batch, batch[-1:].expand(-len(batch) % num_lanes)]).view(-1, num_lanes)
        return _cpu_mask(groups, _outer(others), rate)


def _outer(factors: Sequence[Tensor]) -> Tensor:
    return functools.reduce(lambda bits, more: bits[..., None] * more, factors)


def _threshold(rate: float) -> int:
    return min(round(rate * 2**32), 2**32 - 1) - 2**31


def _cpu_mask(ends: Int[Tensor, "first last"], middle: Tensor, rate: float) -> Float[Tensor, "first middle last"]:
    mask = torch.empty(len(ends), middle.numel(), ends.shape[1], dtype=torch.float32)
    _fill(ends.numpy(), middle.numpy().ravel(), np.int32(_threshold(rate)), np.float32(1 / (1 - rate)), mask.numpy())
    return mask


@cached_njit(parallel=True)
def _fill(ends: np.ndarray, middle: np.ndarray, threshold: int, scale: float, mask: np.ndarray) -> None:
    for first in range(len(ends)):
        for index in numba.prange(len(middle)):
            for last in range(ends.shape[1]):
                is_kept = np.int32(middle[index] * ends[first, last]) >= threshold
                mask[first, index, last] = scale if is_kept else np.float32(0)


class Dropout(torch.nn.Dropout):
    def __init__(self, rate: float, masks: Masks) -> None:
        super().__init__(rate)
        self.masks = masks

    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p * self.training, self.masks)


def dropout(inputs: Tensor, rate: float, masks: Masks) -> Tensor:
    return (inputs * masks.draw(inputs.shape, rate)).to(inputs.dtype) if rate else inputs
