"""The circuit dataset, as Arrow tables.

All rows of a structure differ only in their numbers, and so do their traces. Each structure therefore gets format
strings, such as `%s*(%s*%s+%s)`; NumPy computes the numbers for a batch of rows, and one `%` writes the whole batch.
"""

import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Int, Shaped

from hf_diversity.circuits.expression import BLANK, Expression, as_operand, constant
from hf_diversity.circuits.options import MAX_VALUE_DIGITS, CircuitOptions
from hf_diversity.circuits.plan import SplitPlan, plan_splits
from hf_diversity.circuits.traces import write_completion, write_prompt
from hf_diversity.core.seeds import stream

_ROWS_PER_BATCH = 10_000
_FIELD = "%s"
_SEPARATOR = "\0"

_Fields = tuple[Shaped[np.ndarray, "row column"], Bool[np.ndarray, "row column"]]  # numbers, and which are written


def circuit_splits(options: CircuitOptions) -> dict[str, pa.Table]:
    """`train`, `test_id` and `test_ood`, each in shuffled order."""
    plans = plan_splits(options)
    return {name: SplitRows(name, plan, options).table(0, plan.num_rows) for name, plan in plans.items()}


def circuit_schema(options: CircuitOptions) -> pa.Schema:
    return pa.schema(
        {
            "expression": pa.string(),
            "structure": pa.string(),
            "components": pa.list_(pa.string()),
            "value": pa.int64() if _fits_int64(options) else pa.decimal256(MAX_VALUE_DIGITS, 0),
            "label": pa.int64(),
            "prompt": pa.string(),
            "completion": pa.string(),
        }
    )


class SplitRows:
    """The rows of one split. Only the operands are held whole; text is written for the rows that are asked for."""

    def __init__(self, name: str, plan: SplitPlan, options: CircuitOptions) -> None:
        self._layout, self._options = plan.layout, options
        self._structures, self._operands = plan.realizer.realize(plan.quotas, plan.skipped)
        self._order = stream(options.seed, "circuits", "row order", name).permutation(plan.num_rows)
        self._texts = pa.array([structure.text for structure in plan.structures])
        self._components = pa.array(
            [[part.text for part in structure.parts(options.component_depth)] for structure in plan.structures]
        )
        self._expression_formats = [_format_string(structure) for structure in plan.structures]
        self._completion_formats = [
            write_completion(options.trace_style, list(map(_format_string, structure.steps())), options.modulus, _FIELD)
            for structure in plan.structures
        ]

    def table(self, start: int, stop: int) -> pa.Table:
        batches = np.split(self._order[start:stop], range(_ROWS_PER_BATCH, stop - start, _ROWS_PER_BATCH))
        return pa.Table.from_batches([self._write(self._structures[rows], self._operands[rows]) for rows in batches])

    def _write(self, structures: Int[np.ndarray, " row"], operands: Int[np.ndarray, "row column"]) -> pa.RecordBatch:
        layout, options = self._layout, self._options
        steps = list(layout.reduce(structures, operands.astype(np.int64 if _fits_int64(options) else object)))
        values = steps[-1][:, 0]
        labels = (values % options.modulus).astype(np.int64)
        expressions = _fill(self._expression_formats, structures, [(operands, layout.written(structures, 0))])

        if options.trace_style == "compact":
            inner, closing = [numbers % options.modulus for numbers in steps[:-1]], [labels]
        else:
            inner, closing = list(map(_bracket_negatives, steps[:-1])), [values, values, labels]
        fields = [(numbers, layout.written(structures, step)) for step, numbers in enumerate(inner, 1)]
        fields.append((np.column_stack(closing), np.ones((len(values), len(closing)), bool)))
        columns = [
            expressions,
            self._texts.take(structures),
            self._components.take(structures),
            values,
            labels,
            [write_prompt(options.trace_style, expression) for expression in expressions],
            _fill(self._completion_formats, structures, fields),
        ]
        return pa.record_batch(columns, schema=circuit_schema(options))


def _fits_int64(options: CircuitOptions) -> bool:
    return options.largest_value < 2**63


def _format_string(structure: Expression) -> str:
    return structure.text.replace(BLANK.text, _FIELD)


def _bracket_negatives(numbers: Shaped[np.ndarray, "row column"]) -> Shaped[np.ndarray, "row column"]:
    negative = numbers < 0
    if not negative.any():
        return numbers
    distinct, places = np.unique(numbers[negative], return_inverse=True)
    texts = numbers.astype(object)
    texts[negative] = np.array([as_operand(constant(number)) for number in distinct.tolist()], object)[places]
    return texts


def _fill(formats: list[str], structures: Int[np.ndarray, " row"], fields: list[_Fields]) -> list[str]:
    """Each row's format string, filled with the numbers that `fields` marks as written."""
    numbers, written = map(np.hstack, zip(*fields, strict=True))
    batch_format = _SEPARATOR.join([formats[structure] for structure in structures.tolist()])
    return (batch_format % tuple(numbers[written].tolist())).split(_SEPARATOR)
