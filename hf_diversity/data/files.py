"""Reading and writing one file, in the format that its suffix names. Text is UTF-8."""

import gzip
import io
import zlib
from pathlib import Path
from typing import Any

from hf_diversity.core.options import InputError
from hf_diversity.data.csv_files import read_csv, rows_under_header, write_csv
from hf_diversity.data.json_files import WHOLE, read_json, to_json
from hf_diversity.data.options import DataOptions
from hf_diversity.data.table import Row, Table

TEXT = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
EXCEL = (".xlsx", ".xlsm", ".xls", ".ods")
WRITTEN = (*TEXT, ".parquet", *(f"{suffix}.gz" for suffix in TEXT))
READ = (*WRITTEN, ".arrow", *EXCEL)


def suffix_of(path: Path, known: tuple[str, ...] = READ) -> str | None:
    return next((suffix for suffix in known if path.name.lower().endswith(suffix)), None)


def format_of(path: Path, known: tuple[str, ...]) -> str:
    if suffix := suffix_of(path, known):
        return suffix
    plain = ", ".join(suffix for suffix in known if not suffix.endswith(".gz"))
    raise InputError(f"the name {str(path)!r} does not say its format; end it in {plain}")


def read_file(path: Path, options: DataOptions) -> dict[str, Table]:
    """The file's splits. Most files have only the one that is named `WHOLE`."""
    suffix, name = format_of(path, READ), str(path)
    if suffix in (".parquet", ".arrow"):
        return {WHOLE: Table(_read_arrow(path, suffix), name)}
    if suffix in EXCEL:
        splits = _read_excel(path, options)
    elif suffix.startswith((".csv", ".tsv")):
        splits = {WHOLE: read_csv(name, _read_text(path, suffix), options)}
    else:
        splits = read_json(name, _read_text(path, suffix), lines=suffix.removesuffix(".gz") != ".json")
    return {split: Table(rows, f"{name} ({split})" if split else name) for split, rows in splits.items()}


def encode(table: Table, suffix: str) -> bytes:
    if suffix.endswith(".gz"):
        return gzip.compress(encode(table, suffix.removesuffix(".gz")), mtime=0)
    if suffix == ".parquet":
        from pyarrow import parquet

        parquet.write_table(table.to_arrow(), buffer := io.BytesIO())
        return buffer.getvalue()
    if suffix in (".csv", ".tsv"):
        cells = ([_as_cell(row.get(name)) for name in table.columns] for row in table.rows)
        text = write_csv([table.columns, *cells], tabs=suffix == ".tsv")
    else:
        lines = [to_json(row) for row in table.rows]
        text = "[\n" + ",\n".join(lines) + "\n]\n" if suffix == ".json" else "".join(line + "\n" for line in lines)
    return text.encode(errors="backslashreplace")


def _read_text(path: Path, suffix: str) -> str:
    try:
        with (gzip.open if suffix.endswith(".gz") else open)(path, "rt", encoding="utf-8-sig") as file:
            return file.read()
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{path}, line {line}, is not UTF-8 text; save the file as UTF-8") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file ({error}); compress or download it again") from None


def _read_arrow(path: Path, suffix: str) -> Any:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        table = parquet.ParquetFile(path).read() if suffix == ".parquet" else pa.ipc.open_stream(path).read_all()
        table.validate(full=True)
        return table
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path} is not a whole {suffix[1:].title()} file ({error}); export it again") from None


def _read_excel(path: Path, options: DataOptions) -> dict[str, list[Row]]:
    """Each sheet that is not empty is a split."""
    import python_calamine as calamine

    try:
        with calamine.CalamineWorkbook.from_path(path) as book:
            sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names}
    except calamine.CalamineError as error:
        raise InputError(f"{path} is not a whole spreadsheet ({error}); save it again") from None
    splits = {}
    for name, sheet in sheets.items():
        if sheet.start is not None:
            records = enumerate((list(map(_cell_text, cells)) for cells in sheet.to_python()), sheet.start[0] + 1)
            splits[name] = rows_under_header(f"{path} ({name})", records, options)
    return splits if len(splits) > 1 else {WHOLE: next(iter(splits.values()), [])}


def _cell_text(value: Any) -> str:
    """As a spreadsheet shows it: every number is stored as a float, and has 15 digits."""
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def _as_cell(value: Any) -> Any:
    return to_json(value) if isinstance(value, list | dict | bytes) else value
