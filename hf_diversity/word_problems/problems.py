"""A word problem, and when two questions have one template."""

from typing import NamedTuple

from hf_diversity.circuits.expression import Number, constant
from hf_diversity.data.columns import find_columns
from hf_diversity.data.duplicates import wording_of
from hf_diversity.data.formats import examples_in
from hf_diversity.data.options import ColumnOptions
from hf_diversity.data.tables import Source, read_table
from hf_diversity.word_problems.names import without_names
from hf_diversity.word_problems.numerals import NUMERAL


class Problem(NamedTuple):
    question: str
    solution: str


def problems_in(source: Source, options: ColumnOptions) -> list[Problem]:
    """Each example's prompt and completion. A missing cell is empty text."""
    table = read_table(source, options.split, options)
    examples = examples_in(table, find_columns(table, options), strict=False)
    return [Problem(example.prompt, example.completion) for example in examples]


def template_of(question: str) -> str:
    """As `wording_of`, but equal also for questions that differ in their digits and in common first names."""
    return wording_of(NUMERAL.sub("0", without_names(question)))


def with_final_line(working: str, answer: Number) -> str:
    """GSM8K's way to end a solution."""
    return f"{working.rstrip()}\n#### {constant(answer).text.strip('()')}"
