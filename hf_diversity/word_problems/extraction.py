r"""From a worked solution to one circuit, by putting each step in place of the number that it computes.

    >>> extract("Ida has 6 boxes of 4 eggs and breaks 5.", "6 * 4 = <<6*4=24>>24\n24 - 5 = 19 eggs\n#### 19").circuit
    parse('6*4-5')

Only its value tells where a number comes from. We take it to be the latest result that no step has used yet; else a
number of the question; else the latest result; else a constant, such as the 60 minutes of an hour. A solution has a
circuit only if its arithmetic holds exactly, one step gives the answer, and every other step feeds that one.
"""

from enum import StrEnum
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

from hf_diversity.circuits.expression import MAX_DEPTH, MAX_LENGTH, Expression, Number, combine, constant
from hf_diversity.core.options import InputError
from hf_diversity.word_problems.answers import read_reference
from hf_diversity.word_problems.equations import Equation, read_equations
from hf_diversity.word_problems.numerals import in_digits, in_words, simplest

MAX_TEXT_LENGTH = 20_000
_HUNDRED = constant(100)


class Reason(StrEnum):
    """Why a problem has no circuit."""

    NO_ANSWER = "the solution states no numeric answer"
    UNREADABLE = "an annotation is not arithmetic with + - * /, or divides by zero"
    NO_EQUATIONS = "the solution has no numeric equation, as in algebra or pure prose"
    WRONG_ARITHMETIC = "an equation does not hold exactly: it is rounded, wrong or misread"
    ANSWER_NOT_REACHED = "no equation gives the answer: the last step is algebra, rounding or prose"
    UNUSED_STEP = "a step does not feed the answer: it is a comparison, a detour, or used in prose"
    TOO_LARGE = "the text or its circuit is too large"


class Extraction(NamedTuple):
    """A circuit and the equations that it was built from, or else the reason why there is none."""

    circuit: Expression | None = None
    equations: tuple[Equation, ...] = ()
    reason: Reason | None = None


def extract(question: str, solution: str) -> Extraction:
    if len(question) + len(solution) > MAX_TEXT_LENGTH:
        return Extraction(reason=Reason.TOO_LARGE)
    try:
        answer = simplest(read_reference(solution))
    except InputError:
        return Extraction(reason=Reason.NO_ANSWER)
    try:
        equations = read_equations(solution)
    except InputError:
        return Extraction(reason=Reason.UNREADABLE)
    if not equations:
        return Extraction(reason=Reason.NO_EQUATIONS)
    if not all(equation.holds for equation in equations):
        return Extraction(reason=Reason.WRONG_ARITHMETIC)

    wiring = _Wiring(question, has_percent="%" in solution or "percent" in solution or "percent" in question)
    for equation in equations:
        circuit = wiring.add(equation)
        if len(circuit.text) > MAX_LENGTH or circuit.depth > MAX_DEPTH:  # reuse can double it at every step
            return Extraction(reason=Reason.TOO_LARGE)
    circuit = wiring.link(constant(answer), is_answer=True)
    if not circuit.operands:
        return Extraction(reason=Reason.ANSWER_NOT_REACHED)
    if wiring.unused:
        return Extraction(reason=Reason.UNUSED_STEP)
    return Extraction(circuit, tuple(equations))


class _Wiring:
    """The circuits of the steps so far, by value."""

    def __init__(self, question: str, has_percent: bool) -> None:
        self.question, self.has_percent = question, has_percent
        self.latest: dict[Number, Expression] = {}
        self.unused: dict[Number, list[Expression]] = {}

    @cached_property
    def givens(self) -> set[Number]:
        return {*in_digits(self.question), *in_words(self.question)}

    def add(self, equation: Equation) -> Expression:
        circuit = self.link(equation.expression)
        self.latest[equation.value] = circuit
        self.unused.setdefault(equation.value, []).append(circuit)
        return circuit

    def link(self, expression: Expression, is_answer: bool = False) -> Expression:
        if expression.operands:
            if expression.depth == 1 and expression.operator == "/" and self._is_fraction(value := expression.value()):
                return self._use(value)
            left, right = expression.operands
            return combine(expression.operator, self.link(left), self.link(right))
        number = expression.value()
        if number in self.unused:
            return self._use(number)
        if number in self.latest and (is_answer or number not in self.givens):
            return self.latest[number]
        if self.has_percent and self.unused:
            if number < 10 and number.denominator > 1 and number * 100 in self.unused and number not in self.givens:
                return combine("/", self._use(number * 100), _HUNDRED)
            if Fraction(number, 100) in self.unused and (is_answer or number not in self.givens):
                return combine("*", self._use(Fraction(number, 100)), _HUNDRED)
        return expression

    def _is_fraction(self, value: Number) -> bool:
        """Whether `3/4` quotes an earlier result."""
        return value.denominator > 1 and value in self.unused

    def _use(self, value: Number) -> Expression:
        circuit = self.unused[value].pop()
        if not self.unused[value]:
            del self.unused[value]
        return circuit
