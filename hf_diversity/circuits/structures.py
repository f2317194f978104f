"""Which structures are for training, and which are held out.

Three promises must hold together: every component of a test circuit occurs in training, the held-out structures are
the same for every N, and a larger N only adds. So one seed fixes, in this order and without looking at N:

1. the pool of components;
2. the first few training structures, built to hold the whole pool between them;
3. the held-out structures, no two alike and none like those first few, even after swaps;
4. a random order of all the structures that are like no held-out one.

Training takes the first N of (2) followed by (4). N therefore has a least value as well as a greatest.
"""

from collections.abc import Iterator
from itertools import chain, islice
from random import Random

from hf_diversity.circuits.expression import Expression
from hf_diversity.circuits.grammar import Grammar
from hf_diversity.circuits.options import CircuitOptions
from hf_diversity.core.options import InputError
from hf_diversity.core.seeds import stream_key

_HELD_OUT_ONE_IN = 8
_MOST_HELD_OUT_BY_DEFAULT = 500


class StructureSplit:
    """All that the seed decides about structures. `possible` is the range of N for which the promises hold."""

    def __init__(self, options: CircuitOptions) -> None:
        self._options = options
        self.grammar = Grammar(options.operators, self._draw_pool(), options.depth)
        self._covering = self.grammar.covering(self._random("covering"))
        self.held_out = self._draw_held_out()
        num_excluded = sum(map(self.grammar.count_spellings, self.held_out))
        self.possible = range(len(self._covering), self.grammar.count() - num_excluded + 1)

    def training(self) -> Iterator[Expression]:
        """The training structures in order, made as they are read. An N outside `possible` is refused at once."""
        self._check_num_structures()
        taken, excluded = set(self._covering), {structure.canonical() for structure in self.held_out}
        others = (
            structure
            for structure in self.grammar.shuffled(self._random("training"))
            if structure not in taken and structure.canonical() not in excluded
        )
        return chain(self._covering, others)

    def _check_num_structures(self) -> None:
        options, least, most = self._options, self.possible[0], self.possible[-1]
        if options.num_structures < least:
            num_slots = 2 ** (options.depth - options.component_depth)
            raise InputError(
                f"num_structures={options.num_structures} cannot show all {len(self.grammar.pool)} components in "
                f"training; use at least {least}, or num_components={options.num_structures * num_slots} or fewer"
            )
        if options.num_structures > most:
            raise InputError(
                f"num_structures={options.num_structures} is more than exist; at most {most} are possible. "
                f"{len(self.grammar.pool)} components and operators={options.operators!r} make {self.grammar.count()} "
                f"structures of depth={options.depth}, and {self.grammar.count() - most} of them are held out for "
                "test_ood. For more, add an operator, a layer or components, or lower num_ood_structures"
            )

    def _draw_pool(self) -> list[Expression]:
        options = self._options
        candidates = Grammar.of_all_trees(options.operators, options.component_depth)
        if options.num_components and options.num_components > candidates.count():
            raise InputError(
                f"num_components={options.num_components} is more than exist with operators={options.operators!r} and "
                f"component_depth={options.component_depth}; at most {candidates.count()} are possible"
            )
        # 10 structures of depth 3 can show 20 components, and 64 make enough of depth 4 for N = 4,500.
        size = options.num_components or (20 if options.component_depth <= 2 else 64)
        return list(islice(candidates.shuffled(self._random("pool")), size))

    def _draw_held_out(self) -> list[Expression]:
        seen = {structure.canonical() for structure in self._covering}
        available = self.grammar.count_up_to_swaps() - len(seen)
        by_default = max(1, min(self.grammar.count_up_to_swaps() // _HELD_OUT_ONE_IN, _MOST_HELD_OUT_BY_DEFAULT))
        wanted = self._options.num_ood_structures or by_default
        if wanted > available:
            raise InputError(
                f"num_ood_structures={wanted} is more than can be novel; at most {available} are possible. "
                "For more, add an operator, a layer or components"
            )
        held_out: list[Expression] = []
        candidates = self.grammar.shuffled(self._random("held out"))
        while len(held_out) < wanted:
            structure = next(candidates)
            if structure.canonical() not in seen:
                seen.add(structure.canonical())
                held_out.append(structure)
        return held_out

    def _random(self, purpose: str) -> Random:
        """Python's generator, because the number of structures soon outgrows NumPy's integers."""
        return Random(stream_key(self._options.seed, "circuits", purpose))
