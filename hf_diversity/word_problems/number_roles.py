"""The roles of a problem's numbers, which decide what may change.

A number is *stated* in the question's digits, *spelt* in its words, *implied* by a word such as "hour", or the
*result* of a step. Any other operand is *unknown*. A stated number that no step needs is *unused*, and one that the
steps need more often than it is stated is *overused*: both hint at a step that the solution does not write down.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations, combinations_with_replacement, pairwise

from hf_diversity.circuits.expression import Expression, Number
from hf_diversity.word_problems import fixed_numbers
from hf_diversity.word_problems.equations import Equation
from hf_diversity.word_problems.numerals import in_digits, in_words
from hf_diversity.word_problems.problems import Problem

LIMITS = {7, 12, 24, 100}  # days in a week, months in a year, hours in a day, per cent


class Census:
    """What each number of a problem is. One number may be several of these things."""

    def __init__(self, problem: Problem, equations: Sequence[Equation]) -> None:
        question, solution = problem
        statements = Counter(in_digits(question))
        uses = Counter(leaf.value() for equation in equations for leaf in equation.expression.leaves())
        results = Counter(equation.value for equation in equations)
        forms = fixed_numbers.percentages(question)

        self.stated, self.spelt, self.results = set(statements), set(in_words(question)), set(results)
        self.given = sorted([*statements.elements(), *self.spelt - self.stated])
        self._factors = {number for each in equations for number in _operands(each.expression, "*", (0, 1))}
        self._divisors = {number for each in equations for number in _operands(each.expression, "/", (1,))}
        self.implied = fixed_numbers.implied_numbers(question, solution)
        known = self.stated | self.spelt | self.results | self.implied
        self.unknown = uses.keys() - known
        self.quoted = set(in_digits(solution)) - known - self.unknown  # in the prose, but in no equation
        self.all = known | self.unknown | self.quoted
        self.unused = {number for number in self.stated if not forms.get(number, {number}) & uses.keys()}
        self.overused = {number for number, count in uses.items() if count > statements[number] + results[number]}

        ambiguous = {number for number in self.overused if number in self.implied or fixed_numbers.is_count(number)}
        in_prose = self.spelt | set(in_words(solution))
        lengths = {len(equation.expression.leaves()) for equation in equations}  # an average divides by one of these
        fixed = fixed_numbers.fixed_numbers(question) | self.implied | self.unused | lengths | in_prose | ambiguous
        self.free = self.stated - fixed - self.results
        self.recomputed = (self.results | self.quoted) - self.stated - in_prose - ambiguous

    def relations(self) -> Iterator[tuple[str, Number, Number, Number]]:
        """Each sum or product that involves a number which may stand for an unwritten step."""
        hidden = (self.unused | self.unknown | (self.overused & self.stated) - self.results - self.spelt) - {1}
        pool = hidden | self.stated | self.spelt | self.results | {1}
        for left, right in combinations_with_replacement(sorted(pool - {0}), 2) if hidden else ():
            for operator, result in (("+", left + right), ("*", left * right)):
                if result in pool and result != right and hidden & {left, right, result}:
                    yield operator, left, right, result

    def groups(self) -> Iterator[tuple[tuple[Number, ...], Number]]:
        """Given numbers that may be the parts of a whole, as in "of 9 guests, 5 sit and 4 stand", and that whole.

        No equation need say so. They add up to it; or, as the weights of a mean do, they may fall short of it.
        """
        divisors = self._divisors & {*self.given, *self.results}
        wholes = {*self.given, *divisors}
        for size in range(2, len(self.given) + 1):
            for parts in dict.fromkeys(combinations(self.given, size)):
                total = sum(parts)
                if total in wholes and parts[0]:
                    yield parts, total
                if self._factors.issuperset(parts):
                    yield from ((parts, whole) for whole in divisors if total < whole)

    def comparisons(self) -> Iterator[tuple[Number, Number]]:
        """The pairs of a lower and a higher number that must stay so."""
        yield from pairwise(sorted(self.stated | self.spelt))
        for limit in self.implied & LIMITS:
            yield from ((number, limit) for number in self.stated | self.results if number < limit)


def _operands(expression: Expression, operator: str, sides: tuple[int, ...]) -> Iterator[Number]:
    if expression.operands and expression.operator == operator:
        yield from (expression.operands[side].value() for side in sides)
    for operand in expression.operands:
        yield from _operands(operand, operator, sides)
