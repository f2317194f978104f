"""What was read from a table, for a user to check before anything is trained on it."""

import itertools
import os
import re
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from hf_diversity.core.options import InputError
from hf_diversity.data.chat import ASSISTANT
from hf_diversity.data.columns import Columns, find_columns, lacking
from hf_diversity.data.example import Example
from hf_diversity.data.formats import examples_in
from hf_diversity.data.names import listed, match_column
from hf_diversity.data.notes import note
from hf_diversity.data.options import PreviewOptions
from hf_diversity.data.tables import Source, Splits
from hf_diversity.data.tokenization import IGNORED, Row, tokenize

MAX_MEASURED = 2_000  # rows that are tokenised for their lengths
MAX_SHOWN = 1_000  # characters of one piece of a row


class Piece(NamedTuple):
    text: str
    trained: bool


@dataclass(frozen=True)
class Preview:
    source: str
    format: str
    splits: list[str]
    num_rows: int
    columns: dict[str, list[str]]
    """The columns of each part of an example, and the unused ones."""
    lengths: dict[str, dict[str, float]]
    """The min, median and max of each length."""
    examples: list[dict[str, Any]]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        facts = {"Format": self.format, "Rows": f"{self.num_rows:,}", "Splits": listed(self.splits)}
        facts |= {f"{part.capitalize()} columns": listed(names) for part, names in self.columns.items()}
        for name, spread in self.lengths.items():
            facts[name.replace("_", " ").capitalize()] = "median {median:,g}, from {min:,} to {max:,}".format(**spread)
        parts = ["\n".join([self.source, *(f"  {name:<22} {fact}" for name, fact in facts.items() if fact)])]
        for index, example in enumerate(self.examples):
            pieces = (
                f">>>{_shown(piece['text'])}<<<" if piece["trained"] else _shown(piece["text"])
                for piece in example["pieces"]
            )
            judged = f"\nJudged by: {_shown(example['answer'])}" if example["answer"] else ""
            parts.append(f"Row {index}, with the loss on >>>this<<<\n{''.join(pieces)}{judged}")
        return "\n\n".join(parts)


def make_preview(source: Source, options: PreviewOptions) -> Preview:
    """A table without prompts or completions is shown too, since it can still be audited."""
    splits = Splits(source, options)
    table = splits.read(options.split)
    columns = find_columns(table, options, required=False)
    if columns.missing:
        note(str(lacking(table, columns)))
        text = match_column(table.columns, ["expression", "text"])
        columns = columns._replace(format=f"no {columns.missing}s", prompt=columns.prompt or ((text,) if text else ()))
    examples = examples_in(table, columns, strict=not columns.missing)
    first = examples[: options.num_examples]
    lengths = {
        "prompt_characters": _spread([len(example.prompt) for example in examples]),
        "completion_characters": _spread([len(example.completion) for example in examples]),
    }
    shown = [_described(example) for example in first]
    if options.model_name_or_path:
        tokenizer = _load_tokenizer(options.model_name_or_path)
        rows = tokenize(tokenizer, examples[:: -(-len(examples) // MAX_MEASURED)])
        lengths["tokens"] = _spread([len(row.tokens) for row in rows])
        lengths["trained_tokens"] = _spread([len(row.labels) - row.labels.count(IGNORED) for row in rows])
        shown = [each | _in_tokens(tokenizer, row) for each, row in zip(shown, tokenize(tokenizer, first), strict=True)]
    return Preview(table.name, columns.format, splits.names, len(table), _uses(columns, table.columns), lengths, shown)


def _load_tokenizer(name: str) -> Any:
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(os.path.expanduser(name))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load a tokenizer from {name} ({' '.join(str(error).split()):.200})") from None
    if tokenizer.eos_token is None:
        raise InputError(f"the tokenizer of {name} has no end token; give a causal language model")
    return tokenizer


def _uses(columns: Columns, names: Sequence[str]) -> dict[str, list[str]]:
    return {
        "prompt": list(dict.fromkeys(filter(None, (columns.system, *columns.prompt)))),
        "completion": [columns.completion] if columns.completion else list(columns.prompt) * columns.is_chat,
        "answer": [columns.answer] if columns.answer else [],
        "unused": [name for name in names if name not in columns.used],
    }


def _described(example: Example) -> dict[str, Any]:
    pieces = [Piece(example.prompt, False), Piece(example.completion, True)]
    if example.messages:
        pieces = []
        for place, (role, content) in enumerate(example.messages):
            pieces += [Piece("\n" * bool(place) + f"[{role}] ", False), Piece(content, role == ASSISTANT)]
    messages = [message._asdict() for message in example.messages]
    return example._asdict() | {"messages": messages, "pieces": [piece._asdict() for piece in pieces]}


def _in_tokens(tokenizer: Any, row: Row) -> dict[str, Any]:
    """Each piece is decoded after those before it, since some tokenizers drop the space that starts a text."""
    pieces, text, stop = [], "", 0
    for trained, labels in itertools.groupby(row.labels, lambda label: label != IGNORED):
        stop += len(list(labels))
        start, text = len(text), tokenizer.decode(row.tokens[:stop], clean_up_tokenization_spaces=False)
        pieces.append(Piece(text[start:], trained)._asdict())
    return {"pieces": pieces, "text": text, "input_ids": row.tokens, "labels": row.labels}


def _spread(lengths: Sequence[int]) -> dict[str, float]:
    return {"min": min(lengths), "median": statistics.median(lengths), "max": max(lengths)}


def _shown(text: str) -> str:
    """Without the control characters that a terminal would obey, and without the middle of a long text."""
    if len(text) > MAX_SHOWN:
        text = f"{text[: MAX_SHOWN // 2]} [... {len(text) - MAX_SHOWN:,} characters ...] {text[-MAX_SHOWN // 2 :]}"
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda control: ascii(control[0])[1:-1], text)
