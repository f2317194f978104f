"""Choose rows at two levels: which structure has the next turn, then which of its rows.

A structure's turns are in proportion to its size to the power `balance`. So 1 keeps the pool's mix, and 0 is even.

>>> from hf_diversity.data.example import Example
>>> examples = [Example(f"Say {word} ({row})", word) for row, word in enumerate("a a a a a b".split())]
>>> pool = Pool(examples, ["first"] * 5 + ["second"])
>>> sorted(examples[choice.row].completion for choice in pool.select(2, balance=0))
['a', 'b']
"""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hf_diversity.core.options import InputError
from hf_diversity.core.seeds import stream
from hf_diversity.curation.coverage import Coverage, Features
from hf_diversity.curation.keys import NO_KEY, keys_of
from hf_diversity.curation.options import DEFAULT_BALANCE, Pick
from hf_diversity.data.duplicates import wording_of
from hf_diversity.data.example import Example
from hf_diversity.data.table import Row

MAX_MISSES = 100  # rows that did not fit what was left of a budget of tokens, before the search ends


class Choice(NamedTuple):
    row: int
    turn: int = 0
    """The number of rows that its structure had before it."""
    num_new: int | None = None
    """For a diverse pick, how many n-grams of its completion no earlier choice had."""
    is_duplicate: bool = False
    variant: tuple[str, Row] | None = None
    """The prompt and the cells of what `refill` made of the row, which is taken in its place."""


Hand = Callable[[np.ndarray], Iterator[Choice]]
Refill = Callable[[list[int]], Iterable[Choice]]
"""Given the rows of a structure that has run out, more choices for it."""


class Pool:
    """Rows with their structures. What selections share is computed once, when first needed."""

    def __init__(self, examples: Sequence[Example], structures: Sequence[str | None]) -> None:
        self.examples = examples
        self.groups, self.names = pd.factorize(np.array(structures, object))
        """Each row's index in `names`, or -1 if it has no structure."""

    def select(
        self,
        budget: int,
        balance: float = DEFAULT_BALANCE,
        pick: Pick = "diverse",
        seed: int = 0,
        *,
        exclude: Iterable[int] = (),
        costs: np.ndarray | None = None,
        num_structures: int | None = None,
        refill: Refill | None = None,
        advance: Callable[[int], Any] = int,
    ) -> list[Choice]:
        """In the order of choice, so that a smaller budget of rows gives the start of the same list.

        Fewer rows come back if there are no more. With `costs`, such as each row's tokens, `budget` is their sum.
        `advance` is told each cost as it is spent.
        """
        rows = self._shuffled(seed, exclude)
        wordings = self._wordings[rows]
        is_duplicate = pd.DataFrame({"group": self.groups[rows], "wording": wordings}).duplicated().to_numpy()
        is_duplicate = is_duplicate & (wordings != NO_KEY)
        fresh, repeats = rows[~is_duplicate], rows[is_duplicate]
        sizes = self._sizes(fresh)
        weights, offsets = _weights(sizes, balance), stream(seed, "select", "turns").random(len(sizes))
        if num_structures is not None:
            commonest = self._commonest(num_structures, self._sizes(rows), sizes, seed)
            weights[~np.isin(np.arange(len(sizes)), commonest)] = 0
            offsets[commonest] = np.arange(num_structures) / num_structures
        coverage = Coverage(self._features, fresh) if pick == "diverse" else None

        def fresh_hand(rows: np.ndarray) -> Iterator[Choice]:
            yield from (Choice(row, num_new=new) for row, new in coverage.take(rows)) if coverage else _in_order(rows)
            yield from refill(rows.tolist()) if refill else ()

        later = (choice._replace(is_duplicate=True) for choice in self._deal(repeats, weights, offsets, _in_order))
        return _spend(chain(self._deal(fresh, weights, offsets, fresh_hand), later), budget, costs, advance)

    def sample(
        self, budget: int, seed: int = 0, *, exclude: Iterable[int] = (), costs: np.ndarray | None = None
    ) -> list[Choice]:
        """A plain random sample, which knows nothing of structures or duplicates: the baseline to beat."""
        return _spend(_in_order(self._shuffled(seed, exclude)), budget, costs, int)

    def _shuffled(self, seed: int, exclude: Iterable[int]) -> np.ndarray:
        rows = stream(seed, "select", "rows").permutation(len(self.examples)).argsort()
        return rows[~np.isin(rows, np.fromiter(exclude, np.int64))]

    def _sizes(self, rows: np.ndarray) -> np.ndarray:
        """How many of these rows each structure has. The last figure is for those without one."""
        return np.bincount(self.groups[rows] % (len(self.names) + 1), minlength=len(self.names) + 1)

    def _commonest(self, count: int, sizes: np.ndarray, distinct_sizes: np.ndarray, seed: int) -> np.ndarray:
        """The structures with the most distinct rows. Ties are broken at random."""
        present = sorted(np.flatnonzero(sizes[:-1]), key=lambda group: (-sizes[group], self.names[group]))
        if count > len(present):
            remedy = f"use at most {len(present)}" if present else "no row has a structure, and an audit says why"
            raise InputError(f"num_structures={count} is more than the data has; {remedy}")
        shuffled = np.array(present)[stream(seed, "select", "structures").permutation(len(present))]
        return shuffled[np.argsort(-distinct_sizes[shuffled], kind="stable")[:count]]

    def _deal(self, rows: np.ndarray, weights: np.ndarray, offsets: np.ndarray, hand_of: Hand) -> Iterator[Choice]:
        """A structure's m-th turn comes at the time (m + its offset) / its weight."""
        rows, sizes = rows[np.argsort(self.groups[rows] % len(weights), kind="stable")], self._sizes(rows)
        stops = sizes.cumsum()
        live = np.flatnonzero(sizes * weights)
        turns = sorted(zip((offsets[live] / weights[live]).tolist(), live.tolist(), [0] * len(live), strict=True))
        hands: dict[int, Iterator[Choice]] = {}
        while turns:
            time, group, turn = heapq.heappop(turns)
            if not turn:
                hands[group] = hand_of(rows[stops[group] - sizes[group] : stops[group]])
            if choice := next(hands[group], None):
                yield choice._replace(turn=turn)
                heapq.heappush(turns, (time + 1 / weights[group], group, turn + 1))

    @cached_property
    def _wordings(self) -> np.ndarray:
        return keys_of([example.prompt for example in self.examples], wording_of)

    @cached_property
    def _features(self) -> Features:
        return Features(self.examples, self.groups)


def _weights(sizes: np.ndarray, balance: float) -> np.ndarray:
    """Each structure's share of the turns. Rows without a structure keep the share that they have of the pool."""
    weights = np.where(sizes > 0, sizes.astype(float) ** balance, 0)
    weights[-1] = sizes[-1] * max(weights[:-1].sum(), 1) / max(sizes[:-1].sum(), 1)
    return weights


def _in_order(rows: np.ndarray) -> Iterator[Choice]:
    return (Choice(int(row)) for row in rows)


def _spend(choices: Iterator[Choice], budget: int, costs: np.ndarray | None, advance: Callable) -> list[Choice]:
    chosen: list[Choice] = []
    misses = 0
    while budget and misses < MAX_MISSES and (choice := next(choices, None)):
        cost = 1 if costs is None else int(costs[choice.row])
        if cost > budget:
            misses += 1
            continue
        chosen.append(choice)
        budget -= cost
        advance(cost)
    return chosen
