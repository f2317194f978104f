import itertools
from collections import Counter

import numpy as np
import pytest

from hf_diversity.curation.pool import Pool
from hf_diversity.data.example import Example

SIZES = {"large": 900, "middle": 100, "small": 25}
NAMES = [name for name, size in SIZES.items() for _ in range(size)]
POOL = Pool([Example(f"row {row}", f"word{row % 50}") for row in range(len(NAMES))], NAMES)


def rows_of(choices):
    return [choice.row for choice in choices]


@pytest.mark.parametrize("pick", ["diverse", "random"])
@pytest.mark.parametrize("balance", [0, 0.5, 1])
def test_structures_get_rows_by_their_size_to_the_power_of_balance(balance, pick):
    rows = rows_of(POOL.select(60, balance, pick))
    total = sum(size**balance for size in SIZES.values())
    assert len(set(rows)) == 60
    expected = {name: 60 * size**balance / total for name, size in SIZES.items()}
    assert Counter(NAMES[row] for row in rows) == pytest.approx(expected, abs=1.5)


def test_a_selection_follows_its_seed_and_grows_with_its_budget():
    small, large, other = (rows_of(POOL.select(budget, seed=seed)) for budget, seed in [(20, 0), (40, 0), (40, 1)])
    assert small == large[:20] != other[:20]
    assert sorted(rows_of(POOL.select(5_000))) == list(range(len(NAMES)))


def test_excluded_rows_are_neither_chosen_nor_looked_at():
    examples = [Example(f"w{row % 7} w{row % 11} {row}", "same") for row in range(200)]
    changed = [Example("w3 w5", "same") if row % 2 else example for row, example in enumerate(examples)]
    first, second = (Pool(each, ["one"] * 200).select(9, exclude=range(1, 200, 2)) for each in (examples, changed))
    assert first == second
    assert not any(row % 2 for row in rows_of(first) + rows_of(POOL.sample(99, exclude=range(1, 2_000, 2))))


def test_a_diverse_pick_covers_the_completions():
    def count(pick):
        return len({POOL.examples[row].completion for row in rows_of(POOL.select(50, 1, pick))})

    assert count("diverse") >= 49 > 40 > count("random")


def test_a_diverse_pick_takes_each_common_wording_and_no_odd_one():
    prompts = [f"{start} {number}" for start in ("who teaches course", "name the lecturer of") for number in range(9)]
    prompts.append("pray reveal which learned soul holds forth upon this matter")
    pool = Pool([Example(prompt, "query") for prompt in prompts], ["one"] * len(prompts))
    assert sorted(prompts[row][:3] for row in rows_of(pool.select(2))) == ["nam", "who"]


def test_a_large_diverse_pick_also_takes_rows_that_repeat_a_word_and_still_seeks_new_words():
    """A model that never sees `x … x` fails on it, and half of these rows are so."""
    rows = [(kind, a, b, f"{a} ; {b}") for kind, a, b in itertools.product(range(1_000), "xy", "xy")]
    rows += [(kind, "x", "z", f"x ; z{kind}") for kind in range(0, 1_000, 100)]
    examples = [Example(f"{a} and {b}, number {kind}", completion) for kind, a, b, completion in rows]
    chosen = [rows[row] for row in rows_of(Pool(examples, [str(row[0]) for row in rows]).select(1_000, balance=0))]
    assert 300 <= sum(a == b for _, a, b, _ in chosen) <= 550
    assert sum(b == "z" for _, _, b, _ in chosen) == 10


def test_rows_without_a_structure_keep_their_share():
    pool = Pool(POOL.examples, [None if row % 5 == 0 else name for row, name in enumerate(NAMES)])
    assert sum(row % 5 == 0 for row in rows_of(pool.select(50, 0))) == pytest.approx(10, abs=1)
    assert all(row % 5 for row in rows_of(pool.select(50, 0, num_structures=3)))
    assert len(Pool(POOL.examples, [None] * len(NAMES)).select(7)) == 7


def test_a_budget_of_costs_is_filled_and_never_passed():
    costs = np.arange(len(NAMES)) % 9 + 1
    costs[::10] = 10_000
    for choices in (POOL.select(301, costs=costs), POOL.sample(301, costs=costs)):
        assert costs[rows_of(choices)].sum() == 301
