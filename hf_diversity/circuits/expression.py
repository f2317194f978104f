"""Arithmetic expressions as binary trees, with exact values.

    >>> circuit = parse("4 * (5*2 + 5)")
    >>> circuit.text, circuit.value(), circuit.structure().text
    ('4*(5*2+5)', 60, 'x*(x*x+x)')
    >>> [step.text for step in circuit.steps()]
    ['4*(10+5)', '4*15', '60']

A structure is an expression whose numbers are all blanks, written `x`. Text has the fewest brackets that still
determine the tree: operators group to the left, so (1+2)+3 is `1+2+3`, while `1+(2+3)` keeps its brackets.

Text is read with `ast` and never run. It may be `MAX_LENGTH` characters long and `MAX_DEPTH` operators deep, which
also bounds the size of its value, as there are no powers.
"""

import ast
import operator as arithmetic
import re
from collections.abc import Callable
from decimal import Decimal, localcontext
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

from hf_diversity.core.options import InputError

Number = int | Fraction

MAX_LENGTH = 2_000
MAX_DEPTH = 100
COMMUTATIVE = ("+", "*")
OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": arithmetic.add,
    "-": arithmetic.sub,
    "*": arithmetic.mul,
    "/": Fraction,
}
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "": 3}
_SYMBOLS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_TO_ASCII = str.maketrans("×·÷−", "**/-")
_FOREIGN = re.compile(r"[^-+*/()0-9.x ]|0x")
_LEADING_ZEROS = re.compile(r"(?<![\d.])0+(?=\d)")
_remember_subtrees = lru_cache(maxsize=2**15)  # structures share most of their subtrees


class Expression(NamedTuple):
    """A number, a blank, or an operator with two operands. Build one with `parse`, `constant` or `combine`."""

    text: str
    depth: int = 0
    operator: str = ""
    operands: tuple["Expression", ...] = ()
    number: Number | None = None

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"parse({self.text!r})"

    def value(self) -> Number:
        if self.operands:
            left, right = (operand.value() for operand in self.operands)
            if self.operator == "/" and right == 0:
                raise InputError(f"{self.text!r:.80} divides by zero")
            return OPERATIONS[self.operator](left, right)
        if self.number is None:
            raise InputError("a structure has no value; put numbers in place of its blanks")
        return self.number

    def leaves(self) -> list["Expression"]:
        """The numbers and blanks, from left to right."""
        return self.parts(0)

    def parts(self, depth: int) -> list["Expression"]:
        """The subtrees of exactly this depth, from left to right."""
        if self.depth <= depth:
            return [self] if self.depth == depth else []
        left, right = self.operands
        return left.parts(depth) + right.parts(depth)

    def map_leaves(self, replace: Callable[["Expression"], "Expression"]) -> "Expression":
        """The same operators over other leaves. `replace` is called from left to right."""
        if not self.operands:
            return replace(self)
        return combine(self.operator, *(operand.map_leaves(replace) for operand in self.operands))

    def structure(self) -> "Expression":
        return self.map_leaves(lambda _: BLANK)

    def canonical(self) -> "Expression":
        """One tree for all that differ only by swapping the operands of + or *."""
        return _canonical(self)

    def steps(self, modulus: int | None = None) -> list["Expression"]:
        """One expression for each layer, the last a single leaf: a step does all innermost operations at once.

        With a modulus, every number in a step is a residue. An operation on a blank gives a blank.
        """

        def residue(leaf: Expression) -> Expression:
            return constant(leaf.number % modulus) if modulus and leaf.number is not None else leaf

        steps = [self]
        for _ in range(self.depth):
            step = _reduce_innermost(steps[-1])
            steps.append(step.map_leaves(residue) if modulus else step)
        return steps[1:]


BLANK = Expression("x")


def constant(number: Number) -> Expression:
    """A leaf. It prints as an integer or a finite decimal, or else as a ratio, which reads back as a division."""
    if number.denominator == 1:
        return Expression(str(number), number=int(number))
    places = number.denominator.bit_length()
    if 10**places % number.denominator:
        return Expression(f"({number})", number=number)
    with localcontext(prec=number.numerator.bit_length() + places):
        return Expression(f"{Decimal(number.numerator) / number.denominator:f}", number=number)


def combine(operator: str, left: Expression, right: Expression) -> Expression:
    precedence = _PRECEDENCE[operator]
    text = as_operand(left, precedence) + operator + as_operand(right, precedence + 1)
    return Expression(text, 1 + max(left.depth, right.depth), operator, (left, right))


def as_operand(expression: Expression, precedence: int = 0) -> str:
    """Its text beside an operator: in brackets if it is a negative number, or binds more loosely than `precedence`."""
    if _PRECEDENCE[expression.operator] < precedence or expression.text[0] == "-":
        return f"({expression.text})"
    return expression.text


def parse(text: str) -> Expression:
    """Read integers, decimals, blanks, brackets and + - * /. A minus sign before a non-number multiplies it by -1."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"an expression of {len(text)} characters is too long; the limit is {MAX_LENGTH}")
    source = _LEADING_ZEROS.sub("", " ".join(text.translate(_TO_ASCII).split()))
    unreadable = InputError(f"{text!r:.80} is not an expression; use numbers, brackets and + - * /, as in 4*(5*2+5)")
    too_deep = InputError(f"{text!r:.80} is nested too deeply; the limit is {MAX_DEPTH} levels")

    def convert(node: ast.expr, level: int) -> Expression:
        if level > MAX_DEPTH:
            raise too_deep
        match node:
            case ast.BinOp(left, symbol, right) if type(symbol) in _SYMBOLS:
                return combine(_SYMBOLS[type(symbol)], convert(left, level + 1), convert(right, level + 1))
            case ast.UnaryOp(ast.UAdd(), operand):
                return convert(operand, level + 1)
            case ast.UnaryOp(ast.USub(), operand):
                negated = convert(operand, level + 1)
                return combine("*", constant(-1), negated) if negated.number is None else constant(-negated.number)
            case ast.Constant(int(number)):
                return constant(number)
            case ast.Constant(float()):  # from its digits, since the float 0.1 is not a tenth
                return constant(Fraction(source[node.col_offset : node.end_col_offset]))
            case ast.Name(BLANK.text):
                return BLANK
        raise unreadable

    if _FOREIGN.search(source):
        raise unreadable
    try:
        return convert(ast.parse(source, mode="eval").body, 0)
    except SyntaxError as error:
        raise (too_deep if "too many nested" in error.msg else unreadable) from None
    except (RecursionError, MemoryError):  # how Python's parser says that its own stack is full
        raise too_deep from None


@_remember_subtrees
def _canonical(expression: Expression) -> Expression:
    if not expression.operands:
        return expression
    left, right = map(_canonical, expression.operands)
    if expression.operator in COMMUTATIVE and right.text < left.text:
        left, right = right, left
    return combine(expression.operator, left, right)


@_remember_subtrees
def _reduce_innermost(expression: Expression) -> Expression:
    if expression.depth > 1:
        return combine(expression.operator, *map(_reduce_innermost, expression.operands))
    if expression.depth == 0:
        return expression
    return BLANK if BLANK in expression.operands else constant(expression.value())
