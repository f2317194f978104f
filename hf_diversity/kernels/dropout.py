"""Dropout without a generator: a mask is a hash of the run's key, the dropout's number and each element's coordinates.

So a run has the same masks alone and in any stack, on any device, and however its rows are padded or grouped. The hash
is simple tabulation (Zobrist, 1970) with multiplication in place of XOR: each coordinate picks a random odd number, and
the highest bits of their product modulo 2³² decide.
"""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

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
        assert self.key is not None
        bits = self.key * self.factors[-1, self.count]
        self.count += 1
        for axis, size in enumerate(shape):
            factors = self.factors[axis] if size <= AXIS_SIZE else self.factors[axis].repeat(size // AXIS_SIZE + 1)
            is_batch = axis == 0 and self.rows is not None and size == len(self.rows)
            bits = bits[..., None] * (factors[self.rows] if is_batch else factors[:size])
        return (bits >= min(round(rate * 2**32), 2**32 - 1) - 2**31).float().mul_(1 / (1 - rate))


class Dropout(torch.nn.Dropout):
    def __init__(self, rate: float, masks: Masks) -> None:
        super().__init__(rate)
        self.masks = masks

    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p * self.training, self.masks)


def dropout(inputs: Tensor, rate: float, masks: Masks) -> Tensor:
    return (inputs * masks.draw(inputs.shape, rate)).to(inputs.dtype) if rate else inputs
