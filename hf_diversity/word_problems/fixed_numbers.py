"""Which numbers of a problem must not change?

Facts of the world (16 ounces in a pound, a $20 bill, the weight of a whale),
numbers that are also written as words or implied by them (half, a dozen), percentages, fractions, and small counts of
things that the text goes on to list. The rules know English only, and err towards leaving a number alone.
"""

import re
from collections.abc import Iterator
from fractions import Fraction

from hf_diversity.circuits.expression import Number
from hf_diversity.word_problems.numerals import DIGITS, WORD, in_digits, simplest, value_of

MAX_COUNT = 7  # a number up to this may be a count of things that the text lists
_IMPLIED_BY = {
    "half halves halved halfway twice double doubled doubles doubling pair pairs couple both twin twins": "2 .5",
    "triple tripled triples thrice third thirds triplets triangle triangular tricycle tricycles": "3",
    "quadruple quadrupled quadruples fourth fourths square rectangle rectangular perimeter": "2 4 .25",
    "quarter quarters quarterly": "3 4 15 25 .25 .75",
    "fifth fifths pentagon": "5 .2",
    "sixth sixths hexagon cube": "6",
    "seventh sevenths": "7",
    "eighth eighths octagon": "8",
    "ninth ninths": "9",
    "tenth tenths decade decades": "10 .1",
    "dozen dozens": "6 12",
    "century centuries hundred percent percentage cent cents penny pennies": "100 .01",
    "nickel nickels": "5 20 100 .05",
    "dime dimes": "10 100 .1",
    "thousand kg kilogram kilograms km kilometer kilometers ml milliliters": "1000",
    "million": "1000000",
    "cm centimeter centimeters": "100",
    "minute minutes min mins second seconds hour hours": "60",
    "day days daily night": "12 24",
    "week weeks weekly weekday weekdays weekend fortnight": "2 5 7 14",
    "month months monthly": "4 12 30",
    "january february march april june july august september october november december": "28 29 30 31",
    "year years yearly annual annually": "12 52 365 366",
    "inch inches": "12 36",
    "yard yards": "3",
    "ounce ounces oz": "8 16 32 128",
    "ton tons": "2000",
    "pint pints quart quarts": "2 4 8",
    "legs wheels tires paws": "2 4 6 8",
    "deck": "13 26 52",
    "soccer football cricket": "11 22 45 90",
    "baseball softball golf": "9 18",
    "basketball volleyball hockey": "3 5 6",
    "piano": "88",
    "alphabet": "5 21 26",
    "degrees": "32 90 180 212 360",
}
_IMPLIED = {word: in_digits(numbers) for words, numbers in _IMPLIED_BY.items() for word in words.split()}

_UNIT = (
    r"(?:second|minute|hour|day|week|month|year|inch|inche|foot|feet|ft|yard|mile|(?:centi|kilo|milli)?met(?:er|re)|cm"
    r"|km|mm|ounce|oz|pound|lb|ton|(?:kilo|milli)?gram|kg|g|cup|pint|quart|gallon|(?:milli)?lit(?:er|re)|ml|teaspoon"
    r"|tablespoon|tsp|tbsp|cent|dollar|usd|euro|yen|peso|acre|hectare|stone|(?:mega|giga|kilo)?byte|mb|gb|calorie)s?\b"
)
_NUMBER = rf"(?:{DIGITS})"
_QUANTITY = rf"{_NUMBER}[ -]?(?:\w+ )?{_UNIT}"
_EQUALS = r"(?:is|are|equals?|equal to|equivalent to|=|has|contains|makes?|weighs)"
_TIMELESS = r"(?:has|contains|weighs|measures|lives|lasts|consists of|is|can [a-z]+)"
_FIXED_BY_WHAT_FOLLOWS = (
    rf"{_QUANTITY} (?:in|to|of \w+ in|{_EQUALS}) (?:an?|one|each|every|{_NUMBER}) (?:\w+ )?{_UNIT}",
    rf"{_NUMBER} (?:ounces|oz|inches|feet|cups|grams|ml|pounds) ?(?:per|/) ?(?:cup|gallon|foot|mile|pound|ton)",
    rf"{_NUMBER}[ -](?:\w+ )?(?:leg|wheel|tire|side|arm|finger|toe|tentacle|eye|teeth|string|state|planet|petal|wing)",
    rf"{_NUMBER}[ -](?:\w+ )?(?:stripe|bone|calorie|continent|season|inning|hole|base|point(?:er| shot| goal| basket))",
    rf"{_NUMBER}[ -]?(?:dollar |euro |cent )?(?:bill|note|coin|piece\b)",
    rf"{_NUMBER} ?(?:st|nd|rd|th|[ap]\.?m|o['’]clock|k|degrees?)\b",
    rf"(?:\d{{1,9}} )?(?:and )?{_NUMBER} ?[/:] ?{_NUMBER}",
    r"\d{1,9}(?:-| to | or )\d+",
    r"\b(?:1[6-9]|20)\d\d\b(?<!00)",  # a year
    r"(?<=[a-z^#])\d+",
)
_FIXED_BY_WHAT_PRECEDES = (
    rf"{_UNIT} (?:of \w+ )?(?:{_EQUALS} ){{1,2}}(?:about |approximately )?{_QUANTITY}",
    r"(?:january|february|march|april|may|june|july|august|[a-z]{4,6}ber|grade|room|level|day|week) \d+",
    # A timeless sentence about a kind of thing may be a fact, whatever the thing: "each flag has 13 stripes".
    rf"(?:an?|each|every|one|it) (?:[a-z]+ ){{0,3}}{_TIMELESS} (?:[a-z]+ ){{0,4}}{_NUMBER}",
    rf"there are (?:[a-z]+ )?{_NUMBER} (?:[a-z]+ ){{1,4}}(?:in|on|per|to) (?:an?|one|each|every)\b",
)
_FIXED = (
    re.compile(rf"(?=[\d.])(?:{'|'.join(_FIXED_BY_WHAT_FOLLOWS)})"),
    re.compile(rf"\b(?=[a-z])(?:{'|'.join(_FIXED_BY_WHAT_PRECEDES)})"),
)
_PERCENTAGE = re.compile(rf"({DIGITS}) ?(?:%|percent)")
_REAL_WORLD = re.compile(
    r"\b(?:Earth|Mars|Jupiter|Venus|Moon|Everest|Empire State|Eiffel|Liberty|Olympic|Fahrenheit|Celsius|World War)"
    r"|\b(?:planet|speed of (?:light|sound)|marathon|exchange rate|dog years?|leap year|world record|pi\b|boil)"
)
_SENTENCE = re.compile(r"(?:[^.?!]|\.(?=\d))+")
_GENERAL_TRUTH = re.compile(
    r"\b(?:typical(?:ly)?|standard|(?:an|the) (?:average|adult|normal) (?!of|number|age|score|cost|price)\w+|humans?"
    r"|density|gravity|flags?|American|United States|president|Bible|chess|dice|deck of|bushel|lays"
    r"|species|in the world|world['’]s|recommended|lifespan|gestation|invented|population of (?-i:[A-Z])"
    r"|(?:an?|the|each) (?:\w+ )?(?:whale|elephant|cheetah|giraffe|shark|lion|tiger|bear|eagle|falcon|gazelle|hippo"
    r"|rhino|kangaroo|octopus|sloth|spider|insect|ant|bee)"
    r"|(?:from|between) (?-i:(?:[A-Z]\w+,? )+(?:to|and) [A-Z])\w+.{0,40}(?:mile|kilomet|km)\w*)\b",
    re.IGNORECASE,
)
_BEYOND_ARITHMETIC = re.compile(
    r"\b(?:round(?:ed|s|ing)? (?:up|down|to|off)|nearest|remainder of \d|square root|squared|consecutive|digits?|prime"
    r"|(?:odd|even) number|ratio\b)|\d [<>] \$?\d|[√²³]"
)
_LISTING = re.compile(r"\b(?:first|second|third|last|average|mean|\w{3,6}(?<!to)days?)\b|:|,[^,.]{1,30},? and\b")


def is_off_limits(question: str, solution: str) -> bool:
    """Whether the problem is about the real world's figures, or leans on properties of its own numbers."""
    return bool(_REAL_WORLD.search(question) or _BEYOND_ARITHMETIC.search(f"{question}\n{solution}".lower()))


def fixed_numbers(question: str) -> set[Number]:
    """Those of the question's numerals whose place shows that they are no free quantity."""
    lowered = question.lower()
    truths = filter(_GENERAL_TRUTH.search, _SENTENCE.findall(question))
    phrases = (phrase for pattern in _FIXED for phrase in pattern.findall(lowered))
    fixed = {number for text in (*phrases, *truths) for number in in_digits(text)}
    return fixed | set(range(MAX_COUNT + 1) if _LISTING.search(lowered) else range(3))


def implied_numbers(question: str, solution: str) -> set[Number]:
    """The numbers that a solution may use because of a word, such as 60 for "hour", or 0.8 for "20% off"."""
    words = _IMPLIED.keys() & WORD.findall(f"{question}\n{solution}".lower().replace("%", " percent "))
    return set().union(*(_IMPLIED[word] for word in words), *percentages(question).values())


def is_count(number: Number) -> bool:
    return number.denominator == 1 and 0 <= number <= MAX_COUNT


def percentages(question: str) -> dict[Number, set[Number]]:
    """Each percentage, and the forms in which a solution may use it."""
    return {share: set(_forms(share)) for share in map(value_of, _PERCENTAGE.findall(question))}


def _forms(percentage: Number) -> Iterator[Number]:
    for share in (percentage, 100 - percentage, 100 + percentage):
        yield from (share, simplest(Fraction(share, 100)))
    if percentage and 100 % percentage == 0:
        yield 100 // percentage
