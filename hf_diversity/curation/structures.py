"""Give each row a structure: from a function, a named column, an expression, or else its worked solution.

>>> rows = [{"expression": "1+2*3"}, {"expression": "4*5+6"}, {"expression": "7**8"}]
>>> assign_structures(rows, StructureOptions()).groups
{'x+x*x': [0, 1]}
"""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from hf_diversity.circuits.expression import Expression, parse
from hf_diversity.core.options import InputError
from hf_diversity.curation.options import StructureOptions
from hf_diversity.data.tables import Row, column_names, find_column, match_column
from hf_diversity.word_problems.extraction import extract
from hf_diversity.word_problems.forms import Form, structure_of
from hf_diversity.word_problems.problems import QUESTION_COLUMNS, Problem, problems_in, texts_in

StructureFunction = Callable[[Row], Any]
"""Gives a row's structure: any label, an `Expression`, or None."""


class Label(NamedTuple):
    """A row's structure and the depth of its circuit, or else the reason why it has no structure."""

    structure: str | None = None
    depth: int | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Structures:
    labels: list[Label]
    texts: list[str]
    """What each row asks: its question, else its expression, else all its cells."""
    origin: str
    """Where the structures come from, in words."""
    form: Form | None
    """None if they are labels and not circuits."""
    from_solutions: bool = False

    @cached_property
    def groups(self) -> dict[str, list[int]]:
        """The indices of each structure's rows, commonest structure first."""
        groups = defaultdict(list)
        for index, label in enumerate(self.labels):
            if label.structure is not None:
                groups[label.structure].append(index)
        return dict(sorted(groups.items(), key=lambda group: (-len(group[1]), group[0])))


def assign_structures(
    rows: Sequence[Row], options: StructureOptions, structure: StructureFunction | None = None
) -> Structures:
    columns = column_names(rows)
    expression = None if options.answer_column else match_column(columns, ["expression"])
    if options.expression_column:
        expression = find_column(columns, "expression_column", options.expression_column)
    if structure is not None:
        if not callable(structure):
            raise InputError(f"structure={structure!r:.40} is no function; name a column as structure_column")
        labels, origin = [_label_of(structure(row), options.form) for row in rows], "your function"
    elif options.structure_column:
        column = find_column(columns, "structure_column", options.structure_column)
        labels, origin = [_label_of(row.get(column), options.form) for row in rows], f"the column {column!r}"
    elif expression:
        labels = list(map(partial(_label_of_expression, form=options.form), texts_in(rows, expression)))
        origin = f"the expressions in {expression!r}"
    else:
        try:
            problems = problems_in(rows, options)
        except InputError as error:
            raise InputError(f"{error}. Without worked solutions, set expression_column or structure_column") from None
        labels = [label_of_problem(problem, options.form) for problem in problems]
        return Structures(labels, [problem.question for problem in problems], "worked solutions", options.form, True)
    form = options.form if any(label.depth is not None for label in labels) else None
    return Structures(labels, _texts(rows, options, expression), origin, form)


def label_of_problem(problem: Problem, form: Form) -> Label:
    circuit, _, reason = extract(*problem)
    return Label(reason=str(reason)) if circuit is None else _label_of(circuit, form)


def _label_of_expression(text: str, form: Form) -> Label:
    try:
        circuit = parse(text)
        if "x" not in circuit.text:
            circuit.value()
    except InputError:
        return Label(reason="the expression is not arithmetic with + - * /, is too large, or divides by zero")
    return _label_of(circuit, form)


def _label_of(value: Any, form: Form) -> Label:
    if isinstance(value, Expression):
        return Label(structure_of(value, form), value.depth)
    is_missing = value is None or str(value).strip() == "" or (isinstance(value, float) and value != value)
    return Label(reason="its structure is empty") if is_missing else Label(str(value).strip())


def _texts(rows: Sequence[Row], options: StructureOptions, expression: str | None) -> list[str]:
    columns = column_names(rows)
    if options.question_column:
        return texts_in(rows, find_column(columns, "question_column", options.question_column))
    if column := match_column(columns, QUESTION_COLUMNS) or expression or match_column(columns, ["text"]):
        return texts_in(rows, column)
    return [json.dumps(row, ensure_ascii=False, default=str) for row in rows]
