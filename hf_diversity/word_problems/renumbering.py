"""New numbers for a problem, with its solution recomputed.

Equal numbers change together, throughout the question and the solution, so no guess is needed about which is which.
The solution's equations become a small program over the question's numbers, and we search for inputs under which its
reasoning still stands:

- whole numbers stay whole, and a decimal gets no longer than money needs;
- nothing turns negative, and different numbers stay different;
- the question's numbers keep their order, and what was within a week, a day or 100% still is;
- parts still add up to their whole, or still fit into it;
- a number that may hide an unwritten step, such as a 5 beside a 12 and a 7, keeps every such relation.

A problem is skipped if its solution holds a number that we cannot account for.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import product

import numpy as np

from hf_diversity.circuits.expression import OPERATIONS, Expression, Number, constant
from hf_diversity.word_problems import fixed_numbers
from hf_diversity.word_problems.equations import Equation
from hf_diversity.word_problems.number_roles import Census
from hf_diversity.word_problems.numerals import NUMERAL, simplest, value_of
from hf_diversity.word_problems.problems import Problem

MAX_NUMBERS = 60
MAX_GIVEN = 12  # any subset of the question's numbers may be the parts of a whole
NUM_TRIES = 14  # for each number
FACTORS = (2, Fraction(3, 2), Fraction(1, 2))
_AFTER_ARTICLE = re.compile(rf"\b[Aa]n? \$?({NUMERAL.pattern})")
_SOUNDS_LIKE_VOWEL = re.compile(r"8|1[18](?:\d{3})*(?!\d)")


class Unsafe(Exception):
    """The message says why a problem's numbers are better left alone."""


class Renumbering:
    """`old` holds each distinct number of the text once, and after them the values that the text does not show."""

    def __init__(self, problem: Problem, equations: Sequence[Equation]) -> None:
        if fixed_numbers.is_off_limits(*problem):
            raise Unsafe("it is about real figures, or needs more than arithmetic")
        census = Census(problem, equations)
        if len(census.all) > MAX_NUMBERS or len(census.given) > MAX_GIVEN:
            raise Unsafe("it has too many numbers")
        if not all(map(fixed_numbers.is_count, census.unused)):
            raise Unsafe("its solution leaves out a number of the question")

        self.problem = problem
        self.old: list[Number] = sorted(census.all | {1})
        self.slots = {number: slot for slot, number in enumerate(self.old)}
        self.program: list[tuple[str, int, int, int]] = []  # an operator, and the slots of its operands and result
        for equation in equations:
            self.answer = self._compile(equation.expression, {equation.value}, census.quoted)
        computed = {slot for *_, slot in self.program}
        strays = {number for number in census.quoted if self.slots[number] not in computed}
        if not all(map(fixed_numbers.is_count, census.unknown | strays)):
            raise Unsafe("its solution uses a number of unknown origin")
        if not census.free:
            raise Unsafe("none of its numbers is free to change")

        self.free = self._slots_of(sorted(census.free))
        self.outputs = {*self._slots_of(census.recomputed), *range(len(self.slots), len(self.old))}
        for operator, left, right, result in census.relations():
            self.program.append((operator, self.slots[left], self.slots[right], self.slots[result]))
        self.outputs &= computed
        self.comparisons = [self._slots_of(pair) for pair in census.comparisons()]
        self.groups = [
            (self._slots_of(parts), self.slots[whole], sum(parts) == whole) for parts, whole in census.groups()
        ]
        self.after_article = self._slots_of(map(value_of, _AFTER_ARTICLE.findall("\n".join(problem))))

    def draw(self, generator: np.random.Generator) -> Problem | None:
        """The problem with other numbers and another answer, or None if the search finds none."""
        numbers = self.old
        for slot in generator.permutation(self.free).tolist():
            trials = (self._balanced(numbers, slot, number) for number in _near(self.old[slot], generator))
            numbers = self._first_sound(numbers, trials) or numbers
        if numbers[self.answer] == self.old[self.answer]:
            numbers = self._first_sound(self.old, self._scalings(generator)) or numbers
        if numbers[self.answer] == self.old[self.answer]:
            return None

        def rewrite(match: re.Match[str]) -> str:
            slot = self.slots[value_of(match[0])]
            return match[0] if numbers[slot] == self.old[slot] else _written_like(match, numbers[slot])

        return Problem(*(NUMERAL.sub(rewrite, text) for text in self.problem))

    def _slots_of(self, numbers: Iterable[Number]) -> list[int]:
        return [self.slots[number] for number in numbers]

    def _compile(self, expression: Expression, visible: set[Number], quoted: set[Number]) -> int:
        """Append the operations that compute `expression`, and return the slot of its value."""
        if not expression.operands:
            return self.slots[expression.value()]
        left, right = (self._compile(operand, quoted, quoted) for operand in expression.operands)
        value = simplest(OPERATIONS[expression.operator](self.old[left], self.old[right]))
        if value not in visible:
            self.old.append(value)
        slot = self.slots[value] if value in visible else len(self.old) - 1
        self.program.append((expression.operator, left, right, slot))
        return slot

    def _balanced(self, numbers: list[Number], slot: int, number: Number) -> dict[int, Number]:
        """One new number; and if it is a part or a whole, another of its group that makes up for it."""
        for parts, whole, is_exact in self.groups:
            weights = Counter(parts)
            weights[whole] -= 1
            others = [other for other in reversed(weights) if other != slot and other in self.free and weights[other]]
            if is_exact and weights[slot] and others:
                shift = Fraction((numbers[slot] - number) * weights[slot], weights[others[0]])
                return {slot: number, others[0]: simplest(numbers[others[0]] + shift)}
        return {slot: number}

    def _scalings(self, generator: np.random.Generator) -> Iterator[dict[int, Number]]:
        """Numbers that must divide each other often move only together: a few neighbours, by one factor."""
        factors = [FACTORS[choice] for choice in generator.permutation(len(FACTORS))]
        for size in range(len(self.free), 0, -1):
            for first, factor in product(range(len(self.free) - size + 1), factors):
                yield {slot: simplest(self.old[slot] * factor) for slot in self.free[first : first + size]}

    def _first_sound(self, numbers: list[Number], trials: Iterator[dict[int, Number]]) -> list[Number] | None:
        return next(filter(None, (self._run(numbers, changes) for changes in trials)), None)

    def _run(self, numbers: list[Number], changes: dict[int, Number]) -> list[Number] | None:
        """All numbers after `changes`, or None if the reasoning might not stand."""
        new, pending = numbers.copy(), self.outputs.copy()
        for slot, number in changes.items():
            if not _is_like(self.old[slot], number):
                return None
            new[slot] = number
        for operator, left, right, slot in self.program:
            value = simplest(OPERATIONS[operator](new[left], new[right]))
            if slot in pending and _is_like(self.old[slot], value, is_shown=slot < len(self.slots)):
                pending.remove(slot)
                new[slot] = value
            elif slot in pending or value != new[slot]:
                return None
        if len(set(new[: len(self.slots)])) < len(self.slots):
            return None
        if any(new[lower] >= new[higher] for lower, higher in self.comparisons):
            return None
        for parts, whole, is_exact in self.groups:
            left_over = new[whole] - sum(new[part] for part in parts)
            if left_over < 0 or (left_over == 0) != is_exact:
                return None
        return new if all(_takes_an(self.old[slot]) == _takes_an(new[slot]) for slot in self.after_article) else None


def _is_like(old: Number, new: Number, is_shown: bool = True) -> bool:
    """Whether `new` can stand where `old` stood. A 1 takes the singular, so it neither comes nor goes."""
    if old == new:
        return True
    if old <= 0 or new <= 0 or old == 1 or new == 1:
        return False
    if old.denominator == 1:
        return new.denominator == 1
    return not is_shown or 100 % old.denominator == 100 % new.denominator == 0


def _takes_an(number: Number) -> bool:
    return bool(_SOUNDS_LIKE_VOWEL.match(str(int(number))))


def _near(number: Number, generator: np.random.Generator) -> Iterator[Number]:
    """Numbers within a half of this one, and about as round."""
    grains: list[Number] = [size * 10**power for power in range(len(str(int(number))) - 1, -1, -1) for size in (5, 1)]
    grains += [Fraction(1, parts) for parts in (4, 10, 20, 100)] if number.denominator > 1 else []
    grain = next((grain for grain in grains if number % grain == 0 and 6 * grain <= number), grains[-1])
    reach = min(max(2, number // grain // 2), 2 * NUM_TRIES)
    shifts = [shift - reach for shift in generator.permutation(2 * reach + 1).tolist() if shift != reach]
    return (simplest(number + shift * grain) for shift in shifts[:NUM_TRIES])


def _written_like(match: re.Match[str], number: Number) -> str:
    """With the commas of the matched numeral, and with cents if it had them or is a broken sum of money."""
    numeral, is_money = match[0], match.string.endswith("$", 0, match.start())
    whole, _, decimals = constant(number).text.partition(".")
    if numeral[-3:-2] == "." or (decimals and is_money):
        decimals = decimals.ljust(2, "0")
    whole = f"{int(whole):,}" if "," in numeral else "" if numeral[0] == "." and whole == "0" else whole
    return f"{whole}.{decimals}" if decimals else whole
