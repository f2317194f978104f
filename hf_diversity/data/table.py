"""A table in memory."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from hf_diversity.core.options import InputError

if TYPE_CHECKING:
    import datasets
    import pyarrow as pa

Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Table:
    """Columns that have types stay in Arrow. JSON's rows stay as parsed: Arrow would turn 7 beside 0.5 into 7.0."""

    content: "list[Row] | pa.Table"
    name: str = "the dataset"

    def __len__(self) -> int:
        return len(self.content)

    @cached_property
    def columns(self) -> list[str]:
        if isinstance(self.content, list):
            return list(dict.fromkeys(itertools.chain.from_iterable(self.content)))
        return self.content.column_names

    @cached_property
    def rows(self) -> list[Row]:
        return self.content if isinstance(self.content, list) else self.content.to_pylist(maps_as_pydicts="lossy")

    def cells(self, column: str) -> list[Any]:
        """A missing cell is None."""
        if isinstance(self.content, list):
            return [row.get(column) for row in self.content]
        return self.content[column].to_pylist(maps_as_pydicts="lossy")

    def take(self, indices: Iterable[int | None]) -> "Table":
        """None takes a row of empty cells."""
        if isinstance(self.content, list):
            blank = dict.fromkeys(self.columns)
            return Table([blank if index is None else self.content[index] for index in indices], self.name)
        import pyarrow as pa

        places, schema = pa.array(indices, pa.int64()), self.content.schema
        unviewed = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}  # Arrow takes no views
        columns = [
            column.cast(unviewed.get(str(column.type), column.type)).take(places).cast(column.type)
            for column in self.content.columns
        ]
        fields = [field.with_nullable(field.nullable or bool(places.null_count)) for field in schema]
        return Table(pa.table(columns, schema=pa.schema(fields, schema.metadata)), self.name)

    def with_column(self, name: str, cells: Sequence[Any]) -> "Table":
        """A column that is replaced keeps its type, if that holds the new cells."""
        if isinstance(self.content, list):
            return Table([row | {name: cell} for row, cell in zip(self.content, cells, strict=True)], self.name)
        import pyarrow as pa

        if name not in self.columns:
            return Table(self.content.append_column(name, _arrow_column(name, cells)), self.name)
        try:
            column = pa.array(cells, self.content[name].type)
        except (pa.ArrowException, OverflowError):
            column = _arrow_column(name, cells)
        return Table(self.content.set_column(self.columns.index(name), name, column), self.name)

    def sample(self, size: int = 1_000) -> "Table":
        """Rows from all over the table, evenly spaced."""
        return self if len(self) <= size else self.take(place * len(self) // size for place in range(size))

    def row_sizes(self) -> Iterable[int]:
        """The number of characters in each row's cells of text."""
        if isinstance(self.content, list):
            return (sum([len(cell) for cell in row.values() if isinstance(cell, str)]) for row in self.content)
        from pyarrow import compute

        texts = (column for column in self.content.columns if str(column.type) in ("string", "large_string"))
        lengths = [compute.utf8_length(column).to_pylist() for column in texts]
        return (sum(filter(None, sizes)) for sizes in zip(*lengths, strict=True))

    def to_arrow(self) -> "pa.Table":
        """A column that mixes numbers with text becomes text."""
        import pyarrow as pa

        if not isinstance(self.content, list):
            return self.content
        return pa.table({name: _arrow_column(name, self.cells(name)) for name in self.columns})

    def to_dataset(self) -> "datasets.Dataset":
        import datasets

        try:
            return datasets.Dataset(self.to_arrow())
        except (ValueError, NotImplementedError) as error:
            raise InputError(f"a Dataset cannot hold {self.name} ({error}); use the command, with Parquet") from None


def _arrow_column(name: str, values: Sequence[Any]) -> "pa.Array":
    import pyarrow as pa

    if any(isinstance(value, str) for value in values):
        values = [str(value) if isinstance(value, int | float) else value for value in values]
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise InputError(f"column {name!r} cannot be stored ({error}); give its values one type") from None


def is_empty(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell or cell.isspace()
    return cell is None or (isinstance(cell, float) and cell != cell)
