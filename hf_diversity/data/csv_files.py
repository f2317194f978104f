"""CSV as spreadsheets save it: with commas, semicolons or tabs, and with blank rows or a title.

A spreadsheet runs a cell that starts with = + - or @. So we write an apostrophe before such a cell, unless it is a
plain number, and take it off again when we read one.
"""

import csv
import io
import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from hf_diversity.core.options import InputError

DELIMITERS = "\t;,"  # on a tie the first wins, since prose is full of commas
_FORMULA = re.compile(r"(?![-+][\d.,]+$)'*\s*[-+=@]")
_log = logging.getLogger(__name__)


def write_csv(lines: Iterable[Iterable[Any]], tabs: bool = False) -> str:
    """Every cell is quoted, so that a program which expects another delimiter finds no formula inside a cell."""
    stream = io.StringIO()
    writer = csv.writer(stream, delimiter="\t" if tabs else ",", quoting=csv.QUOTE_ALL)
    writer.writerows(map(_guarded, cells) for cells in lines)
    return stream.getvalue()


def read_csv(path: Path, text: str) -> list[dict[str, Any]]:
    """The header is the first line with several names. Lines of one cell above it are a title."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    delimiter = max(DELIMITERS, key=lambda delimiter: _regularity(text, delimiter))
    is_wide = _regularity(text, delimiter) > 0
    records = _records(path, text, delimiter if is_wide else ",")
    for header_line, cells in records:
        if not is_wide or sum(bool(cell.strip()) for cell in cells) > 1:
            break
        _log.warning("%s, line %d: passing over the title %.60r", path, header_line, "".join(cells))
    else:
        return []
    names = [_unguarded(cell).strip() or f"column_{place}" for place, cell in enumerate(cells, 1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path}, line {header_line}, names the column {repeated[0]!r} twice; rename one")
    rows = []
    for line, cells in records:
        if len(cells) < len(names) or any(cells[len(names) :]):
            raise InputError(
                f"{path}, line {line}, has {len(cells)} cells, but the header on line {header_line} has {len(names)}; "
                "put quotes around a cell that holds the delimiter, and remove any line that is not a row"
            )
        rows.append(dict(zip(names, map(_unguarded, cells), strict=False)))
    return rows


def _regularity(text: str, delimiter: str) -> int:
    """How many of the first rows this delimiter cuts into the same number of cells, which is two or more."""
    records = itertools.islice(csv.reader(io.StringIO(text), delimiter=delimiter), 100)
    return max(Counter(len(cells) for cells in records if len(cells) > 1).values(), default=0)


def _records(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with its first line."""
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True), 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}, has a stray or unclosed quote ({error}); mend that row") from None


def _guarded(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell
