import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_diversity.core.options import InputError
from hf_diversity.theory import BoundOptions, best_allocation, bound_derivative, stationary_point, total_bound

quick = settings(max_examples=50, derandomize=True, deadline=None)
OPTIONS = st.builds(
    BoundOptions,
    budget=st.integers(2, 20_000),
    r=st.floats(1, 100),
    d=st.floats(1, 30),
    alpha=st.floats(0.01, 10),
    lambda_=st.floats(0.01, 10),
    delta=st.floats(0.001, 0.9),
)


def test_equation_5():
    options = BoundOptions(budget=800, r=4, d=3, alpha=2, lambda_=3, delta=math.exp(-4))
    assert total_bound(8, options) == pytest.approx(2 * math.sqrt(4 * math.log(4)) / 100 + 3 * 2 / 10 + 1 / (2 - 1))


@quick
@given(OPTIONS, st.floats(1.5, 10_000))
def test_the_derivative_matches_finite_differences(options, N):
    step = N * 1e-5
    slope = (total_bound(N + step, options) - total_bound(N - step, options)) / (2 * step)
    assert bound_derivative(N, options) == pytest.approx(slope, rel=1e-5, abs=1e-8)


@quick
@given(OPTIONS)
def test_the_bound_falls_and_then_rises(options):
    turning = stationary_point(options)
    assert turning > 1
    assert (np.diff(total_bound(np.linspace(1, turning, 30)[1:], options)) < 0).all()
    assert (np.diff(total_bound(turning * np.geomspace(1, 100, 30), options)) > 0).all()


@quick
@given(OPTIONS, st.floats(1.1, 10))
def test_the_best_n_falls_with_r_and_rises_with_d(options, factor):
    harder, wider = (options.model_copy(update={name: getattr(options, name) * factor}) for name in ("r", "d"))
    assert stationary_point(harder) < stationary_point(options) < stationary_point(wider)


@quick
@given(OPTIONS)
def test_no_whole_n_beats_the_best(options):
    best = best_allocation(options)
    assert best.bound == pytest.approx(total_bound(np.arange(2, options.budget + 1), options).min(), rel=1e-12)
    assert 0 <= options.budget - best.num_structures * best.num_realizations < best.num_structures


def test_both_ends_of_the_range():
    assert best_allocation(BoundOptions(budget=100, alpha=1e12, r=1e12, d=1e6))[:2] == (2, 50)
    assert best_allocation(BoundOptions(budget=100, alpha=1e-12, lambda_=1e-12))[:2] == (100, 1)


def test_one_structure_bounds_nothing():
    with pytest.raises(InputError, match="N=1 "):
        total_bound(np.arange(1, 5), BoundOptions())
