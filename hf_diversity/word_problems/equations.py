"""The equations of a worked solution, from annotations such as `<<6*4=24>>` and from plain text.

Prose mixes numbers with units and with numbers that belong to no equation. So we drop the words before an equals
sign, and take the longest expression there whose exact value is what stands after it.

    >>> [equation.expression.text for equation in read_equations("For 2 days, 6 eggs/box x 4 boxes = 24 eggs.")]
    ['6*4']

All text goes through `circuits.expression.parse`, and is never run.
"""

import re
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from hf_diversity.circuits.expression import Expression, Number, parse
from hf_diversity.core.options import InputError
from hf_diversity.word_problems.numerals import DIGITS, simplest

MAX_SIDE = 300  # characters of prose that are read on each side of an equals sign
MAX_SYMBOLS = 60
_ROUNDING = Fraction(1, 10**12)  # a calculator writes 1/3 as 0.3333333333333333
ANNOTATION = re.compile(r"<<([^<>]*)>>")
_EQUALS = re.compile(r"(?:=[ $€£]*+)?<<([^<>]*)>>|=")
_CLAUSE_BREAK = re.compile(r"\n|[,.;?!](?!\d)|:|#")
_LATEX_FRACTION = re.compile(r"\\d?frac\{([\d.]+)\}\{([\d.]+)\}")
_PERCENTAGE = re.compile(r"([\d.]+)%")
_OVER_FRACTION = re.compile(r"/(\d+/\d+)")
_SYMBOL = re.compile(
    rf"""(?P<mixed>\d++\ (?:and\ )?\d++/\d++) | (?P<number>{DIGITS})(?P<percent>\ ?%)?
       | (?P<times>[*×·⋅]|\\times|\\cdot|\btimes(?=\ \$?\d)|\bmultiplied\ by|(?<=%)\ of(?=\ \$?\d)
                  |(?<![a-z])x(?=\ ?[$€£]?[\d(.]))
       | (?P<unit>[-/]\ ?[a-z]{{2,}}|/[a-z]|\^\d|['’]s\b|\([a-z\ ]+\)|\\[()])
       | (?P<over>[/÷]|\\div|\bdivided\ by) | (?P<plus>\+|\bplus\b) | (?P<minus>[-−–—]|\bminus\b)
       | (?P<opening>[(\[]) | (?P<closing>[)\]])
       | (?P<variable>(?-i:(?<=\d)[^\W\dgmLs]|[^\W\daAIgmLs])\b) | [a-z]++""",
    re.VERBOSE | re.IGNORECASE,
)
_SIGNS = {"times": "*", "over": "/", "plus": "+", "minus": "-", "opening": "(", "closing": ")", "variable": "x"}
_OPERATORS = ("+", "-", "*", "/")


class Equation(NamedTuple):
    expression: Expression
    value: Number
    """What the solution says that the expression is."""
    holds: bool = True


def read_equations(solution: str) -> list[Equation]:
    """In the order of the text. Of a chain such as `2*3 + 4 = 6 + 4 = 10`, only the first form is kept.

    Raises `InputError` for an annotation that is not arithmetic.
    """
    solution = solution.replace("\N{NO-BREAK SPACE}", " ")
    equations: list[Equation] = []
    signs = list(_EQUALS.finditer(solution))
    edges = [0, *(edge for sign in signs for edge in sign.span()), len(solution)]
    texts = [solution[start:stop] for start, stop in zip(edges[::2], edges[1::2], strict=True)]
    is_chained = False
    for sign, (before, after) in zip(signs, pairwise(texts), strict=True):
        equation = _annotated(sign[1]) if sign[1] is not None else None
        if equation is None and sign[0][0] == "=":
            equation = _plain(before, after)
        if equation and not (is_chained and equation.holds and equation.value == equations[-1].value):
            equations.append(equation)
        is_chained = equation is not None and sign[1] is None and _is_one_expression(after)
    return equations


@lru_cache(maxsize=2**14)
def _annotated(annotation: str) -> Equation | None:
    """None for one that computes nothing, such as `<<5=5>>`."""
    left, _, right = annotation.replace(",", "").rpartition("=")
    expression, value = parse(left), int(right) if right.isdecimal() and len(right) < 99 else parse(right).value()
    computed = expression.value()
    holds = computed == value or bool(value and -_ROUNDING < Fraction(computed, value) - 1 < _ROUNDING)
    return Equation(expression, simplest(computed if holds else value), holds) if expression.operands else None


def _plain(before: str, after: str) -> Equation | None:
    left = _symbols(_CLAUSE_BREAK.split(before[-MAX_SIDE:])[-1])[-MAX_SYMBOLS:]
    right = _symbols(_CLAUSE_BREAK.split(after[:MAX_SIDE])[0])[:MAX_SYMBOLS]
    if right[1:2] == ["x"]:
        return None
    left, right = _runs(left)[-1], _runs(right)[0]
    results = [value for stop in range(len(right), 0, -1) for _, value in _readings(right[:stop])]
    for start in range(len(left)):
        for expression, value in _readings(left[start:]):
            if value in results and expression.operands and left[start:] != right and len(left) - start > 1:
                return Equation(expression, value)
    if len(left) > 2 and len(right) == 1 and results and (whole := next(_readings(left), None)):
        return Equation(whole[0], results[0], holds=False)
    return None


def _is_one_expression(text: str) -> bool:
    return not _CLAUSE_BREAK.search(text) and len(_runs(_symbols(text))) == 1


def _symbols(text: str) -> list[str]:
    """Numbers, operators and brackets, with x for a variable. Units and other words are dropped."""
    symbols: list[str] = []
    for match in _SYMBOL.finditer(_LATEX_FRACTION.sub(r"(\1/\2)", text)):
        if match["mixed"]:
            symbols.append(f"({re.sub(' (and )?', '+', match[0])})")
        elif match["number"]:
            symbols.append(match["number"].replace(",", "") + "%" * bool(match["percent"]))
        elif sign := _SIGNS.get(match.lastgroup or ""):
            if sign == "(" and re.search(r"[\d)] ?$", match.string[max(match.start() - 2, 0) : match.start()]):
                symbols.append("*")
            symbols.append(sign)
    return symbols


def _runs(symbols: list[str]) -> list[list[str]]:
    """Cut between two operands that have no operator between them."""
    runs: list[list[str]] = [symbols[:1]]
    for previous, symbol in pairwise(symbols):
        if previous not in (*_OPERATORS, "(") and symbol not in (*_OPERATORS, ")"):
            runs.append([])
        runs[-1].append(symbol)
    return runs


def _readings(symbols: list[str]) -> Iterator[tuple[Expression, Number]]:
    """People write 20% for 0.2 and for 20, and `6 / 1/2` for a division by a half."""
    if symbols[-1] in _OPERATORS or symbols[0] in ("+", "*", "/") or "x" in symbols:
        return
    text = "".join(symbols)
    readings = text.replace("%", ""), _PERCENTAGE.sub(r"(\1/100)", text), _OVER_FRACTION.sub(r"/(\1)", text)
    for reading in dict.fromkeys(readings):
        try:
            expression = parse(reading)
            yield expression, simplest(expression.value())
        except InputError:
            continue
