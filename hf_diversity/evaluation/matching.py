r"""Whether a completion gives the reference's answer: as a number, as mathematics, as a choice's letter, or as text.

>>> kinds_of(["2 + 5 = 7\n#### 7", r"\frac{\pi}{2}", "(B)", "SELECT name FROM ships LIMIT 1"])
['number', 'math', 'choice', 'text']
>>> judge("<think>Is it A?</think>The answer is B.", "(B)", "choice")
Verdict(is_right=True, is_right_strict=True)
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from hf_diversity.core.options import InputError, unknown
from hf_diversity.evaluation import choices, formulas, texts
from hf_diversity.evaluation.references import Kind, final_answer, guess_kinds
from hf_diversity.word_problems import answers, marks

__all__ = ["Kind", "Match", "Verdict", "has_answered", "is_open_ended", "judge", "kinds_of"]

Match = Literal["auto", "number", "math", "choice", "text"]


class Verdict(NamedTuple):
    is_right: bool
    is_right_strict: bool
    """Right, and also marked as the answer; for text, right to the letter."""


def kinds_of(references: Sequence[str], match: Match = "auto") -> list[Kind]:
    """How to match each reference. Give a whole split: where one is ambiguous, as `3.10` is, the others decide."""
    if match not in get_args(Match):
        raise unknown("match", str(match), get_args(Match))
    if match == "auto":
        return guess_kinds(references)
    for index, reference in enumerate(references):
        if not _can_read(reference, match):
            raise InputError(
                f"match={match!r} cannot read reference {index + 1}, {reference!r:.80}; use match='auto' or 'text'"
            )
    return [match] * len(references)


def judge(completion: str, reference: str, kind: Kind, prompt: str = "") -> Verdict:
    """`prompt` is the text that the model continued. It matters only if it ends by opening `<think>`."""
    text = marks.without_reasoning(completion, prompt)
    if kind == "text":
        return Verdict(*texts.compare(text, final_answer(reference)))
    if kind == "number":
        return _judge_number(text, reference)
    text, expected = marks.before_next_question(text), final_answer(reference)
    if kind == "choice":
        choice = choices.read_choice(text)
        is_right = choice.letter is not None and choice.letter == choices.read_choice(expected).letter
        return Verdict(is_right, is_right and choice.is_marked)
    return _judge_formula(text, formulas.read_formula(expected).latex)


def has_answered(text: str, kind: Kind, prompt: str = "") -> bool:
    """Whether more text cannot change the verdict, so that generation may stop."""
    if marks.has_ended(text):
        return True
    if kind == "text":
        return False
    text = marks.without_reasoning(text, prompt).lstrip()
    if len(marks.before_next_question(text)) < len(text):
        return True
    if kind == "math":  # a later box would count
        return False
    return answers.is_settled(text) if kind == "number" else choices.is_settled(text)


def is_open_ended(references: Sequence[str], kinds: Sequence[Kind]) -> bool:
    """Whether most references are free prose, which a good model would put in other words."""
    pairs = zip(references, kinds, strict=True)
    return 2 * sum(kind == "text" and texts.is_prose(final_answer(each)) for each, kind in pairs) > len(references)


def _judge_number(text: str, reference: str) -> Verdict:
    answer, expected = answers.answer_to(text, reference), answers.read_reference(reference)
    if answer.number == expected:
        return Verdict(True, answer.is_marked)
    if answer.number is None and answer.is_marked:  # a formula, such as 2^{10}
        return _judge_formula(marks.before_next_question(text), str(expected))
    return Verdict(False, False)


def _judge_formula(text: str, expected: str) -> Verdict:
    formula = formulas.read_formula(text)
    is_right = formulas.are_equivalent(formula.latex, expected)
    return Verdict(is_right, is_right and formula.is_marked)


def _can_read(reference: str, kind: Kind) -> bool:
    if kind == "number":
        try:
            answers.read_reference(reference)
        except InputError:
            return False
    if kind == "choice":
        return choices.read_choice(final_answer(reference)).letter is not None
    return kind != "math" or bool(formulas.read_formula(final_answer(reference)).latex)
