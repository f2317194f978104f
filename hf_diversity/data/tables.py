"""Tables as users have them: JSONL, JSON, CSV and Parquet files, folders of them, Hub ids and `Dataset` objects.

`read_rows` gives plain dictionaries and starts fast; `read_table` gives a `datasets.Dataset`. Text is UTF-8. A row that
cannot be read stops the reading and is named by its line. The cells of a CSV file stay text.
"""

import io
import itertools
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from hf_diversity.core.files import write_file
from hf_diversity.core.options import InputError, unknown
from hf_diversity.data.csv_files import read_csv, write_csv

if TYPE_CHECKING:
    import datasets
    import pyarrow as pa

Row = dict[str, Any]
Source: TypeAlias = "str | os.PathLike[str] | datasets.Dataset | datasets.DatasetDict | Sequence[Row]"

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
MAX_ROW_SIZE = 1_000_000  # characters
DEFAULT_CONFIGS = {"openai/gsm8k": "main"}
_HUB_ID = re.compile(r"[\w-][\w.-]*/[\w-][\w.-]*(:[\w.-]+)?")


def read_rows(source: Source, split: str = "train") -> list[Row]:
    """`split` chooses within a Hub dataset, a `DatasetDict`, or a folder with files such as train.jsonl."""
    if isinstance(source, list | tuple):
        rows = [_checked(row, f"row {index}") for index, row in enumerate(source)]
    elif path := local_file(source, split):
        rows = _read_file(path, split)
    else:
        rows = _load(source, split).to_list()
    if not rows:
        raise InputError(f"{name_of(source)} has no rows")
    for index, row in enumerate(rows):
        if (size := sum(len(cell) for cell in row.values() if isinstance(cell, str))) > MAX_ROW_SIZE:
            raise InputError(
                f"{name_of(source)}, row {index}, has {size:,} characters, and the limit is {MAX_ROW_SIZE:,}; "
                "shorten it, or look for an unclosed quote"
            )
    return rows


def read_table(source: Source, split: str = "train") -> "datasets.Dataset":
    """As `read_rows`. A column that mixes numbers with text becomes text."""
    if isinstance(source, list | tuple) or local_file(source, split):
        return as_dataset(read_rows(source, split))
    return _load(source, split)


def as_dataset(rows: Sequence[Row]) -> "datasets.Dataset":
    import datasets

    return datasets.Dataset(as_arrow(rows))


def as_arrow(rows: Sequence[Row]) -> "pa.Table":
    import pyarrow as pa

    columns = {}
    for name in column_names(rows):
        values = [row.get(name) for row in rows]
        if any(isinstance(value, str) for value in values):
            values = [str(value) if isinstance(value, int | float) else value for value in values]
        try:
            columns[name] = pa.array(values)
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            raise InputError(f"column {name!r} cannot be stored ({error}); give its values one type") from None
    return pa.table(columns)


def column_names(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(itertools.chain.from_iterable(rows)))


def find_column(columns: Iterable[str], option: str, given: str | None, usual: Sequence[str] = ()) -> str:
    """The column that the user has `given` as `option`, or else the first of the `usual` names, in any letter case."""
    columns = list(columns)
    if name := match_column(columns, [given] if given else usual):
        return name
    wanted = " or ".join(map(repr, [given] if given else usual))
    raise InputError(f"there is no column {wanted}; set {option} to one of {str(columns)[1:-1]:.300}")


def match_column(columns: Sequence[str], names: Iterable[str]) -> str | None:
    """As `find_column`, for a column that may be absent."""
    loosely = {_loose(column): column for column in reversed(columns)}
    return next((name if name in columns else loosely[_loose(name)] for name in names if _loose(name) in loosely), None)


def local_file(source: Source, split: str = "train") -> Path | None:
    """The file that holds the split, or None if the source is for `datasets` to load."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source).expanduser()
    if path.is_dir():
        return next((file for suffix in SUFFIXES if (file := path / f"{split}{suffix}").is_file()), None)
    if path.exists():
        return path
    if isinstance(source, str) and _HUB_ID.fullmatch(source) and path.suffix.lower() not in SUFFIXES:
        return None
    raise InputError(f"there is no file {str(source)!r}; give a path, or a Hub id such as openai/gsm8k")


def name_of(source: Source) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else "the dataset"


def check_output(path: Path, overwrite: bool = True, source: Path | None = None) -> None:
    """Refuse, before any work is done, a name that `write_rows` cannot write or that is the `source`'s."""
    _suffix(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder; give the name of a file")
    if path.exists() and source and path.samefile(source):
        raise InputError(f"{path} is the input; choose another output")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists; choose another output, or pass --overwrite")


def write_rows(path: str | Path, rows: Sequence[Row], overwrite: bool = False) -> None:
    """Write atomically, in the format that the suffix names. A file that already holds these rows is no obstacle."""
    path = Path(path)
    content = _encode(rows, _suffix(path))
    check_output(path, overwrite or (path.is_file() and path.read_bytes() == content))
    write_file(path, content)


def _load(source: Any, split: str) -> "datasets.Dataset":
    import datasets

    if isinstance(source, datasets.Dataset):
        return source.with_format(None)
    if isinstance(source, datasets.DatasetDict):
        if split not in source:
            raise unknown("split", split, source)
        return source[split].with_format(None)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"cannot read a {type(source).__name__}; give a path, a Hub id, a Dataset or a list of rows")
    name, _, config = (str(source), "", "") if Path(source).exists() else str(source).partition(":")
    try:
        return datasets.load_dataset(name, config or DEFAULT_CONFIGS.get(name), split=split)
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        raise InputError(
            f"cannot load the split {split!r} of {source} ({' '.join(str(error).split()):.300}); "
            "give a local file, or a Hub id as OWNER/NAME or OWNER/NAME:CONFIG"
        ) from None


def _read_file(path: Path, split: str) -> list[Row]:
    suffix = _suffix(path)
    if suffix == ".parquet":
        return _read_parquet(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise InputError(f"{path}, line {line}, is not UTF-8 text; save the file as UTF-8") from None
    if suffix in (".csv", ".tsv"):
        return read_csv(path, text)
    if suffix == ".json" and not re.match(r"\s*\{.*\}[ \t]*\n\s*\{", text):  # `Dataset.to_json` writes lines
        return _rows_in(_parse_json(path, text), path, split)
    lines = ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())
    return [_checked(_parse_json(path, line, number), f"{path}, line {number},") for number, line in lines]


def _read_parquet(path: Path) -> list[Row]:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        return parquet.ParquetFile(path).read().to_pylist()
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{path} is not a whole Parquet file ({error}); export it again") from None


def _parse_json(path: Path, text: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise InputError(f"{path}, {place}, is not valid JSON ({error.msg}); mend or remove that row") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}, line {first_line}, is nested too deeply or holds too long a number") from None


def _rows_in(document: Any, path: Path, split: str) -> list[Row]:
    """A list of rows; or an object that holds such a list, holds columns, or is the only row."""
    if isinstance(document, dict):
        lists = {name: value for name, value in document.items() if isinstance(value, list)}
        tables = {name: value for name, value in lists.items() if value and isinstance(value[0], dict)}
        if len(tables) > 1 and split not in tables:
            raise unknown("split", split, tables)
        if tables:
            document = tables.get(split) or next(iter(tables.values()))
        elif len(lists) == len(document) and len(set(map(len, lists.values()))) == 1:
            document = [dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True)]
    rows = document if isinstance(document, list) else [document]
    return [_checked(row, f"{path}, row {index},") for index, row in enumerate(rows)]


def _checked(row: Any, place: str) -> Row:
    if not isinstance(row, Mapping):
        raise InputError(f'{place} holds {row!r:.40}; each row must be an object, such as {{"question": "..."}}')
    return dict(row)


def _encode(rows: Sequence[Row], suffix: str) -> bytes:
    if suffix == ".parquet":
        from pyarrow import parquet

        parquet.write_table(as_arrow(rows), buffer := io.BytesIO())
        return buffer.getvalue()
    if suffix in (".csv", ".tsv"):
        names = column_names(rows)
        text = write_csv([names, *([_as_cell(row.get(name)) for name in names] for row in rows)], tabs=suffix == ".tsv")
    else:
        lines = [_as_json(row) for row in rows]
        text = "[\n" + ",\n".join(lines) + "\n]\n" if suffix == ".json" else "".join(line + "\n" for line in lines)
    return text.encode(errors="backslashreplace")


def _as_json(value: Any) -> str:
    """Python's `splitlines`, which other programs use, would cut a row at these three characters."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return re.sub("[\x85\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text)


def _as_cell(value: Any) -> Any:
    return _as_json(value) if isinstance(value, list | dict) else value


def _suffix(path: Path) -> str:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"the name {str(path)!r} does not say its format; end it in {', '.join(SUFFIXES)}")
    return path.suffix.lower()


def _loose(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
