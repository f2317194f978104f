"""The structures that can be built from a pool of components: counting them, and drawing them without repeats.

A structure is a component, or an operator over two operands. Each operand is a structure or a blank, but two blanks
never meet outside a component. So the components of a circuit are exactly its subtrees of the component depth.

If `count[d]` trees have depth d or less, the blank included, then (count[d]² - count[d-1]²) ordered pairs of them
reach depth d, and each pair and operator makes one tree of depth d + 1. Counting so also numbers the trees. A draw
is then a random number below the count, which is uniform, costs the same however many trees exist, and is kept from
repeating by shuffling the numbers lazily.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from random import Random

from hf_diversity.circuits.expression import BLANK, COMMUTATIVE, Expression, combine


class Grammar:
    """The structures of exactly `depth` layers over `pool`, whose members are distinct and equally deep."""

    def __init__(self, operators: str, pool: Sequence[Expression], depth: int) -> None:
        self.operators, self.pool, self.depth = operators, pool, depth
        self.component_depth = pool[0].depth
        self._spellings_in_pool = Counter(component.canonical() for component in pool)
        self._count_up_to = {self.component_depth - 1: 1, self.component_depth: 1 + len(pool)}
        for level in range(self.component_depth, depth):
            count, shallower = self._count_up_to[level], self._count_up_to[level - 1]
            self._count_up_to[level + 1] = count + len(operators) * (count**2 - shallower**2)
        self._subtree = lru_cache(maxsize=2**15)(self._numbered)

    @classmethod
    def of_all_trees(cls, operators: str, depth: int) -> "Grammar":
        return cls(operators, [combine(operator, BLANK, BLANK) for operator in operators], depth)

    def count(self) -> int:
        return self._count_up_to[self.depth] - self._count_up_to[self.depth - 1]

    def count_up_to_swaps(self) -> int:
        """The same recurrence, with unordered pairs under + and *."""

        def joins(count: int) -> int:
            return sum(count * (count + 1) // 2 if symbol in COMMUTATIVE else count**2 for symbol in self.operators)

        shallower, count = 1, 1 + len(self._spellings_in_pool)
        for _ in range(self.component_depth, self.depth):
            shallower, count = count, count + joins(count) - joins(shallower)
        return count - shallower

    def count_spellings(self, structure: Expression) -> int:
        """How many structures are this one after some swaps, itself included."""
        if structure.depth <= self.component_depth:
            return self._spellings_in_pool[structure.canonical()] if structure.depth else 1
        left, right = structure.operands
        orders = 2 if structure.operator in COMMUTATIVE and left.canonical() != right.canonical() else 1
        return orders * self.count_spellings(left) * self.count_spellings(right)

    def shuffled(self, random: Random) -> Iterator[Expression]:
        """Every structure once, in random order: a Fisher-Yates shuffle that stores only the numbers it has moved."""
        end = self._count_up_to[self.depth]
        moved: dict[int, int] = {}
        for position in range(self._count_up_to[self.depth - 1], end):
            chosen = random.randrange(position, end)
            yield self._numbered(moved.get(chosen, chosen))
            moved[chosen] = moved.pop(position, position)

    def covering(self, random: Random) -> list[Expression]:
        """As few random structures as can hold the whole pool between them."""
        num_slots = 2 ** (self.depth - self.component_depth)
        groups = [self.pool[start : start + num_slots] for start in range(0, len(self.pool), num_slots)]
        return [self._holding(group, self.depth, random) for group in groups]

    def _holding(self, components: Sequence[Expression], depth: int, random: Random) -> Expression:
        """A random tree of `depth` that has these components; with none, any operand of at most that depth."""
        if not components:
            return self._subtree(random.randrange(self._count_up_to[depth]))
        if depth == self.component_depth:
            return components[0]
        operands = [self._holding(components[half::2], depth - 1, random) for half in (0, 1)]
        random.shuffle(operands)
        return combine(random.choice(self.operators), *operands)

    def _numbered(self, number: int) -> Expression:
        """Tree 0 is the blank; then come the components, and then the trees of each greater depth."""
        if number <= len(self.pool):
            return self.pool[number - 1] if number else BLANK
        depth = next(level for level, count in self._count_up_to.items() if number < count)
        count, shallower = self._count_up_to[depth - 1], self._count_up_to[depth - 2]
        pair, operator = divmod(number - count, len(self.operators))
        with_shallow_left = shallower * (count - shallower)
        if pair < with_shallow_left:
            right, left = divmod(pair, shallower)
            right += shallower
        else:
            left, right = divmod(pair - with_shallow_left, count)
            left += shallower
        return combine(self.operators[operator], self._subtree(left), self._subtree(right))
