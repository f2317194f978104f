"""The generalization bound of "Data Diversity for Compositional Generalization", section 3.

A budget of K rows buys N structures with M = K / N realisations each. The error within a structure falls as M grows,
and the error on new structures falls as N grows:

    F(N) = α √(r ln r) / M  +  λ √(ln(1/δ) / M)  +  1 / (N^(1/d) − 1)
           └────────── theorem 3.1 ──────────┘     └─ theorem 3.2 ─┘

√N · F′(N) rises steadily from −∞ at N = 1 and ends up positive, so F has one stationary point N*, its minimum
(theorem 3.3). The paper gives orders of growth, and every hidden constant is 1 here: F shows trends, not error rates.

The functions of N and M take a number or a NumPy array. They use only arithmetic, so this module needs no NumPy.
"""

import math
from typing import Any, NamedTuple, TypeVar

from pydantic import Field

from hf_diversity.core.options import InputError, Options

Real = TypeVar("Real", float, Any)  # or an array of them


class BoundOptions(Options):
    """The constants of the bound."""

    budget: int = Field(10_000, ge=2, le=10**15)
    """K = N * M, the number of training rows."""
    r: float = Field(4.0, ge=1, le=1e12)
    """The complexity of a component."""
    d: float = Field(3.0, ge=1, le=1e6)
    """The complexity of composition: the dimension of the space of structures."""
    alpha: float = Field(1.0, ge=1e-12, le=1e12)
    """The largest norm of a hypothesis's outputs."""
    lambda_: float = Field(1.0, ge=1e-12, le=1e12)
    """The largest value of the loss."""
    delta: float = Field(0.05, gt=0, lt=1)
    """The probability that the bound fails."""


class Allocation(NamedTuple):
    """The best way to spend a budget. `stationary_point` is N*, which need not be whole, or within the budget."""

    num_structures: int
    num_realizations: int
    bound: float
    stationary_point: float


def intra_bound(M: Real, options: BoundOptions) -> Real:
    """Theorem 3.1: the error on new realisations of a structure that was seen M times."""
    _require_above("M", M, 0)
    complexity, confidence = _coefficients(options)
    return complexity / M + confidence / M**0.5


def inter_bound(N: Real, options: BoundOptions) -> Real:
    """Theorem 3.2: the error on new structures, after N were seen."""
    _require_above("N", N, 1)
    return 1 / (N ** (1 / options.d) - 1)


def total_bound(N: Real, options: BoundOptions) -> Real:
    """Equation 6: F(N), the sum of the two when the budget is spent on N structures."""
    return inter_bound(N, options) + intra_bound(options.budget / N, options)


def bound_derivative(N: Real, options: BoundOptions) -> Real:
    """Equation 7: F′(N). While it is negative, another structure is worth more than more realisations."""
    K, d = options.budget, options.d
    gain = inter_bound(N, options) ** 2 * N ** (1 / d - 1) / d
    complexity, confidence = _coefficients(options)
    return complexity / K + confidence / (2 * (float(K) * N) ** 0.5) - gain


def stationary_point(options: BoundOptions) -> float:
    """Theorem 3.3: N*, where F′ changes sign, found by bisection."""
    low, high = 1.0, 2.0
    while bound_derivative(high, options) < 0:
        low, high = high, 2 * high
    # The second test stops where N^(1/d) can no longer be told from 1.
    while low < (middle := (low + high) / 2) < high and middle ** (1 / options.d) > 1:
        low, high = (middle, high) if bound_derivative(middle, options) < 0 else (low, middle)
    return high


def best_allocation(options: BoundOptions) -> Allocation:
    """The whole N from 2 to K at which F is least, and the most realisations that the budget then allows."""
    turning = stationary_point(options)
    neighbours = [min(max(N, 2), options.budget) for N in (math.floor(turning), math.ceil(turning))]
    N = min(neighbours, key=lambda N: total_bound(N, options))
    return Allocation(N, options.budget // N, total_bound(N, options), turning)


def _coefficients(options: BoundOptions) -> tuple[float, float]:
    """α √(r ln r) and λ √ln(1/δ)."""
    r = options.r
    return options.alpha * math.sqrt(r * math.log(r)), options.lambda_ * math.sqrt(-math.log(options.delta))


def _require_above(name: str, value: Any, limit: int) -> None:
    least = value.min(initial=limit + 1) if hasattr(value, "min") else value
    if not least > limit:
        raise InputError(f"{name}={least} leaves the error unbounded; use more than {limit}")
