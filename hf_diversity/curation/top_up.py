"""Variants of a table's rows, as rows of that table. They are made only as far as they are asked for."""

from collections.abc import Iterator, Sequence
from typing import Any

from hf_diversity.circuits.expression import constant
from hf_diversity.core.options import InputError
from hf_diversity.curation.options import SelectOptions
from hf_diversity.curation.structures import Structures
from hf_diversity.data.columns import find_columns
from hf_diversity.data.duplicates import fingerprint, wording_of
from hf_diversity.data.families import SEED_HASH, VARIANT_OF
from hf_diversity.data.names import match_column
from hf_diversity.data.rewriting import cells_for
from hf_diversity.data.table import Row, Table, is_empty
from hf_diversity.structures.arithmetic import SOLUTIONS, label_of_problem
from hf_diversity.word_problems.by_rule import all_variants
from hf_diversity.word_problems.extraction import extract
from hf_diversity.word_problems.numerals import NUMERAL
from hf_diversity.word_problems.problems import Problem, problems_in
from hf_diversity.word_problems.variants import read_variants


class TopUp:
    """No variant repeats a prompt of the table, or one of the `banned` prompts."""

    def __init__(self, table: Table, structures: Structures, options: SelectOptions, banned: Sequence[str]) -> None:
        try:
            self.columns = find_columns(table, options)
        except InputError as error:
            raise InputError(f"top_up needs questions with worked solutions, but {error}") from None
        self.table, self.structures, self.options = table, structures, options
        self.problems = problems_in(table, options)
        self.given = None if options.variants is None else read_variants(options.variants, self.problems)
        self.wordings = set(map(wording_of, (*banned, *(problem.question for problem in self.problems))))
        self.label = match_column(table.columns, filter(None, [options.structure_column]))

    def variants_of(self, row: int) -> Iterator[tuple[str, Row]]:
        """Each variant's prompt and its cells. The others are empty, since its seed's might be false of it."""
        problem, (seed,) = self.problems[row], self.table.take([row]).rows
        shared = {self.label: seed[self.label]} if self.label else {}
        shared |= {VARIANT_OF: row, SEED_HASH: seed.get(SEED_HASH) or fingerprint(problem.question)}
        for variant in all_variants(problem, self.options.seed) if self.given is None else self.given.get(row, []):
            if wording_of(variant.question) in self.wordings or not self._keeps_structure(row, variant):
                continue
            cells = cells_for(*variant, seed, self.columns)
            if cells and (answer := self._answer(variant, seed)) is not None:
                self.wordings.add(wording_of(variant.question))
                yield variant.question, cells | answer | shared

    def _keeps_structure(self, row: int, variant: Problem) -> bool:
        """An LLM's variant may have been accepted in a looser form than this selection's."""
        if self.structures.origin != SOLUTIONS:
            return True
        return label_of_problem(*variant, self.options.form).structure == self.structures.labels[row].structure

    def _answer(self, variant: Problem, seed: Row) -> Row | None:
        """The variant's answer, written as its seed's is. None if it cannot be, as for a choice's letter."""
        column = self.columns.answer
        if column is None or is_empty(like := seed.get(column)):
            return {}
        if (circuit := extract(*variant).circuit) is None:
            return None
        value = circuit.value()
        text = constant(value).text.strip("()")
        cell: Any = None
        if isinstance(like, str) and (numerals := NUMERAL.findall(like)):
            cell = NUMERAL.sub(text, like) if len(numerals) == 1 and value >= 0 and "-" not in like else text
        elif isinstance(like, float):
            cell = float(value)
        elif type(like) is int and value.denominator == 1:
            cell = int(value)
        return None if cell is None else {column: cell}
