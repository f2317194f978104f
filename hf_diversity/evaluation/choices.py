"""The letter that a text picks among the options A to J."""

import re
from typing import NamedTuple

from hf_diversity.word_problems import marks

_OPENING = r"(?:[\s*_$\"'(\[{]|\\(?:boxed|text|math)[a-z]*+|\\\(|(?i:option|choice)\b)*+"
_CLOSING = r"(?:[ *_$\"')\]}.:]|\\[ )])*+"
LONE_LETTER = re.compile(rf"{_OPENING}(?P<letter>[A-Ja-j]){_CLOSING}")
OPTION = re.compile(r"(?P<label>\(?[A-J][).:]) (?![A-Z]\.)[^\n]++")

_LETTER = re.compile(
    rf"""{_OPENING}(?P<letter>
        [A-J](?=[^\w\s'’+\#/-]|\s*+$|\ [-–(]|\ (?:because|since|as|is)\b) | [B-H](?=\ ) | [a-j](?=\)|\.?\s*+$)
    )(?!{_CLOSING}(?:,|/|,?\ ?or|,?\ ?and)\ ?\(?[A-J]\b(?!\ [a-z]))(?!\.[a-zA-Z])""",
    re.VERBOSE,
)
_MARK = re.compile(
    r"(?i:\b(?:answer|(?:correct|right|best) (?:option|choice))(?: is\b|\**:)"
    r"|<answer>|####|^A:(?= \(?[A-J]\W*$))[\s:*]*+",
    re.MULTILINE,
)
_LISTED = re.compile(r"^\W{0,3}([A-J])[).:]", re.MULTILINE)
_MENTIONED = re.compile(
    r"\(([A-J])\)|\b(?:[Oo]ption|[Cc]hoice) \W{0,2}([A-J])\b"
    r"|\b(?:is|be|it's|think|choose|pick) \W{0,2}([A-J])\W*+\Z"
)


class Choice(NamedTuple):
    letter: str | None
    is_marked: bool = False
    is_settled: bool = False


def read_choice(text: str) -> Choice:
    """A marked letter; else the last box; else the letter that opens the text, or the only one that it mentions."""
    text = text.lstrip()
    if marked := _marked(text):
        return marked
    if box := marks.last_box(text):
        return Choice(_letter(box), is_marked=True)
    if len(set(_LISTED.findall(text))) > 1:  # the options, repeated
        return Choice(None)
    if letter := _letter(text.partition("\n")[0]):
        return Choice(letter, is_marked=OPTION.match(text) is not None)
    mentioned = {"".join(groups) for groups in _MENTIONED.findall(text)}
    return Choice(mentioned.pop() if len(mentioned) == 1 else None)


def is_settled(text: str) -> bool:
    marked = _marked(text)
    return marked is not None and marked.is_settled


def _marked(text: str) -> Choice | None:
    for start in (0, *(mark.end() for mark in _MARK.finditer(text))):
        line, newline, _ = text[start : start + marks.REACH].partition("\n")
        if (start or LONE_LETTER.fullmatch(line.rstrip())) and (letter := _letter(line)):
            return Choice(letter, is_marked=True, is_settled=bool(newline))
    return None


def _letter(line: str) -> str | None:
    found = LONE_LETTER.fullmatch(line.rstrip()) or _LETTER.match(line)
    return found["letter"].upper() if found else None
