"""Give each row of a table a structure: from a function, a named column, an expression, or else a finder.

>>> rows = [{"expression": "1+2*3"}, {"expression": "4*5+6"}, {"expression": "7**8"}]
>>> assign_structures(Table(rows), StructureOptions()).groups
{'x+x*x': [0, 1]}
"""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hf_diversity.circuits.expression import Expression
from hf_diversity.core.options import InputError
from hf_diversity.core.parallel import map_chunks
from hf_diversity.curation.options import StructureOptions
from hf_diversity.curation.pool import Pool
from hf_diversity.curation.vectors import vectors_of, with_vectors
from hf_diversity.data.columns import find_columns
from hf_diversity.data.example import Example
from hf_diversity.data.formats import examples_in
from hf_diversity.data.names import find_column, listed, match_column
from hf_diversity.data.table import Row, Table, is_empty
from hf_diversity.structures.arithmetic import label_of_circuit, labels_of_expressions
from hf_diversity.structures.auto import Found, choose_finder
from hf_diversity.structures.finder import Label
from hf_diversity.word_problems.forms import Form

StructureFunction = Callable[[Row], Any]
"""Gives a row's structure: any label, an `Expression`, or None."""
GIVEN = "given"


@dataclass(frozen=True)
class Structures:
    examples: list[Example]
    labels: list[Label]
    kind: str
    """A finder's name, or `GIVEN` for a user's own labels."""
    origin: str
    """Where the structures come from, in words."""
    form: Form | None
    """None if they are not circuits."""
    found: Found | None = None

    @property
    def why(self) -> str | None:
        """Why `auto` chose this kind."""
        return self.found and self.found.why

    @cached_property
    def texts(self) -> list[str]:
        return [example.prompt for example in self.examples]

    @cached_property
    def of_rows(self) -> list[str | None]:
        return [label.structure for label in self.labels]

    @cached_property
    def groups(self) -> dict[str, list[int]]:
        """The indices of each structure's rows, commonest structure first."""
        groups = defaultdict(list)
        for index, structure in enumerate(self.of_rows):
            if structure is not None:
                groups[structure].append(index)
        return dict(sorted(groups.items(), key=lambda group: (-len(group[1]), group[0])))

    @cached_property
    def pool(self) -> Pool:
        return Pool(self.examples, self.of_rows)


def assign_structures(table: Table, options: StructureOptions, like: Structures | None = None) -> Structures:
    """A test set is labelled `like` its training set: by the finder that was fitted to that."""
    examples, form, found = examples_or_texts(table, options), options.form, like and like.found
    if callable(options.structure):
        labels, origin = [_label_of(options.structure(row), form) for row in table.rows], "your function"
    elif options.structure_column:
        column = find_column(table.columns, "structure_column", options.structure_column)
        labels, origin = [_label_of(cell, form) for cell in table.cells(column)], f"the column {column!r}"
    elif not found and (expression := _expression_column(table, options)):
        texts, origin = _texts_in(table, expression), f"the expressions in {expression!r}"
        labels = list(map_chunks(lambda chunk: labels_of_expressions(chunk, form), texts, "Finding structures"))
    else:
        rows = with_vectors(examples, table, options) if options.vector_source else _readable(examples, table, options)
        embed = vectors_of if options.vector_source else None
        found = found or choose_finder(rows, options.structure, form, embed, options.vector_source)
        is_arithmetic = found.kind == "arithmetic"
        return Structures(
            examples, found.label(rows), found.kind, found.finder.origin, form if is_arithmetic else None, found
        )
    depths = {label.depth is not None for label in labels if label.structure}
    return Structures(
        examples, labels, "arithmetic" if depths == {True} else GIVEN, origin, form if any(depths) else None
    )


def examples_or_texts(table: Table, options: StructureOptions) -> list[Example]:
    """Without a prompt, a row asks its expression, its text or all its cells."""
    columns = find_columns(table, options, required=False)
    if columns.prompt:
        return examples_in(table, columns, strict=False)
    if column := _expression_column(table, options) or match_column(table.columns, ["text"]):
        return [Example(text, "") for text in _texts_in(table, column)]
    return [Example(json.dumps(row, ensure_ascii=False, default=str), "") for row in table.rows]


def _readable(examples: list[Example], table: Table, options: StructureOptions) -> Sequence[Example]:
    if find_columns(table, options, required=False).prompt or match_column(table.columns, ["text", "expression"]):
        return examples
    raise InputError(
        f"{table.name} has no column that is named like a prompt; set prompt_column to one of "
        f"{listed(table.columns)}. Without prompts, set expression_column or structure_column"
    )


def _label_of(value: Any, form: Form) -> Label:
    if isinstance(value, Expression):
        return label_of_circuit(value, form)
    return Label(reason="its structure is empty") if is_empty(value) else Label(str(value).strip())


def _expression_column(table: Table, options: StructureOptions) -> str | None:
    if options.expression_column:
        return find_column(table.columns, "expression_column", options.expression_column)
    is_free = options.structure in ("auto", "arithmetic") or callable(options.structure)
    is_named = options.completion_column or options.answer_column
    return match_column(table.columns, ["expression"]) if is_free and not is_named else None


def _texts_in(table: Table, column: str) -> list[str]:
    return ["" if cell is None else str(cell) for cell in table.cells(column)]
