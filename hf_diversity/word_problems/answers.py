r"""The final answer of a worked solution, as an exact number.

A model's answer is the first number that it marks: with `####` or `###`, "the answer is", `\boxed{}`, or `A:` or
`Answer:` at the start of a line. Without a mark it is the last number, which a strict score does not accept. What
follows an end token, or a new question that the model asks itself, does not count.

    >>> is_right("So it costs $1,250.\n#### $1,250.00 in all\nQuestion: What is 2 + 2?\n#### 4", 1250)
    True
    >>> is_right("3 * 4 = 12 pears", "12"), is_right("3 * 4 = 12 pears", "12", strict=True)
    (True, False)

A mark governs the rest of its line, up to `REACH` characters. So reading takes linear time, and a marked answer is
settled as soon as that stretch is written.
"""

import numbers
import re
from collections import deque
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from hf_diversity.circuits.traces import read_trace
from hf_diversity.core.options import InputError

Reference = str | int | float | Fraction | Decimal

REACH = 120
_SEPARATOR = r"(?:,\\!|,|\{,\}|\\,|[\u2009\u202f])"
_DECIMAL = rf"(?:(?:\d{{1,3}}(?:{_SEPARATOR}\d{{3}})+(?!\d)|\d++)(?:\.\d++)?|\.\d++)(?:[eE][-+]?\d{{1,2}}(?!\d))?"
_NUMBER = re.compile(
    rf"""(?P<minus>(?<![\w)%])[-−–](?:\\?[$€£¥₹])?)?
    (?: (?:(?P<whole>\d++)\ ?)?\\[dt]?frac\{{(?P<over>-?{_DECIMAL})\}}\{{(?P<under>{_DECIMAL})\}}
      | (?<![\d^])(?<!\^\{{)(?!(?<=[\w.])\.)
        (?:(?P<units>\d++)\ (?=\d++/\d))?(?P<top>{_DECIMAL})(?:\ ?/\ ?(?P<bottom>{_DECIMAL}))? )""",
    re.VERBOSE,
)
_MARK = re.compile(
    r"""(?: (?P<hashes>\#{3,}+) | \banswer\ is\b | \bfinal\ answer[*]{0,2}: | \\(?:boxed|fbox)
          | (?P<label>(?:^|(?<=\#\ ))[*]{0,2}(?:A|Answer)[*]{0,2}:) )[\s:*]*+""",
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
_GOVERNED = re.compile(rf"[^\n<]{{0,{REACH}}}")
_DECORATION = re.compile(r"(?:[\s*_`\"'{$€£¥₹≈~]|\\[$(\[]|\\(?:text|math)\w*|US(?:D|(?=\$))|Rs\.?|[a-z] ?=)*+")
_WORKING = re.compile(r"(?:[-+*/x×÷^()\d.,$% ]++=)++")
_MORE_ARITHMETIC = re.compile(r"(?: [a-z]++ | ?)[-+*x×÷^:] ?\$?\d")
_UNIT = re.compile(r"\W*+(?:[^\W\d]++\W*+){0,2}")
_HEADING = re.compile(r"\d++[.:)] ++\**[^\W\d]")
_END = re.compile(
    r"</s>|<eos>|<end_of_turn>|<\|\w{1,30}\|>|(?:^|(?<=[.!?] ))(?:#{1,4} |\*\*|\[)?(?:Q|Question|Problem)\**[:\]]",
    re.MULTILINE,
)
_PLAIN_ENDING = re.compile(r"#### (\d+)\Z")
_COMPACT_TRACE = re.compile(r"[-+*()\d]++(?:=[-+*()\d]++)++")


class Answer(NamedTuple):
    number: Fraction | None
    """None if there is no number, or none with a value, such as 1/0."""
    is_marked: bool = False
    is_settled: bool = False
    """More text would not change it."""


def is_right(completion: str, reference: Reference, strict: bool = False) -> bool:
    """Whether the completion's answer equals the reference, a number or a full solution. `strict` demands a mark."""
    if isinstance(reference, str) and _COMPACT_TRACE.fullmatch(reference.strip()):
        stated = read_trace("compact", completion).answer
        if stated is not None:  # in a compact circuit trace, the end of the chain is the mark
            return _last_number(stated) == read_reference(reference)
    answer = read_answer(completion)
    return answer.number == read_reference(reference) and (answer.is_marked or not strict)


def has_answered(text: str) -> bool:
    """Whether a marked answer is complete, so that generation can stop."""
    return read_answer(text).is_settled


def read_answer(completion: str) -> Answer:
    text = completion.lstrip()
    ends = (end.start() for end in _END.finditer(text) if end.start() or end[0].startswith("<"))
    end = next(ends, len(text))
    return next(_marked_answers(text, end), None) or Answer(_last_number(text[:end]))


def read_reference(reference: Reference) -> Fraction:
    """A solution is trusted not to run on, so its last mark counts."""
    if isinstance(reference, bool) or not isinstance(reference, str | numbers.Real | Decimal):
        raise InputError(f"the reference {reference!r:.80} will not do: give a number or a solution's text")
    text = str(reference)
    if plain := _PLAIN_ENDING.search(text[-REACH:]):  # nearly every solution, at a tenth of the cost
        return Fraction(int(plain[1]))
    marked = deque(_marked_answers(text, len(text)), maxlen=1)
    number = marked[0].number if marked else _last_number(text)
    if number is None:
        raise InputError(f"the reference {reference!r:.80} holds no number; give one, or a solution that ends in one")
    return number


def _marked_answers(text: str, end: int) -> Iterator[Answer]:
    for mark in _MARK.finditer(text, 0, end):
        stop = _skip(_GOVERNED, text, mark.end())
        line = text[mark.end() : stop]
        if (mark["hashes"] or "\n" in mark[0]) and _HEADING.match(line):
            continue
        number = _NUMBER.match(line, _skip(_DECORATION, line, 0 if mark["label"] else _skip(_WORKING, line, 0)))
        if not number or _MORE_ARITHMETIC.match(line, number.end()):
            continue
        if mark["label"] and not _UNIT.fullmatch(line, number.end()):
            continue  # `A:` also opens whole solutions, so it marks only a number that is alone but for its unit
        yield Answer(_value(number), is_marked=True, is_settled=stop < len(text))


def _skip(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start


def _last_number(text: str) -> Fraction | None:
    last = deque(_NUMBER.finditer(text), maxlen=1)
    return _value(last[0]) if last else None


def _value(number: re.Match[str]) -> Fraction | None:
    if len(number[0]) > REACH:
        return None
    parts = (
        number["whole"] or number["units"] or "0",
        number["over"] or number["top"],
        number["under"] or number["bottom"],
    )
    whole, top, bottom = (Fraction(re.sub(_SEPARATOR, "", part) if part else 1) for part in parts)
    if not bottom:
        return None
    return (whole + top / bottom) * (-1 if number["minus"] else 1)
