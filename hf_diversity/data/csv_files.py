"""Rows of cells as spreadsheets save them: CSV with commas, semicolons or tabs, and Excel's sheets.

A spreadsheet runs a cell that starts with = + - or @. So we write an apostrophe before such a cell, unless it is a
plain number, and take it off again when we read one.
"""

import contextlib
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from hf_diversity.core.options import InputError
from hf_diversity.data.names import USUAL, loose
from hf_diversity.data.notes import note
from hf_diversity.data.options import DataOptions

DELIMITERS = "\t;,"  # on a tie the first wins, since prose is full of commas
MAX_TITLE_ROWS, SAMPLE_ROWS = 10, 100
_FORMULA = re.compile(r"(?![-+][\d.,]+$)'*\s*[-+=@]")
_NO_NAME = re.compile(r"^[-+]?[\d.,]+$|[.?!。？]$|(\S+\s+){4}|.{60}")

Record = tuple[int, list[str]]
"""A row's first line, and its cells."""


def write_csv(lines: Iterable[Iterable[Any]], tabs: bool = False) -> str:
    """Every cell is quoted, so that a program which expects another delimiter finds no formula inside a cell."""
    stream = io.StringIO()
    writer = csv.writer(stream, delimiter="\t" if tabs else ",", quoting=csv.QUOTE_ALL)
    writer.writerows(map(_guarded, cells) for cells in lines)
    return stream.getvalue()


def read_csv(name: str, text: str, options: DataOptions) -> list[dict[str, Any]]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    delimiter = max(DELIMITERS, key=lambda delimiter: _fit(text[:1_000_000], delimiter, options))
    is_spaced = bool(re.match(rf"\s*[^\n{delimiter}\"]+({delimiter} [^\n{delimiter}]+)+\n", text))  # as in `a, b, c`
    try:
        return rows_under_header(name, _records(text, delimiter, skipinitialspace=is_spaced), options)
    except csv.Error as error:
        if delimiter == "\t":  # most TSV files quote nothing, so a quotation mark is part of its cell
            with contextlib.suppress(InputError, csv.Error):
                return rows_under_header(name, _records(text, delimiter, quotechar=None), options)
        raise InputError(f"{name}, {error}; mend that row") from None


def rows_under_header(name: str, records: Iterable[Record], options: DataOptions) -> list[dict[str, Any]]:
    """Blank rows and a title are passed over. Every other row has a cell for each column."""
    records = (record for record in records if "".join(record[1]).strip())
    top = list(itertools.islice(records, MAX_TITLE_ROWS + 1))
    if not top:
        return []
    start = _first_row([cells for _, cells in top], options)
    for line, cells in top[:start]:
        note(f"{name}, line {line}: passing over the title {' '.join(cells).strip()!r:.60}")
    first_line, first = top[start]
    names, has_header = _names(name, first, options)
    if repeated := [column for column, count in Counter(names).items() if count > 1]:
        raise InputError(f"{name}, line {first_line}, names the column {repeated[0]!r} twice; rename one")
    rows = []
    for line, cells in itertools.chain(top[start + has_header :], records):
        if len(cells) < len(names) or any(cells[len(names) :]):
            raise InputError(
                f"{name}, line {line}, has {len(cells)} cells, but line {first_line} has {len(names)}; "
                "put quotes around a cell that holds the delimiter, and remove any line that is not a row"
            )
        rows.append(dict(zip(names, map(_unguarded, cells), strict=False)))
    for column in (column for column, cell in zip(names, first, strict=True) if not cell.strip()):
        if not any(row[column] for row in rows):  # a delimiter at the end of each line makes no column
            for row in rows:
                del row[column]
    return rows


def _first_row(top: Sequence[list[str]], options: DataOptions) -> int:
    """The row that names the columns, or else the first that is no title. A title fills only its first cell."""
    named = (place for place, cells in enumerate(top) if _num_known(cells, options) > 1)
    wide = (place for place, cells in enumerate(top) if any(cells[1:]) or _num_known(cells, options))
    return next(itertools.chain(named, wide), 0)


def _num_known(cells: Sequence[str], options: DataOptions) -> int:
    return len(set(map(loose, cells)) & (USUAL | set(map(loose, options.named_columns))))


def _names(name: str, first: list[str], options: DataOptions) -> tuple[list[str], bool]:
    """The columns' names, and whether the first row is a header."""
    names = [_unguarded(cell).strip() or f"column_{place}" for place, cell in enumerate(first, 1)]
    if options.column_names:
        given = [column.strip() for column in options.column_names.split(",")]
        if len(given) != len(first) or not all(given):
            raise InputError(f"column_names={','.join(given)} must name each of the {len(first)} columns of {name}")
        return given, list(map(loose, given)) == list(map(loose, names)) or USUAL.issuperset(map(loose, names))
    is_numbered = first == list(map(str, range(len(first))))  # as pandas heads columns that have no names
    if is_numbered or _num_known(first, options) or not any(map(_NO_NAME.search, names)):
        return names, True
    note(f"{name} has no header, so its columns are column_1, column_2 and so on; --column_names gives others")
    return [f"column_{place}" for place in range(1, len(first) + 1)], False


def _fit(text: str, delimiter: str, options: DataOptions) -> tuple[int, bool, int]:
    """How well a delimiter reads the first rows: the known names it finds, and the rows as wide as the header."""
    records = csv.reader(io.StringIO(text), delimiter=delimiter)
    rows = list(itertools.islice((cells for cells in records if "".join(cells).strip()), SAMPLE_ROWS)) or [[]]
    first, *rest = rows[_first_row(rows[: MAX_TITLE_ROWS + 1], options) :]
    num_fitting = sum(len(cells) == len(first) for cells in rest)
    return _num_known(first, options), len(first) > 1 and 2 * num_fitting >= len(rest), 2 * num_fitting - len(rows)


def _records(text: str, delimiter: str, **dialect: Any) -> Iterator[Record]:
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True, **dialect), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {line}, has a stray or unclosed quote ({error})") from None


def _guarded(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell
