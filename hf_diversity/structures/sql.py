"""Structures of SQL: a query without its values, whatever its letter case, spacing and aliases.

>>> read("select c.name from city c where c.size > 5 and c.state in ('Ohio', 'Utah');").structure
'SELECT t1.name FROM city AS t1 WHERE t1.size > _ AND t1.state IN (_)'

Values are blanked by regular expressions first, so that sqlglot, which is far slower, reads each template only once.
"""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import accumulate, count

from hf_diversity.data.example import Example
from hf_diversity.structures.finder import BLANK, MAX_DEPTH, TOO_DEEP, Finder, Label, by_completion, finest

NOT_SQL = Label(reason="it does not parse as SQL")
TOO_HARD = Label(reason="the SQL parser needs too many steps for it")
MAX_CALLS_PER_CHARACTER = 500
_START = re.compile(
    r"(?:\s|\(|--[^\n]*+)*+(?:select\b|with\s++\w[^(]{0,99}\(|insert\s+into\b|update\s++\S++\s+set\b|delete\s+from\b"
    r"|(?:create|alter|drop)\s+(?:table|view|index)\b)",
    re.IGNORECASE,
)
_VALUE = re.compile(
    r"""(?=[-'"`/=<>\d]|\b[bilte]) (?:  # looking ahead spares most letters the alternatives
        '(?:[^']|'')*+' | \b\d++(?:\.\d++)?(?:e[-+]?\d++)?\b
      | (?P<range>\bbetween\s++"[^"]*+"\s++and\s++) "[^"]*+"
      | (?P<before>(?:[=<>]|\b(?:like|then|else)\b)\s*+) (?:"[^"]*+"(?!\.) | -\d[\d.]*+)
      | (?P<list>\bin\s*+\(\s*+) "[^"]*+"(?:\s*+,\s*+"[^"]*+")*+
      | (?P<name>"[^"]*+"|`[^`]*+`) | (?P<comment>--[^\n]*+|/\*.*?(?:\*/|\Z)))""",
    re.VERBOSE | re.DOTALL,
)
_LIST = re.compile(r"\bin ?\( ?0(?: ?, ?0)++ ?\)")
_DIALECTS = ("sqlite", "postgres", "mysql", "tsql")


def recognises(text: str) -> bool:
    return read(text).structure is not None


def fit(sample: Sequence[Example]) -> Finder:
    without_names = by_completion(partial(read, keep_names=False))
    finders = [
        Finder("SQL without its values", by_completion(read)),
        Finder("SQL without its values, tables and columns", without_names),
    ]
    return finest(finders, sample[:2_000])


def read(text: str, keep_names: bool = True) -> Label:
    if not _START.match(text):
        return NOT_SQL
    masked = " ".join(_VALUE.sub(_masked, text.lower()).split()).rstrip("; ")
    return _parsed(_LIST.sub("in (0)", masked), keep_names)


def _masked(match: re.Match[str]) -> str:
    """Double quotes hold a value in some dialects and a name in others. After a comparison they hold a value."""
    if match["name"] or match["comment"]:
        return match["name"] or " "
    return "between 0 and 0" if match["range"] else f"{match['before'] or match['list'] or ''}0"


class _TooHard(BaseException):
    """No `Exception`, which sqlglot would catch."""


@contextmanager
def _at_most(num_calls: int) -> Iterator[None]:
    """sqlglot backtracks, for an exponential time on some short queries. Unlike a timeout, a count is repeatable."""
    calls, before = count(), sys.gettrace()

    def on_call(*_: object) -> None:
        if next(calls) > num_calls:
            raise _TooHard

    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(before)


@lru_cache(maxsize=2**16)
def _parsed(text: str, keep_names: bool) -> Label:
    import sqlglot
    from sqlglot import exp

    if max(accumulate(1 if mark == "(" else -1 for mark in re.findall("[()]", text)), default=0) > MAX_DEPTH:
        return TOO_DEEP
    for dialect in _DIALECTS:
        try:
            reader = sqlglot.Dialect.get_or_raise(dialect)
            with _at_most(MAX_CALLS_PER_CHARACTER * (len(text) + 100)):
                tree = sqlglot.parse_one(text, dialect=reader)
            if isinstance(tree, exp.Command) or (isinstance(tree, exp.Select) and not tree.expressions):
                continue
            nodes = list(tree.dfs())
            if isinstance(tree, exp.Select) and not tree.find(exp.From) and tree.find(exp.Column):
                return NOT_SQL  # such as "Select one"
            aliases = [node.alias for node in nodes if isinstance(node, exp.Table | exp.Subquery | exp.CTE | exp.Alias)]
            names = {alias: f"t{place}" for place, alias in enumerate(dict.fromkeys(filter(None, aliases)), 1)}
            for node in nodes:
                if isinstance(node, exp.Literal | exp.Boolean):
                    node.replace(exp.var(BLANK))
                elif isinstance(node, exp.Identifier):
                    node.args.update(this=names.get(node.name, node.name) if keep_names else BLANK, quoted=False)
            return Label(tree.sql(copy=False, unsupported_level=sqlglot.ErrorLevel.IGNORE))
        except _TooHard:
            return TOO_HARD
        except Exception as error:  # on broken text, sqlglot's builders also raise Python's own errors
            if isinstance(error.__cause__ or error, RecursionError):
                return TOO_DEEP
    return NOT_SQL
