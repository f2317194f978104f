"""Tables as users have them: files, folders of them, Hub ids, `Dataset` objects and lists of rows.

A row that cannot be read stops the reading and is named by its line. The cells of CSV and Excel files are text.
"""

import functools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from hf_diversity.core.files import write_file
from hf_diversity.core.options import InputError
from hf_diversity.data import files
from hf_diversity.data.folders import TRAIN, role_of, split_files
from hf_diversity.data.json_files import WHOLE, checked
from hf_diversity.data.names import USUAL, listed, match_column
from hf_diversity.data.notes import note
from hf_diversity.data.options import DataOptions
from hf_diversity.data.table import Row, Table

if TYPE_CHECKING:
    import datasets

Source: TypeAlias = "str | os.PathLike[str] | datasets.Dataset | datasets.DatasetDict | Sequence[Row] | Table"

MAX_ROW_SIZE = 1_000_000  # characters
DEFAULT_CONFIGS = {"openai/gsm8k": "main"}
_HUB_ID = re.compile(r"[\w-][\w.-]*/[\w-][\w.-]*(:[\w.-]+)?")


class Splits:
    """A source's splits, each read when it is asked for. A lone table is whichever split is asked for."""

    def __init__(self, source: Source, options: DataOptions | None = None) -> None:
        self.name = name_of(source)
        self._readers = _readers(source, options or DataOptions())
        self.names = [] if WHOLE in self._readers else list(self._readers)

    def read(self, split: str | None = None) -> Table:
        """By default the only split, or else train."""
        split = split or (self.names[0] if len(self.names) == 1 else TRAIN)
        kin = [name for name in self.names if role_of(name) == split]
        name = match_column(list(self._readers), [split, *(kin if len(kin) == 1 else []), WHOLE])
        if name is None:
            raise InputError(
                f"{self.name} has no split {split!r}; it has {listed(self.names)}, so name one or its file"
            )
        return _within_limits(self._readers[name]())


def read_table(source: Source, split: str | None = TRAIN, options: DataOptions | None = None) -> Table:
    """`split` chooses within a folder, a Hub dataset or a workbook. None means the only one, or else train."""
    if split and isinstance(source, str) and _local_path(source) is None:
        return _within_limits(_of_dataset(_load(source, split), f"{source} ({split})"))
    return Splits(source, options).read(split)


def read_rows(source: Source, split: str | None = TRAIN) -> list[Row]:
    return read_table(source, split).rows


def local_file(source: Source, split: str | None = TRAIN) -> Path | None:
    """The file that holds the split, or None if it is in several or on the Hub."""
    path = _local_path(source)
    if path is None or not path.is_dir():
        return path
    shards = split_files(path).get(split or TRAIN, [])
    return shards[0] if len(shards) == 1 else None


def name_of(source: Source) -> str:
    if isinstance(source, Table):
        return source.name
    return str(source) if isinstance(source, str | os.PathLike) else "the dataset"


def check_output(path: Path, overwrite: bool = True, *sources: "Source | None", split: str | None = None) -> None:
    """Refuse, before any work is done, a name that `write_rows` cannot write or that holds one of the `sources`.

    Of a folder, that is the files of its training, test and validation splits, and of `split`.
    """
    files.format_of(path, files.WRITTEN)
    if path.is_dir():
        raise InputError(f"{path} is a folder; give the name of a file")
    if path.exists() and any(path.samefile(file) for source in sources for file in _files_of(source, split)):
        raise InputError(f"{path} is the input, or a part of it; choose another output")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists; choose another output, or pass --overwrite")


def write_rows(path: str | Path, rows: Sequence[Row] | Table, overwrite: bool = False) -> None:
    """Write atomically, in the format that the suffix names. A file that already holds these rows is no obstacle."""
    path = Path(path)
    table = rows if isinstance(rows, Table) else Table(list(rows))
    content = files.encode(table, files.format_of(path, files.WRITTEN))
    check_output(path, overwrite or (path.is_file() and path.read_bytes() == content))
    write_file(path, content)


def _local_path(source: Any) -> Path | None:
    """None for a Hub id, and for rows in memory."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = Path(source).expanduser()
    if source and path.exists():
        return path
    if isinstance(source, str) and _HUB_ID.fullmatch(source) and not files.suffix_of(path):
        return None
    raise InputError(f"there is no file {str(source)!r}; give a path, or a Hub id such as openai/gsm8k")


def _files_of(source: Any, split: str | None) -> Iterable[Path]:
    path = _local_path(source)
    if path is None or not path.is_dir():
        return [path] if path else []
    splits = split_files(path)
    if not splits or (path / "state.json").exists() or (path / "dataset_dict.json").exists():
        return filter(Path.is_file, path.rglob("*"))
    kept = {WHOLE, match_column(list(splits), [split or WHOLE]), *filter(role_of, splits)}
    return (file for name, shards in splits.items() if name in kept for file in shards)


def _readers(source: Any, options: DataOptions) -> dict[str, Callable[[], Table]]:
    if isinstance(source, Table):
        return {WHOLE: lambda: source}
    if isinstance(source, list | tuple):
        return {WHOLE: lambda: Table([checked(row, "the dataset", "row", index) for index, row in enumerate(source)])}
    path = _local_path(source)
    if path and not path.is_dir():
        tables = files.read_file(path, options)
        if len(tables) > 1 and files.suffix_of(path, files.EXCEL) and not any(map(role_of, tables)):
            sheet = max(tables, key=lambda name: bool(match_column(tables[name].columns, USUAL)))
            note(f"{path} has the sheets {listed(tables)}; {sheet!r} is read, unless --split names another")
            tables[WHOLE] = tables[sheet]
        return {split: functools.partial(tables.__getitem__, split) for split in tables}
    if path and (splits := split_files(path)):
        return {split: functools.partial(_read_shards, path, split, splits[split], options) for split in splits}
    import datasets

    name = name_of(source)
    loaded = _load(str(path or source), None) if isinstance(source, str | os.PathLike) else source
    if isinstance(loaded, datasets.Dataset):
        return {WHOLE: functools.partial(_of_dataset, loaded, name)}
    if isinstance(loaded, datasets.DatasetDict):
        return {str(split): functools.partial(_of_dataset, part, f"{name} ({split})") for split, part in loaded.items()}
    raise InputError(f"cannot read a {type(source).__name__}; give a path, a Hub id, a Dataset or a list of rows")


def _read_shards(folder: Path, split: str, shards: list[Path], options: DataOptions) -> Table:
    tables = [Splits(shard, options).read(split) for shard in shards]
    if len(tables) == 1:
        return tables[0]
    name = f"{folder} ({split})" if split else str(folder)
    for table in tables:
        if set(table.columns).isdisjoint(tables[0].columns):
            raise InputError(f"{table.name} shares no column with {tables[0].name}; name one file, not their folder")
    if not tables or any(isinstance(table.content, list) for table in tables):
        return Table([row for table in tables for row in table.rows], name)
    import pyarrow as pa

    try:
        return Table(pa.concat_tables([table.content for table in tables], promote_options="permissive"), name)
    except pa.ArrowException as error:
        raise InputError(f"the shards of {name} differ in their columns' types ({error}); export them again") from None


def _of_dataset(dataset: "datasets.Dataset", name: str) -> Table:
    table = dataset.with_format("arrow")[:]
    return Table(table.replace_schema_metadata(dataset.features.arrow_schema.metadata), name)


def _load(source: str, split: str | None) -> Any:
    import datasets

    name, _, config = (source, "", "") if Path(source).exists() else source.partition(":")
    try:
        return datasets.load_dataset(name, config or DEFAULT_CONFIGS.get(name), split=split)
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        raise InputError(
            f"cannot load {source} ({' '.join(str(error).split()):.300}); "
            "give a local file, or a Hub id as OWNER/NAME or OWNER/NAME:CONFIG"
        ) from None


def _within_limits(table: Table) -> Table:
    if not len(table):
        raise InputError(f"{table.name} has no rows")
    for index, size in enumerate(table.row_sizes()):
        if size > MAX_ROW_SIZE:
            raise InputError(
                f"{table.name}, row {index}, has {size:,} characters, and the limit is {MAX_ROW_SIZE:,}; "
                "shorten it, or look for an unclosed quote"
            )
    return table
