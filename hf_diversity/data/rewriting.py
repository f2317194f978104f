"""The way back from texts to cells: a new row in the format of a table's own."""

import json
import re
from typing import Any

from hf_diversity.data.chat import as_text, is_chat
from hf_diversity.data.columns import Columns
from hf_diversity.data.duplicates import wording_of
from hf_diversity.data.example import Example
from hf_diversity.data.formats import examples_in
from hf_diversity.data.json_files import to_json
from hf_diversity.data.table import Row, Table, is_empty


def cells_for(prompt: str, completion: str, like: Row, columns: Columns) -> Row | None:
    """The cells that read as this prompt and completion, or None if the format cannot hold them.

    The new prompt goes where `like` has the end of its own, so an instruction or a system turn stays as it is.
    """
    cells = {name: like.get(name) for name in columns.used if name != columns.answer}
    parts = [name for name in columns.prompt if not is_empty(like.get(name))]
    if not parts:
        return None
    if columns.is_chat:
        question = _after(as_text(_read(like, columns).messages[:-2]), prompt)
        texts = {parts[0]: [question]}
        texts.setdefault(columns.completion or parts[0], []).append(completion)
        candidates = [{name: _with_last_turns(like.get(name), texts[name]) for name in texts}]
    else:
        question = _after(" ".join(str(like[name]) for name in parts[:-1]), prompt)
        layouts = [{parts[-1]: question}, dict.fromkeys(parts, "") | {parts[0]: prompt}]
        candidates = [layout | {str(columns.completion): completion} for layout in layouts]
    for candidate in candidates:
        example = _read(cells | candidate, columns)
        if (wording_of(example.prompt), example.completion) == (wording_of(prompt), completion):
            return cells | candidate
    return None


def _after(start: str, text: str) -> str:
    """The text without its start, however that is spaced."""
    return re.sub(r"\A\s*" + "".join(rf"{re.escape(word)}\s+" for word in start.split()), "", text)


def _read(row: Row, columns: Columns) -> Example:
    return examples_in(Table([row]), columns, strict=False)[0]


def _with_last_turns(cell: Any, texts: list[str]) -> Any:
    if not is_chat(cell):
        return texts[-1]
    if isinstance(cell, str):
        return to_json(_with_last_turns(json.loads(cell), texts))
    turns = list(cell)
    for place, text in zip(reversed(range(len(turns))), reversed(texts), strict=False):
        key = "content" if "content" in turns[place] else "value"
        turns[place] = turns[place] | {
            key: [{"type": "text", "text": text}] if isinstance(turns[place].get(key), list) else text
        }
    return turns
