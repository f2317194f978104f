"""A table's rows as examples, whatever its format.

>>> table = Table([{"instruction": "Negate.", "input": "yes", "output": "no"}])
>>> examples_of(table, DataOptions())
[Example(prompt='Negate.\\n\\nyes\\n', completion='no', answer=None, messages=())]
"""

import itertools
import re
from collections.abc import Sequence
from typing import Any

from hf_diversity.core.options import InputError
from hf_diversity.data.chat import ASSISTANT, SYSTEM, USER, as_text, messages_in
from hf_diversity.data.columns import Columns, find_columns
from hf_diversity.data.example import Example, Message
from hf_diversity.data.json_files import to_json
from hf_diversity.data.names import loose
from hf_diversity.data.options import TEMPLATE_PART, DataOptions
from hf_diversity.data.table import Table, is_empty

_ESCAPES = {"{{": "{", "}}": "}", "\\\\": "\\", "\\n": "\n"}
_SURROGATE = re.compile("[\ud800-\udfff]")


def examples_of(table: Table, options: DataOptions) -> list[Example]:
    """Examples to train on or to score: each has a prompt and a completion."""
    return examples_in(table, find_columns(table, options))


def examples_in(table: Table, columns: Columns, strict: bool = True) -> list[Example]:
    """Unless `strict`, the texts are only to be measured: a missing one is empty, and prompts get no line break."""
    reader = _Reader(columns, strict)
    read = reader.chat if columns.is_chat else reader.plain
    names = (columns.completion, columns.answer, columns.system, *columns.prompt)
    cells = [table.cells(name) if name else itertools.repeat(None, len(table)) for name in names]
    examples: list[Example] = []
    try:
        for completion, answer, system, *prompt in zip(*cells, strict=True):
            examples.append(read(prompt, completion, answer, system))
    except InputError as error:
        raise InputError(f"{table.name}, row {len(examples)}, {error}") from None
    return examples


class _Reader:
    """Each error's message goes on from the row's name."""

    def __init__(self, columns: Columns, strict: bool) -> None:
        self.columns, self.strict = columns, strict
        is_ready = not columns.template and [*map(loose, columns.prompt)] == ["prompt"]
        self.ending = "\n" if strict and not is_ready else ""  # or the completion would run on from the last word

    def plain(self, parts: Sequence[Any], completion: Any, answer: Any, system: None) -> Example:
        texts = list(map(_text, parts))
        if self.strict and not any(texts):
            raise _nothing_in(self.columns.prompt[0])
        prompt = self._filled(texts) if self.columns.template else "\n\n".join(filter(None, texts))
        if prompt and not prompt[-1].isspace():
            prompt += self.ending
        completion = self._single(completion, self.columns.completion)
        if self.strict and not completion:
            raise _nothing_in(self.columns.completion)
        return Example(prompt, completion, self._single(answer, self.columns.answer) or None)

    def chat(self, parts: Sequence[Any], completion: Any, answer: Any, system: Any) -> Example:
        """Turns after the assistant's last have nothing to teach, so they are left out."""
        turns = [] if is_empty(parts[0]) else messages_in(parts[0], USER)
        answer = self._single(answer, self.columns.answer) or None
        if not is_empty(completion):
            turns += messages_in(completion, ASSISTANT)
        elif answer and turns and turns[-1].role != ASSISTANT:
            turns.append(Message(ASSISTANT, answer))
        if not is_empty(system) and not (turns and turns[0].role == SYSTEM):
            turns.insert(0, Message(SYSTEM, str(system)))
        turns = [Message(role, _text(content)) for role, content in turns]
        last = max((place for place, turn in enumerate(turns) if turn.role == ASSISTANT), default=0)
        if last and turns[last].content:
            return Example(as_text(turns[:last]), turns[last].content, answer, tuple(turns[: last + 1]))
        if self.strict:
            raise InputError("has no reply by the assistant to an earlier turn; add one, or remove the row")
        return Example(as_text(turns[: last or None]), "", answer)

    def _filled(self, texts: Sequence[str]) -> str:
        remaining = iter(texts)
        return TEMPLATE_PART.sub(
            lambda part: next(remaining) if part[1] else _ESCAPES[part[0]], self.columns.template or ""
        )

    def _single(self, cell: Any, column: str | None) -> str:
        """Several answers in a cell may be alternatives or parts of one, so they are not guessed at."""
        if self.strict and isinstance(cell, list | dict) and not (isinstance(cell, list) and len(cell) == 1):
            raise InputError(f"holds {cell!r:.40} in column {column!r}; give text, or name another column")
        return _text(cell)


def _text(cell: Any) -> str:
    """A list has an item on each line."""
    if is_empty(cell):
        return ""
    if isinstance(cell, bytes):
        raise InputError(f"holds the bytes {cell!r:.40}; store the column as text")
    if isinstance(cell, list) and all(isinstance(item, str | int | float) for item in cell):
        cell = "\n".join(map(str, cell))
    text = to_json(cell) if isinstance(cell, list | dict) else str(cell)
    if not text.isascii() and (broken := _SURROGATE.search(text)):
        raise InputError(f"has half of a character, {broken[0]!a}; mend or remove the row")
    return text


def _nothing_in(column: str | None) -> InputError:
    return InputError(f"has nothing in column {column!r}; fill it in, or remove the row")
