"""Choose rows at two levels: which structure has the next turn, then which of its rows.

A structure's turns are in proportion to its size to the power `balance`. So 1 keeps the pool's mix, and 0 is even.

>>> from hf_diversity.data.example import Example
>>> examples = [Example(f"Say {word} ({row})", word) for row, word in enumerate("a a a a b c".split())]
>>> pool = Pool(examples, ["first"] * 5 + ["second"])
>>> sorted(examples[choice.row].completion for choice in pool.select(3, balance=0))
['a', 'b', 'c']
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
from hf_diversity.curation.options import DEFAULT_BALANCE, Pick
from hf_diversity.data.example import Example
from hf_diversity.word_problems.problems import wording_of

MAX_MISSES = 100  # rows that did not fit what was left of a budget of tokens, before the search ends


class Choice(NamedTuple):
    row: int
    turn: int = 0
    """The number of rows that its structure had before it."""
    num_new: int | None = None
    """For a diverse pick, how many n-grams of its completion no earlier choice had."""
    is_duplicate: bool = False
    variant: Any = None
    """What `refill` made of the row, which is taken in its place."""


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
        is_duplicate = pd.DataFrame({"group": self.groups[rows], "wording": self._wordings[rows]}).duplicated()
        fresh, repeats = rows[~is_duplicate.to_numpy()], rows[is_duplicate.to_numpy()]
        weights = self._weights(fresh, balance, num_structures, seed)
        coverage = Coverage(self._features, fresh) if pick == "diverse" else None

        def fresh_hand(rows: np.ndarray) -> Iterator[Choice]:
            yield from (Choice(row, num_new=new) for row, new in coverage.take(rows)) if coverage else _in_order(rows)
            yield from refill(rows.tolist()) if refill else ()

        choices = chain(
            self._deal(fresh, weights, fresh_hand, seed),
            (choice._replace(is_duplicate=True) for choice in self._deal(repeats, weights, _in_order, seed)),
        )
        return _spend(choices, budget, costs, advance)

    def sample(
        self, budget: int, seed: int = 0, *, exclude: Iterable[int] = (), costs: np.ndarray | None = None
    ) -> list[Choice]:
        """A plain random sample, which knows nothing of structures or duplicates: the baseline to beat."""
        return _spend(_in_order(self._shuffled(seed, exclude)), budget, costs, int)

    def _shuffled(self, seed: int, exclude: Iterable[int]) -> np.ndarray:
        rows = stream(seed, "select", "rows").permutation(len(self.examples))
        return rows[~np.isin(rows, np.fromiter(exclude, np.int64))]

    def _weights(self, rows: np.ndarray, balance: float, num_structures: int | None, seed: int) -> np.ndarray:
        """Each structure's share of the turns. The last is for rows without one, which keep their share of the pool."""
        sizes = np.bincount(self.groups[rows] % (len(self.names) + 1), minlength=len(self.names) + 1)
        weights = np.where(sizes > 0, sizes.astype(float) ** balance, 0)
        weights[-1] = sizes[-1] * max(weights[:-1].sum(), 1) / max(sizes[:-1].sum(), 1)
        if num_structures is not None:
            if num_structures > (available := np.count_nonzero(sizes[:-1])):
                raise InputError(f"num_structures={num_structures} is more than the data has; use at most {available}")
            ties = stream(seed, "select", "structures").random(len(self.names))
            weights[np.lexsort((ties, -sizes[:-1]))[num_structures:]] = weights[-1] = 0
        return weights

    def _deal(
        self, rows: np.ndarray, weights: np.ndarray, hand_of: Callable[[np.ndarray], Iterator[Choice]], seed: int
    ) -> Iterator[Choice]:
        """A structure's m-th turn comes at the time (m + its random offset) / its weight."""
        groups = self.groups[rows] % len(weights)
        rows, sizes = rows[np.argsort(groups, kind="stable")], np.bincount(groups, minlength=len(weights))
        stops, offsets = sizes.cumsum(), stream(seed, "select", "turns").random(len(weights))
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
        """Equal for rows that repeat a prompt. An empty prompt repeats nothing."""
        wordings = (hash(wording_of(example.prompt) or row) for row, example in enumerate(self.examples))
        return np.fromiter(wordings, np.int64, len(self.examples))

    @cached_property
    def _features(self) -> Features:
        return Features(self.examples, self.groups)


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
