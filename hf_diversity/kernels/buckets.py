"""Rows of like length, so that a pass over each bucket computes little padding."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from hf_diversity.kernels.simd import LANES

PASS_COST = 400_000  # Python's time for one more pass, in units of a token through a block of width 1
MAX_CUTS = 64


def length_buckets(lengths: Int[np.ndarray, " row"], config: Any) -> list[tuple[Int[Tensor, " row"], int]]:
    """Each bucket's rows and their greatest length, chosen for the least time. Rows of length 0 are left out."""
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    width = getattr(config, "hidden_size", 64)
    stride = LANES * -(-len(order) // (LANES * MAX_CUTS))  # the attention kernel takes LANES rows at a time
    cuts = [*range(0, len(order), stride), len(order)]
    row_costs = [length * width * (width + length / 4) for length in lengths[order[cuts[:-1]]].tolist()]
    best: list[tuple[float, list[int]]] = [(0, [0])]  # for the rows up to each cut: the least cost, and its cuts
    for stop in cuts[1:]:
        cost, starts = min(
            (cost + PASS_COST + (stop - starts[-1]) * row_cost, starts)
            for (cost, starts), row_cost in zip(best, row_costs, strict=False)
        )
        best.append((cost, [*starts, stop]))
    return [(torch.from_numpy(rows), int(lengths[rows[0]])) for rows in np.split(order, best[-1][1][1:-1])]
