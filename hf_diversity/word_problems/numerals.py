"""The numbers in a text, in digits or in English words."""

import re
from fractions import Fraction

from hf_diversity.circuits.expression import Number

DIGITS = r"(?:\d{1,3}(?:,\d{3}){1,9}(?!\d)|\d{1,40})(?:\.\d{1,40})?|(?<![a-z.])\.\d{1,40}"
NUMERAL = re.compile(rf"(?=[\d.])(?:{DIGITS})")  # looking ahead spares most letters the alternatives
WORD = re.compile(r"[a-z]+")

_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_CARDINALS = {word: number for number, word in enumerate(f"{_SMALL} seventeen eighteen nineteen".split())}
_CARDINALS |= {word: 10 * number for number, word in enumerate(_TENS.split(), 2)}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 1_000, "million": 10**6, "billion": 10**9}
_SPELT = re.compile(
    rf"\b({'|'.join(_CARDINALS)})(?:[- ]({'|'.join(list(_CARDINALS)[1:10])}))?(?: ({'|'.join(_SCALES)}))?\b"
)


def simplest(number: Number) -> Number:
    """An `int` where possible, since fractions are slow."""
    return number.numerator if number.denominator == 1 else number


def value_of(numeral: str) -> Number:
    return int(numeral) if numeral.isdecimal() else simplest(Fraction(numeral.replace(",", "")))


def in_digits(text: str) -> list[Number]:
    return [value_of(numeral) for numeral in NUMERAL.findall(text)]


def in_words(text: str) -> list[Number]:
    """Such as seven, forty-two or three hundred."""
    return [
        (_CARDINALS[first] + _CARDINALS.get(second, 0)) * _SCALES.get(scale, 1)
        for first, second, scale in _SPELT.findall(text.lower())
    ]
