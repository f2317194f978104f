"""Problems as text: a prompt, the completion to learn, and the answer that a model's own completion is judged by."""

import functools
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hf_diversity.core.options import InputError
from hf_diversity.core.seeds import stream
from hf_diversity.data import tables

TRAIN, TEST = "train", "test"
PROMPT_COLUMNS = ("prompt", "question", "problem", "instruction", "input")
COMPLETION_COLUMNS = ("completion", "solution", "response", "output", "answer", "target")
HELD_OUT_SHARE, MAX_HELD_OUT = 0.1, 500


class Problem(NamedTuple):
    prompt: str
    completion: str
    answer: str


Splits = Mapping[str, Sequence[Problem]]


class Columns(NamedTuple):
    """The names that the user gave, if any."""

    prompt: str | None = None
    completion: str | None = None
    answer: str | None = None


def problems_of(rows: Sequence[tables.Row], given: Columns, source: str) -> list[Problem]:
    """A prompt that is only a question gets a line break, so that the completion does not run on from its last word."""
    names = tables.column_names(rows)
    prompt = tables.find_column(names, "prompt_column", given.prompt, PROMPT_COLUMNS)
    others = [name for name in names if name != prompt]
    completion = tables.find_column(others, "completion_column", given.completion, COMPLETION_COLUMNS)
    answer = tables.find_column(others, "answer_column", given.answer, ("answer", completion))
    ending = "" if prompt.lower() == "prompt" else "\n"
    problems = []
    for index, row in enumerate(rows):
        asked, *rest = (_text(row, name, f"{source}, row {index}") for name in (prompt, completion, answer))
        problems.append(Problem(asked if asked[-1].isspace() else asked + ending, *rest))
    return problems


def read_problems(source: str, split: str, columns: Columns) -> Sequence[Problem]:
    """A sweep asks for one table many times, so it is read again only when it has changed."""
    return _read_problems(source, split, columns, stamp(source))


def has_split(source: str, split: str) -> bool:
    """A file that gives the same rows for every split has none."""
    return _has_split(source, split, stamp(source))


def stamp(source: str) -> tuple[object, ...]:
    """Changes when a local file or folder does."""
    path = Path(source).expanduser()
    files = [file for file in (path, *sorted(path.rglob("*"))) if file.is_file()]
    return tuple((file.resolve(), file.stat().st_ctime_ns, file.stat().st_size) for file in files)


def hold_out(problems: Sequence[Problem], size: int | None, source: str) -> Splits:
    """Rows with one prompt stay on one side. The choice is the same for every seed, so that runs share their test."""
    prompts = list(dict.fromkeys(problem.prompt for problem in problems))
    size = size or min(MAX_HELD_OUT, max(1, round(HELD_OUT_SHARE * len(prompts))))
    if size >= len(prompts):
        raise InputError(
            f"{source} has {len(prompts)} distinct prompts, so holding out {size} leaves none to train on; "
            "lower test_size, or give a test_dataset"
        )
    held = {prompts[index] for index in stream(0, "held-out prompts").permutation(len(prompts))[:size]}
    return {
        TRAIN: [problem for problem in problems if problem.prompt not in held],
        TEST: list({problem.prompt: problem for problem in problems if problem.prompt in held}.values()),
    }


def digest_of(tables_of_problems: Iterable[Sequence[Any]]) -> str:
    return hashlib.sha256(json.dumps(list(tables_of_problems), default=str).encode()).hexdigest()[:16]


@functools.lru_cache(maxsize=8)
def _read_problems(source: str, split: str, columns: Columns, version: object) -> Sequence[Problem]:
    return problems_of(tables.read_rows(source, split), columns, source)


@functools.cache
def _has_split(source: str, split: str, version: object) -> bool:
    if (file := tables.local_file(source, split)) and file != tables.local_file(source):
        return True
    try:
        return tables.read_rows(source, split) != tables.read_rows(source)
    except InputError:
        return False


def _text(row: tables.Row, column: str, place: str) -> str:
    value = row.get(column)
    if value is None or value != value or not str(value).strip():
        raise InputError(f"{place}, has nothing in column {column!r}; fill it in, or remove the row")
    if isinstance(value, list | dict):
        raise InputError(
            f"{place}, holds {value!r:.40} in column {column!r}; give text, with any chat template applied"
        )
    return str(value)
