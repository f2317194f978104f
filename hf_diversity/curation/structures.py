"""Give each row a structure: from a function, a named column, an expression, or else its worked solution.

>>> rows = [{"expression": "1+2*3"}, {"expression": "4*5+6"}, {"expression": "7**8"}]
>>> assign_structures(Table(rows), StructureOptions()).groups
{'x+x*x': [0, 1]}
"""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from hf_diversity.circuits.expression import Expression, parse
from hf_diversity.core.options import InputError
from hf_diversity.curation.options import StructureOptions
from hf_diversity.data.columns import find_columns
from hf_diversity.data.formats import examples_in
from hf_diversity.data.names import find_column, listed, match_column
from hf_diversity.data.table import Row, Table
from hf_diversity.word_problems.extraction import extract
from hf_diversity.word_problems.forms import Form, structure_of
from hf_diversity.word_problems.problems import Problem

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
    """What each row asks: its whole prompt, else its expression, else all its cells."""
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
    table: Table, options: StructureOptions, structure: StructureFunction | None = None
) -> Structures:
    expression, problems = _expression_column(table, options), problems_or_texts(table, options)
    texts = [problem.question for problem in problems]
    if structure is not None:
        if not callable(structure):
            raise InputError(f"structure={structure!r:.40} is no function; name a column as structure_column")
        labels, origin = [_label_of(structure(row), options.form) for row in table.rows], "your function"
    elif options.structure_column:
        column = find_column(table.columns, "structure_column", options.structure_column)
        labels, origin = [_label_of(cell, options.form) for cell in table.cells(column)], f"the column {column!r}"
    elif expression:
        labels = list(map(partial(_label_of_expression, form=options.form), _texts_in(table, expression)))
        origin = f"the expressions in {expression!r}"
    elif find_columns(table, options, required=False).prompt or match_column(table.columns, ["text"]):
        labels = [label_of_problem(problem, options.form) for problem in problems]
        return Structures(labels, texts, "worked solutions", options.form, True)
    else:
        raise InputError(
            f"{table.name} has no column that is named like a prompt; set prompt_column to one of "
            f"{listed(table.columns)}. Without prompts, set expression_column or structure_column"
        )
    form = options.form if any(label.depth is not None for label in labels) else None
    return Structures(labels, texts, origin, form)


def problems_or_texts(table: Table, options: StructureOptions) -> list[Problem]:
    """Each row's prompt and completion. Without a prompt, a row asks its expression, its text or all its cells."""
    columns = find_columns(table, options, required=False)
    if columns.prompt:
        return [Problem(*example[:2]) for example in examples_in(table, columns, strict=False)]
    if column := _expression_column(table, options) or match_column(table.columns, ["text"]):
        return [Problem(text, "") for text in _texts_in(table, column)]
    return [Problem(json.dumps(row, ensure_ascii=False, default=str), "") for row in table.rows]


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


def _expression_column(table: Table, options: StructureOptions) -> str | None:
    if options.expression_column:
        return find_column(table.columns, "expression_column", options.expression_column)
    return None if options.completion_column or options.answer_column else match_column(table.columns, ["expression"])


def _texts_in(table: Table, column: str) -> list[str]:
    return ["" if cell is None else str(cell) for cell in table.cells(column)]
