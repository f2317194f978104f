"""What a reference gives as its final answer, and which kind of answer that is. When in doubt, it is text."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from hf_diversity.evaluation import choices, formulas, texts
from hf_diversity.word_problems import answers, marks

Kind = Literal["number", "math", "choice", "text"]

_MAX_SIGN_OFF = 80  # characters of "I hope that helps" that may follow a solution's marked line
_NO_UNIT = (
    "[ap]m|or|and|hundred|thousand|[mb]illion|trillion|dozen|bce?|ad|"
    "january|february|march|april|may|june|july|august|september|october|november|december"
)
_UNIT_WORD = rf"(?!(?:{_NO_UNIT})\b)[a-z]++(?:/[a-z]++|\^\d|[²³])?"
_SIGN = r"(?:\ ?(?:\\?%|°[CF]?|[€£$]|[kmc]?m|[km]g|ml|mph))?"
_ONE_UNIT = re.compile(rf"{_SIGN}(?: (?:square |cubic )?{_UNIT_WORD}(?: per [a-z]++| old)?)?[\s.*$]*+")
_UNIT_AND_REMARK = re.compile(
    rf"{_SIGN}[*$]*+(?: {_UNIT_WORD}){{0,6}}(?:[\s.!*$\"]*+|(?:, | \(|\. )(?!or\b|and\b)[a-zA-Z]{{2}}.*+)"
)
_OPERAND = r"\\?[$€£]?\(?\.?\d[\d,.]*+\)?%?(?: [a-z/]{2,}+){0,3}"
_EQUATION = re.compile(
    rf"(?<![\w^.,]){_OPERAND} ?(?:[-+*/x×÷−–]|\\times|\\cdot|\\div) ?{_OPERAND} ?= ?(?:<<[^<>]*+>>)?(?=[-\\$€£.]*+\d)"
)
_DOTTED = re.compile(r"v?\d++(?:\.\d++)++")
_NUMBER_LIST = re.compile(r"-?[\d./]++(?:, ?-?[\d./]++)++")


def final_answer(reference: str) -> str:
    """What a solution marks at its end, or else all of it. Code has no marks."""
    text = marks.without_reasoning(reference).strip()
    prose = texts.without_code_blocks(text)
    if plain := answers.PLAIN_ENDING.search(prose[-marks.REACH :]):
        return plain[1]
    if not texts.CODE.match(prose) and (box := marks.last_box(prose)):
        return rf"\boxed{{{box}}}"
    mark = marks.last(marks.MARK.finditer(prose))
    if mark is None or texts.CODE.search(prose):
        return text
    line, _, rest = prose[mark.end() :].partition("</answer>")[0].partition("\n")
    if rest.strip() and (mark["hashes"] or len(rest) > _MAX_SIGN_OFF or not _is_quantity(line, _UNIT_AND_REMARK)):
        return text
    return line.strip() if line.strip() and not (mark["label"] and texts.is_prose(line)) else text


def guess_kinds(references: Sequence[str]) -> list[Kind]:
    finals = [final_answer(reference) for reference in references]
    is_marked = [
        final != marks.without_reasoning(reference).strip() for final, reference in zip(finals, references, strict=True)
    ]
    forms = list(map(_form, finals, is_marked))
    count = Counter(forms)
    are_versions = count["with a number"] and all(map(_DOTTED.fullmatch, finals))
    are_choices = count["choice"] + count["letter"] > max(len(forms) / 2, 1)
    kinds: dict[str, Kind] = {
        "number": "text" if are_versions else "number",
        "worked": "number",
        "with a number": "number" if count["worked"] > max(len(forms) / 2, 2) else "text",
        "math": "math",
        "list": "math" if count["math"] > count["text"] + count["with a number"] + count["list"] else "text",
        "decimal comma": "math" if count["math"] > count["decimal comma"] else "number",
        "choice": "choice",
        "letter": "choice" if are_choices else "text",
        "text": "text",
    }
    return [kinds[form] for form in forms]


def _form(final: str, is_marked: bool) -> str:
    if choices.LONE_LETTER.fullmatch(final):
        return "choice" if final.isupper() or re.search(r"[A-Z)]", final) else "letter"
    if final.startswith("\\boxed"):
        return "math"
    if option := choices.OPTION.fullmatch(final):
        return "choice" if ")" in option["label"] else "letter"  # "E. coli" is no option
    if re.fullmatch(r"-?\d++,\d\d?", final):
        return "decimal comma"
    if re.match(r"[a-z] ?=", final) and formulas.is_formula(final):
        return "math"
    if answers.COMPACT_TRACE.fullmatch(final) or _is_quantity(final, _UNIT_AND_REMARK if is_marked else _ONE_UNIT):
        return "number"
    if _NUMBER_LIST.fullmatch(final):
        return "list"
    if texts.CODE.search(final):
        return "text"
    if formulas.is_formula(final):
        return "math"
    last = answers.read_answer(final).number
    if last is None:
        return "text"
    results = (answers.split_number(final[each.end() :][: marks.REACH])[0] for each in _EQUATION.finditer(final))
    return "worked" if last in results else "with a number"


def _is_quantity(text: str, unit: re.Pattern[str]) -> bool:
    number, rest = answers.split_number(text)
    return number is not None and unit.fullmatch(rest) is not None
