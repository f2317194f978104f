"""A word problem, the columns that hold it, and when two questions count as the same."""

import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple

from hf_diversity.circuits.expression import Number, constant
from hf_diversity.data.tables import Row, column_names, find_column
from hf_diversity.word_problems.names import without_names
from hf_diversity.word_problems.numerals import NUMERAL
from hf_diversity.word_problems.options import ColumnOptions

QUESTION_COLUMNS = ("question", "problem", "prompt", "instruction", "input")
ANSWER_COLUMNS = ("solution", "answer", "completion", "response", "output")
_TOKEN = re.compile(r"\w+|[-+*/×÷%()]|\.(?=\d)")


class Problem(NamedTuple):
    question: str
    solution: str


def problem_columns(rows: Sequence[Row], options: ColumnOptions) -> tuple[str, str]:
    columns = column_names(rows)
    return (
        find_column(columns, "question_column", options.question_column, QUESTION_COLUMNS),
        find_column(columns, "answer_column", options.answer_column, ANSWER_COLUMNS),
    )


def problems_in(rows: Sequence[Row], options: ColumnOptions) -> list[Problem]:
    question, answer = problem_columns(rows, options)
    return list(map(Problem, texts_in(rows, question), texts_in(rows, answer)))


def texts_in(rows: Sequence[Row], column: str) -> list[str]:
    """A missing cell is empty text."""
    return ["" if (cell := row.get(column)) is None else str(cell) for row in rows]


def wording_of(question: str) -> str:
    """Equal for questions that differ only in letter case, spacing and punctuation."""
    return " ".join(_TOKEN.findall(question.casefold()))


def template_of(question: str) -> str:
    """Equal also for questions that differ in their digits and in common first names."""
    return wording_of(NUMERAL.sub("0", without_names(question)))


def fingerprint(question: str) -> str:
    return hashlib.sha256(wording_of(question).encode()).hexdigest()[:16]


def with_final_line(working: str, answer: Number) -> str:
    """GSM8K's way to end a solution."""
    return f"{working.rstrip()}\n#### {constant(answer).text.strip('()')}"
