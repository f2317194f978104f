"""The names that public datasets give their columns, and finding a column by its name."""

import re
from collections.abc import Iterable, Sequence

from hf_diversity.core.options import InputError

PROMPTS = ("prompt", "question", "problem", "instruction", "input", "inputs", "query")
COMPLETIONS = (
    *("completion", "solution", "response", "output", "answer", "target"),
    *("targets", "canonical_solution", "sql", "query", "code"),
)
CHATS = ("messages", "conversations", "conversation", "chat")
USUAL = frozenset((*PROMPTS, *COMPLETIONS, *CHATS, "context", "expression", "text"))


def loose(name: str) -> str:
    """A name without its letter case, and with any spaces or hyphens as one underscore."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def match_column(columns: Sequence[str], names: Iterable[str]) -> str | None:
    """The column with the first of these names that any has."""
    loosely = {loose(column): column for column in reversed(columns)}
    return next((name if name in columns else loosely[loose(name)] for name in names if loose(name) in loosely), None)


def find_column(columns: Sequence[str], option: str, given: str) -> str:
    """The column that the user has `given` as `option`."""
    if name := match_column(columns, [given]):
        return name
    raise InputError(f"there is no column {given!r}; set {option} to one of {listed(columns)}")


def listed(columns: Iterable[str]) -> str:
    return f"{str(list(columns))[1:-1]:.300}"
