r"""The final answer of a worked solution, as an exact number.

A model's answer is the first number that it marks: with `####` or `###`, "the answer is", `<answer>`, or `A:` or
`Answer:` at the start of a line. Of several `\boxed{}`, the last counts. Without a mark it is the last number, which a
strict score does not accept. Reasoning in `<think>` does not count, nor what follows an end token or a new question.

    >>> is_right("So it costs $1,250.\n#### $1,250.00 in all\nQuestion: What is 2 + 2?\n#### 4", 1250)
    True
    >>> is_right("3 * 4 = 12 pears", "12"), is_right("3 * 4 = 12 pears", "12", strict=True)
    (True, False)
"""

import numbers
import re
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from hf_diversity.circuits.traces import read_trace
from hf_diversity.core.options import InputError
from hf_diversity.word_problems import marks
from hf_diversity.word_problems.marks import REACH

Reference = str | int | float | Fraction | Decimal

_SEPARATOR = r"(?:,\\!|,|\{,\}|\\,|[\u00a0\u2009\u202f])"
_DECIMAL_COMMA = (
    r"""(?<![,(\[{])(?:0,\d++|(?:\d{1,3}(?:[.\ ]\d{3}){1,9}|\d++)(?:,|\{,\})(?!\d{3}(?!\d))\d++)(?![,.]\d)"""
)
_SPACED = r"(?<![\d.,]\ )[1-9]\d{0,2}(?:\ \d{3}){1,9}+(?![\d/]|-\w|,\d|\ \d)"
_WHOLE = rf"\d{{1,3}}(?:{_SEPARATOR}\d{{3}})+(?!\d)|{_SPACED}|\d++"
_DECIMAL = rf"(?:{_DECIMAL_COMMA}|(?:{_WHOLE})(?:\.\d++)?|\.\d++)(?:[eE][-+]?\d{{1,2}}(?!\d))?"
_NUMBER = re.compile(
    rf"""(?=[-−–\d.\\])(?P<minus>(?<![\w)%])[-−–](?:\\?[$€£¥₹])?)?
    (?: (?:(?P<whole>\d++)\ ?)?\\[dt]?frac
        \ ?(?P<over>\d|\{{-?{_DECIMAL}\}})\ ?(?P<under>\d|\{{{_DECIMAL}\}})
      | (?<![\d^])(?<!\^\{{)(?!(?<=[\w.])\.)
        (?:(?P<units>\d++)\ (?=\d++/\d))?(?P<top>{_DECIMAL})(?:\ ?/\ ?(?P<bottom>{_DECIMAL}))? )""",
    re.VERBOSE,
)
_GOVERNED = re.compile(rf"[^\n<]{{0,{REACH}}}")
_DECORATION = re.compile(r"(?:[\s*_`\"'{$€£¥₹≈~]|\\[$(\[]|\\(?:text|math)\w*|US(?:D|(?=\$))|Rs\.?|[a-z] ?=)*+")
_WORKING = re.compile(r"(?:[-+*/x×÷^()\d.,$% ]++=)++")
_MORE_ARITHMETIC = re.compile(r"(?: [a-z]++ | ?)[-+*x×÷^:] ?\$?\d")
_FORMULA_BEFORE = re.compile(r"(?:\\sqrt ?\{?|√\(?|\}\{|(?:\\pi|π) ?/ ?)\Z")
_FORMULA_AFTER = re.compile(
    r" ?(?:\\(?:sqrt|pi)(?![a-z])|[π√])|\^\{?-?\d|!? ?\\(?:times|cdot) ?\d|[xyi](?:[$}\n]|\.(?!\d)|\Z)"
)
_UNIT = re.compile(r"\W*+(?:[^\W\d]++[^\w(]*+){0,2}(?:\([^()]*+\)\W*+)?")
_LATEX_UNIT = re.compile(
    r"(?:[\s}$.*°%]|\\[ ,;!%$]|\^\{?\\circ"
    r"|(?:\\(?:text|mbox|mathrm)\w*\{[^{}\d]*+\}|(?<= )[a-zA-Z/]{2,}+)(?:\^\{?\d)?)*+"
)
_HEADING = re.compile(r"\d++[.:)] ++\**[^\W\d]")
_BOX_OPENING = re.compile(r"\\(?:boxed|fbox)")
_TITLE = re.compile(r"\d++ ++[^\W\d]")
PLAIN_ENDING = re.compile(r"#### (\d+)\Z")
COMPACT_TRACE = re.compile(r"[-+*()\d]++(?:=[-+*()\d]++)++")


class Answer(NamedTuple):
    number: Fraction | None
    """None if there is no number, or none with a value, such as 1/0, or if it is part of a formula."""
    is_marked: bool = False
    is_settled: bool = False
    """More text would not change it."""


def is_right(completion: str, reference: Reference, strict: bool = False) -> bool:
    """Whether the completion's answer equals the reference, a number or a full solution. `strict` demands a mark."""
    answer = answer_to(completion, reference)
    return answer.number == read_reference(reference) and (answer.is_marked or not strict)


def answer_to(completion: str, reference: Reference) -> Answer:
    """If the reference is a compact circuit trace, the end of the completion's chain is a mark."""
    is_trace = isinstance(reference, str) and COMPACT_TRACE.fullmatch(reference.strip())
    stated = read_trace("compact", completion).answer if is_trace else None
    return read_answer(completion) if stated is None else Answer(_last_number(stated), is_marked=True)


def has_answered(text: str) -> bool:
    """Whether a marked answer is complete, so that generation can stop."""
    return read_answer(text).is_settled


def read_answer(completion: str) -> Answer:
    whole = marks.without_reasoning(completion).lstrip()
    text = marks.before_next_question(whole)
    answer = _first_marked(text) or Answer(_last_number(text))
    is_over = len(text) < len(whole) or marks.has_ended(completion)
    return answer._replace(is_settled=answer.is_settled or (answer.is_marked and is_over))


def is_settled(text: str) -> bool:
    """As `has_answered`, at less cost, for a text that holds no reasoning and has not ended."""
    answer = _first_marked(text)
    return answer is not None and answer.is_settled


def read_reference(reference: Reference) -> Fraction:
    """A solution is trusted not to run on, so its last mark counts."""
    if isinstance(reference, bool) or not isinstance(reference, str | numbers.Real | Decimal):
        raise InputError(f"the reference {reference!r:.80} will not do: give a number or a solution's text")
    text = str(reference)
    if plain := PLAIN_ENDING.search(text[-REACH:]):  # nearly every solution, at a tenth of the cost
        return Fraction(int(plain[1]))
    text = marks.without_reasoning(text)
    marked = marks.last(answer for _, answer in _marked_answers(text))
    number = marked.number if marked else _last_number(text)
    if number is None:
        raise InputError(f"the reference {reference!r:.80} holds no number; give one, or a solution that ends in one")
    return number


def split_number(text: str) -> tuple[Fraction | None, str]:
    """The number that a text opens with, after any currency or `x =`, and the rest."""
    number = _NUMBER.match(text, _skip(_DECORATION, text, _skip(_WORKING, text, 0)))
    return (_value(number), text[number.end() :]) if number else (None, text)


def plain_number(latex: str) -> Fraction | None:
    """The value of a formula that is one number, but for its unit. A comma there parts the items of a list."""
    number, rest = split_number(latex)
    return number if _LATEX_UNIT.fullmatch(rest) and not re.search(r"\d,(?!\d{3}(?!\d)|\\!)", latex) else None


def _first_marked(text: str) -> Answer | None:
    """A box, or a number in what may be a heading, holds only until a better mark comes."""
    found, is_boxed = None, False
    for mark, answer in _marked_answers(text):
        is_heading = mark["hashes"] == "###" and _TITLE.match(text, mark.end()) and _opens_line(mark)
        if marks.boxed(mark):
            found, is_boxed = answer, True
        elif is_heading:
            found = found or answer._replace(is_settled=False)
        elif not is_boxed or mark["hashes"]:
            may_be_in_a_box = _BOX_OPENING.search(text, 0, mark.start())
            return answer._replace(is_settled=False) if may_be_in_a_box else answer
    return found


def _opens_line(mark: re.Match[str]) -> bool:
    return mark.start() == 0 or mark.string[mark.start() - 1] == "\n"


def _marked_answers(text: str) -> Iterator[tuple[re.Match[str], Answer]]:
    for mark in marks.MARK.finditer(text):
        if box := marks.boxed(mark):
            value = plain_number(box)
            if value is not None or not marks.WORD.search(box):
                yield mark, Answer(value, is_marked=True)
            continue
        stop = _skip(_GOVERNED, text, mark.end())
        line = text[mark.end() : stop]
        if (mark["hashes"] or "\n" in mark[0]) and _HEADING.match(line):
            continue
        number = _NUMBER.match(line, _skip(_DECORATION, line, 0 if mark["label"] else _skip(_WORKING, line, 0)))
        if not number or _MORE_ARITHMETIC.match(line, number.end()) or _BOX_OPENING.search(line):
            continue
        if mark["label"] and not _UNIT.fullmatch(line, number.end()):
            continue  # `A:` also opens whole solutions, so it marks only a number that is alone but for its unit
        yield mark, Answer(_value(number), is_marked=True, is_settled=stop < len(text))


def _skip(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start


def _last_number(text: str) -> Fraction | None:
    last = marks.last(_NUMBER.finditer(text))
    return _value(last) if last else None


def _value(number: re.Match[str]) -> Fraction | None:
    text, (start, end) = number.string, number.span()
    if end - start > REACH or _FORMULA_AFTER.match(text, end) or _FORMULA_BEFORE.search(text, max(start - 9, 0), start):
        return None
    parts = (
        number["whole"] or number["units"] or "0",
        number["over"] or number["top"],
        number["under"] or number["bottom"],
    )
    whole, top, bottom = (_decimal(part or "1") for part in parts)
    if not bottom:
        return None
    return (whole + top / bottom) * (-1 if number["minus"] else 1)


def _decimal(numeral: str) -> Fraction:
    numeral = numeral.strip("{}")
    if re.match(rf"-?{_DECIMAL_COMMA}", numeral):
        numeral = re.sub(r"[.{}]", "", numeral).replace(",", ".")
    return Fraction(re.sub(rf"{_SEPARATOR}| ", "", numeral))
