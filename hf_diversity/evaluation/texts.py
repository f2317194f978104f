"""Answers that are matched whole: short phrases, prose, SQL, code and logical forms."""

import re
import unicodedata

from hf_diversity.word_problems import marks

MIN_PROSE_WORDS = 6

_SQL = (
    r"(?i:select\b[^\n]{0,999}?\s++from\s++[\w.\"`(]++(?:\s*+(?:[;,]|\Z)|\s++(?:\w++\s++)?"
    r"(?:where|join|as|group|order|limit|union|select)\b)|with \w++ as ?\(|insert into|delete from|update \w++ set"
    r"|(?:create|drop|alter) (?:table|view|index))|SELECT\b"
)
CODE = re.compile(
    rf"""^[ \t]*+(?:{_SQL}|```|(?:def|class|function|func|fn) \w++ ?[(:{{]"""
    r"|(?:import [\w.]++|from [\w.]++ import .*+)$"
    r"|#include|(?:return|assert|const|var)\b(?! [a-z]++ [a-z]++ )|(?:print|console\.log)\(|\w{2,}+ = \w++[.(\[]\D)"
    r"|(?:\);|\) ?\{)$",
    re.MULTILINE,
)
_IS_SQL = re.compile(_SQL)
_CODE_BLOCK = re.compile(r"```[\w+#-]*+[ \t]*+\n(.*?)(?:```|\Z)", re.DOTALL)
_QUOTED = r"'[^'\n]*+'|\"[^\"\n]*+\""
_SQL_TOKEN = re.compile(rf"({_QUOTED})|([\w.]++|[<>=!|]++|\S)")
_TOKEN = re.compile(rf"{_QUOTED}|(?<=\n)[ \t]++|\n|[<>=!]++|[^\s()\[\]{{}},;<>=!'\"]++|\S")
_SYMBOL = re.compile(r"[_(){}\[\]<>=\\/|^$@+*;`]|\w\.[a-zA-Z]{2}|\s-\w")
_PLAIN_WORD = re.compile(r"(?<!\S)[(\"“*]*+([^\W\d_][^\s\d_(=\[]*+)(?!\S)")
_UNSPACED_LETTER = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff]")
_YES_OR_NO = re.compile(r"\W*+(yes|no|true|false)\**+(?:[,.!:;\n]| [-–—]|(?<=yes) (?!or|and))", re.IGNORECASE)


def compare(completion: str, expected: str) -> tuple[bool, bool]:
    """Whether the completion, or the answer that it marks, is the expected text: but for its form, and exactly."""
    expected = _tidy(expected)
    expected = _tidy(marks.last_box(expected) or "") if expected.startswith("\\boxed") else expected
    whole = _tidy(completion)
    text = marks.before_next_question(whole).strip()
    stated = [whole, text, *_marked(text)]
    if expected in stated:
        return True, True
    if len(blocks := _CODE_BLOCK.findall(text)) == 1:
        stated.append(blocks[0].strip())
    if len(stated) == 2 and (verdict := _YES_OR_NO.match(text)):
        stated.append(verdict[1])
    if block := _CODE_BLOCK.fullmatch(expected):
        expected = block[1].strip()
    if _IS_SQL.match(expected):
        normalize = _sql_tokens
    else:
        normalize = _code_tokens if CODE.search(expected) or _SYMBOL.search(expected.strip("*")) else _words
    tokens = normalize(expected)
    return bool(tokens) and tokens in map(normalize, stated), False


def is_prose(text: str) -> bool:
    """Whether it is a sentence or more in a human language."""
    text = without_code_blocks(text)
    if CODE.search(text):
        return False
    if len(_UNSPACED_LETTER.findall(text)) >= 2 * MIN_PROSE_WORDS:
        return True
    words = [word for word in _PLAIN_WORD.findall(text) if not word.isupper() or len(word) == 1]
    return len(set(words)) >= MIN_PROSE_WORDS and len(words) > 0.6 * len(text.split())


def without_code_blocks(text: str) -> str:
    return _CODE_BLOCK.sub("", text)


def _marked(text: str) -> list[str]:
    if box := marks.last_box(text):
        return [re.sub(r"\\text\w*+\{([^{}]*+)\}", r"\1", box).strip()]
    found = list(marks.MARK.finditer(text))
    found = [mark for mark in found if not mark["hashes"] and not mark["label"]][:1] or found[-1:]
    rests = [text[mark.end() :].strip() for mark in found]
    return [*rests, *(rest.partition("\n")[0].strip() for rest in rests)]


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n").strip()


def _words(text: str) -> list[str]:
    return text.casefold().replace("’", "'").lstrip('*"“`').rstrip('.!。*"”`').replace(", ", ",").split()


def _sql_tokens(text: str) -> list[str]:
    return [quoted or other.lower() for quoted, other in _SQL_TOKEN.findall(text.rstrip("; \n"))]


def _code_tokens(text: str) -> list[str]:
    """Letter case and indentation count. Blank lines do not, nor spaces around brackets, commas and comparisons."""
    return _TOKEN.findall("\n".join(line.rstrip() for line in text.strip("`").splitlines() if line.strip()))
