"""Which columns are the prompt, the completion and the answer.

What the user has not named is guessed from the columns' names. A guess that leaves out what may be part of the prompt
would train a model on half of each question, so it stops the command.
"""

import re
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

from hf_diversity.core.options import InputError
from hf_diversity.data.chat import is_chat
from hf_diversity.data.names import CHATS, COMPLETIONS, PROMPTS, find_column, listed, loose, match_column
from hf_diversity.data.notes import note
from hf_diversity.data.options import DataOptions
from hf_diversity.data.table import Table, is_empty

_BEFORE = re.compile(
    r"(\w+_)?(context|body|passage|story|paragraph|article|document|premise|schema|table|background|history|facts?)s?\d*"
    r"|system(_\w+)?|instructions?"
)
_AFTER = re.compile(r"inputs?|(answer_)?(options|choices|endings)|(option|choice|ending|op)_?[a-e\d]|[a-e]|hypothesis")
_ABOUT_THE_ROW = re.compile(
    r"(\w+_)?(id|uid|uuid|idx|index|hash|url|source|dataset|split|license|model|author|date|language|tags?|topic|subject"
    r"|category|domain|type|kind|level|difficulty|notes?|comments?|explanation|rationale|reasoning|cot|feedback"
    r"|critique|tests?|equation|formula|expression|structure|template|label|chosen|rejected|solutions?|answers?)"
    r"|(original|orig|test)_\w+"
)
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{2}|[^\W\d_]+(?=[\s.,?!]|$)")
_OURS = ("variant_of", "seed_hash", "seed_index", "method", "format_version")  # `select` and `variants` write these
MIN_PROSE_WORDS = 4


class Columns(NamedTuple):
    format: str
    prompt: tuple[str, ...]
    """Its parts, in their order. None are found only if `find_columns` was told that it may do without."""
    completion: str | None
    """None for a whole chat in one column."""
    answer: str | None = None
    template: str | None = None
    is_chat: bool = False
    system: str | None = None
    """A chat's system turn, if that has a column of its own."""

    @property
    def used(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (self.system, *self.prompt, self.completion, self.answer))))

    @property
    def missing(self) -> str | None:
        """The part without which nothing can be trained."""
        if not self.prompt:
            return "prompt"
        return None if self.completion or self.is_chat else "completion"


def find_columns(table: Table, options: DataOptions, required: bool = True) -> Columns:
    """Unless they are `required`, a table may lack a prompt or a completion."""
    sample = table.sample()
    try:
        columns = _choose(sample, options)
    except InputError as error:
        raise InputError(f"{table.name}: {error}") from None
    if required and columns.missing:
        raise lacking(table, columns)
    is_prompt_named = bool(options.prompt_column or options.prompt_template)
    if not columns.prompt or (is_prompt_named and options.completion_column):
        return columns
    named = {match_column(table.columns, [name]) for name in (*options.named_columns, *_OURS)}
    left = [name for name in table.columns if name not in {*columns.used, *named} and _is_text(sample, name)]
    if not (is_prompt_named or columns.is_chat):
        _refuse_half_a_prompt(table, columns, left)
    if left:
        note(f"{table.name}: reading {listed(columns.used)}, and not {listed(left)}")
    return columns


def lacking(table: Table, columns: Columns) -> InputError:
    """The error for columns of which one is missing."""
    unused = [name for name in table.columns if name not in columns.used]
    remedy = f"set {columns.missing}_column to one of {listed(unused)}" if unused else "add one"
    if not columns.used and re.search(r"\.(csv|tsv|xls.?|ods)\b", table.name, re.IGNORECASE):
        remedy += "; if the file has no header, name its columns, as in --column_names prompt,completion"
    return InputError(f"{table.name} has no column that is named like a {columns.missing}; {remedy}")


def _choose(sample: Table, options: DataOptions) -> Columns:
    names = sample.columns
    prompt, completion, answer = (
        given and find_column(names, option, given)
        for option in ("prompt_column", "completion_column", "answer_column")
        for given in [getattr(options, option)]
    )
    parts = tuple(find_column(names, "each {name} in prompt_template", name) for name in options.template_columns)
    if not parts:
        free = [name for name in names if name not in (completion, answer)]
        prompt = prompt or match_column(free, PROMPTS)
        parts = (prompt,) if prompt else ()
    others = [name for name in names if name not in parts]
    solution = completion or match_column(others, COMPLETIONS)
    chat = match_column([name for name in others if _holds_chat(sample, name)], [*CHATS, *others])
    is_named = bool(options.prompt_column or options.prompt_template)
    if chat and not is_named and not (parts and solution) and (loose(chat) in CHATS or not parts):
        parts, solution = (chat,), completion
    elif not parts and solution:
        parts = tuple(filter(None, [match_column([name for name in names if name != solution], ["text"])]))
    elif names in (["column_1", "column_2"], ["0", "1"]) and not (parts or solution or answer):
        parts, solution = (names[0],), names[1]
    answer = answer or match_column([name for name in names if name not in parts], ["answer"])

    if not options.prompt_template and parts and any(_holds_chat(sample, name) for name in (parts[0], solution)):
        kind = "conversational prompt and completion" if solution else "messages"
        first = sample.cells(parts[0])[0]
        is_sharegpt = isinstance(first, list) and is_chat(first) and "from" in first[0]
        system = match_column(others, ["system", "system_prompt"])
        answer = None if answer == solution else answer
        return Columns("ShareGPT" if is_sharegpt else kind, parts, solution, answer, None, True, system)
    solution = solution or answer
    kind = "template" if options.prompt_template else "prompt and completion"
    if parts and not is_named:
        kind, parts = _with_companions(sample, parts[0], [name for name in others if name not in (solution, answer)])
    return Columns(kind, parts, solution, None if answer == solution else answer, options.prompt_template)


def _with_companions(sample: Table, prompt: str, others: Sequence[str]) -> tuple[str, tuple[str, ...]]:
    """The formats whose prompt has several parts."""
    given, context = (match_column(others, [name]) for name in ("input", "context"))
    if loose(prompt) == "instruction":
        return "Dolly" if context else "Alpaca", tuple(filter(None, (prompt, given, context)))
    if loose(prompt) not in ("question", "problem"):
        return "prompt and completion", (prompt,)
    choices = match_column(others, ["options", "choices"])
    if choices and not all(map(_is_lettered, sample.cells(choices))):
        choices = None
    return "question and answer", tuple(filter(None, (context, prompt, choices)))


def _refuse_half_a_prompt(table: Table, columns: Columns, left: Sequence[str]) -> None:
    doubtful = [name for name in left if _may_be_prompt(table, columns, name)]
    if not doubtful:
        return
    after = [name for name in doubtful if _AFTER.fullmatch(loose(name)) or loose(name) in ("question", "problem")]
    parts = [*(name for name in doubtful if name not in after), *columns.prompt, *after]
    template, alone = ("\\n".join(f"{{{name}}}" for name in each) for each in (parts, columns.prompt))
    without = f"--prompt_column {shlex.quote(columns.prompt[0])}"
    if len(columns.prompt) > 1:
        without = f"--prompt_template {shlex.quote(alone)}"
    raise InputError(
        f"{table.name}: {listed(doubtful)} may be part of the prompt; to put it there, pass "
        f"--prompt_template {shlex.quote(template)}, and to leave it out, pass {without}"
    )


def _may_be_prompt(table: Table, columns: Columns, name: str) -> bool:
    sample, key = table.sample(), loose(name)
    cells = [cell for cell in sample.cells(name) if not is_empty(cell)]
    if _is_within(sample, name, columns.prompt) or any(map(is_chat, cells)):
        return False
    if _BEFORE.fullmatch(key) or _AFTER.fullmatch(key):
        return True
    if _ABOUT_THE_ROW.fullmatch(key) or key in COMPLETIONS:
        return False
    rivals = [[*columns.prompt, other] for other in (name, columns.completion or name)]
    if min(_num_distinct(sample, names) for names in rivals) >= 1.5 * _num_distinct(sample, columns.prompt):
        return True  # it tells apart rows that have one prompt and different completions
    if key in PROMPTS or all(_is_within(sample, part, [name]) for part in columns.used):
        return False  # another wording of the prompt, or the whole row as one text
    return sum(len(_WORD.findall(str(cell)[:200])) for cell in cells) >= MIN_PROSE_WORDS * len(cells)


def _num_distinct(sample: Table, names: Sequence[str]) -> int:
    return len(set(map(str, zip(*map(sample.cells, names), strict=True))))


def _is_within(sample: Table, name: str, others: Sequence[str]) -> bool:
    """Whether the other columns hold each of this one's cells already. A column of empty cells is in no other."""
    rows = zip(sample.cells(name), *map(sample.cells, others), strict=True)
    found = [str(cell).strip() in " ".join(map(str, rest)) for cell, *rest in rows if not is_empty(cell)]
    return bool(found) and all(found)


def _holds_chat(sample: Table, name: str | None) -> bool:
    return name is not None and any(map(is_chat, sample.cells(name)))


def _is_text(sample: Table, name: str) -> bool:
    """Numbers are no text, in a CSV file either, unless they may be the choices of a question."""
    cells = [cell for cell in sample.cells(name) if not is_empty(cell) and cell not in ([], {})]
    if _AFTER.fullmatch(loose(name)):
        return bool(cells)
    return any(
        isinstance(cell, list | dict) or (isinstance(cell, str) and cell.strip("-.,0123456789 ")) for cell in cells
    )


def _is_lettered(cell: Any) -> bool:
    return isinstance(cell, list) and all(re.match(r"\(?[A-Za-z] ?[).:]", str(choice)) for choice in cell)
