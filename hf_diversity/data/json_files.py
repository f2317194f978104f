"""Rows in JSON: one object a line, or one document in any of the layouts that pandas and datasets write."""

import json
import re
from collections.abc import Mapping
from typing import Any

from hf_diversity.core.options import InputError
from hf_diversity.data.chat import is_chat
from hf_diversity.data.names import USUAL, loose
from hf_diversity.data.table import Row

WHOLE = ""  # the name of the only split of a source that has no splits
_LINES = re.compile(r"\s*\{.*\}[ \t]*\n\s*\{")  # `Dataset.to_json` writes lines, whatever the suffix
_DOCUMENT = re.compile(r"\s*(\[\s*\{|\{\s*\n)")


def read_json(name: str, text: str, lines: bool) -> dict[str, list[Row]]:
    """The rows of each split. `lines` is what the file's suffix promises."""
    if _DOCUMENT.match(text) or not (lines or _LINES.match(text) or not text.strip()):
        splits = _splits_in(_parse(name, text))
        return {
            split: [checked(row, name, "row", index) for index, row in enumerate(rows)]
            for split, rows in splits.items()
        }
    numbered = ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())
    return {WHOLE: [checked(_parse(name, line, number), name, "line", number) for number, line in numbered]}


def checked(row: Any, name: str, unit: str, number: int) -> Row:
    if type(row) is dict:
        return row
    if not isinstance(row, Mapping):
        raise InputError(
            f'{name}, {unit} {number}, holds {row!r:.40}; each row must be an object, such as {{"question": "..."}}'
        )
    return dict(row)


def to_json(value: Any) -> str:
    """Python's `splitlines`, which other programs use, would cut a row at these three characters."""
    text = json.dumps(value, ensure_ascii=False, default=_as_text)
    return re.sub("[\x85\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", text)


def _as_text(value: Any) -> str:
    if isinstance(value, bytes):
        raise InputError("the table holds bytes, which a text file cannot; end the output's name in .parquet")
    return str(value)


def _parse(name: str, text: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise InputError(f"{name}, {place}, is not valid JSON ({error.msg}); mend or remove that row") from None
    except (RecursionError, ValueError):
        raise InputError(f"{name}, line {first_line}, is nested too deeply or holds too long a number") from None


def _splits_in(document: Any) -> dict[str, list[Any]]:
    if not isinstance(document, dict):
        return {WHOLE: document if isinstance(document, list) else [document]}
    tables = {
        key: value
        for key, value in document.items()
        if isinstance(value, list) and value and isinstance(value[0], dict) and not is_chat(value)
    }
    if len(tables) > 1:
        return tables
    return {WHOLE: next(iter(tables.values())) if tables else _rows_in(document)}


def _rows_in(document: dict[str, Any]) -> list[Any]:
    """An object holds names and rows of values, or columns, or rows by their ids. Else it is the only row."""
    values, names, data = list(document.values()), document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(data, list):
        fits = all(isinstance(cells, list) and len(cells) == len(names) for cells in data)
        return [dict(zip(map(str, names), cells, strict=True)) for cells in data] if fits else data
    if all(isinstance(value, list) and not is_chat(value) for value in values) and len(set(map(len, values))) == 1:
        return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    if not values or not all(isinstance(value, dict) for value in values):
        return [document]
    if USUAL.isdisjoint(map(loose, document)) and not all(map(str.isdecimal, values[0])):
        return values
    ids = dict.fromkeys(key for column in values for key in column)
    return [{name: column.get(key) for name, column in document.items()} for key in ids]
