"""Structures of Python: its syntax tree without names and values, or only its statements. Nothing is run.

>>> code = "total = 0\\nfor item in items:\\n    total += len(item)"
>>> read(code).structure
'Assign(_, _), For(_, _, AugAssign(_, Add, Call(len, _)))'
>>> read(code, statements_only=True).structure
'Assign, For(AugAssign)'
"""

import ast
import builtins
import textwrap
import warnings
from collections.abc import Sequence
from functools import partial

from hf_diversity.data.example import Example
from hf_diversity.structures.finder import BLANK, MAX_DEPTH, TOO_DEEP, Finder, Label, by_completion, finest

NOT_PYTHON = Label(reason="it does not parse as Python")
_BUILTINS = frozenset(name for name in vars(builtins) if not name.startswith("_"))
_BLOCKS = ("body", "handlers", "cases", "orelse", "finalbody")
_ALSO_PROSE = ("Expr", "AnnAssign", "Assign", "Pass")  # as "Paris", "Answer: 4" and "x = 4" are


def recognises(text: str) -> bool:
    statements = (read(text, statements_only=True).structure or "Expr").split(", ")
    return any(statement not in _ALSO_PROSE for statement in statements) or ("Assign" in statements and "(" in text)


def fit(sample: Sequence[Example]) -> Finder:
    finders = [
        Finder("Python code without its names and values", by_completion(read)),
        Finder("the statements of Python code", by_completion(partial(read, statements_only=True))),
    ]
    return finest(finders, sample[:2_000])


def read(text: str, statements_only: bool = False) -> Label:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(textwrap.dedent(text) if text[:1].isspace() else text)
        structure = _listed(tree, statements_only, 0)
    except (RecursionError, MemoryError):  # how Python's parser says that its own stack is full
        return TOO_DEEP
    except (SyntaxError, ValueError) as error:
        return TOO_DEEP if "too many" in str(error) else NOT_PYTHON
    return Label(structure) if structure else NOT_PYTHON


def _listed(parent: ast.AST, statements_only: bool, level: int) -> str:
    if level > MAX_DEPTH:
        raise RecursionError
    parts = []
    for field in _BLOCKS if statements_only else parent._fields:
        value = getattr(parent, field, None)
        if field == "orelse" and value and isinstance(value, list):
            parts.append("else")
        for node in value if isinstance(value, list) else (value,):
            if isinstance(node, ast.AST) and field not in ("ctx", "annotation", "returns"):
                parts.append(_written(node, statements_only, level, is_called=field == "func"))
    return ", ".join(filter(None, parts))


def _written(node: ast.AST, statements_only: bool, level: int, is_called: bool) -> str:
    """Methods and built-in functions keep their names, since they are operations. Docstrings are dropped."""
    match node:
        case ast.Name(name):
            return name if is_called and name in _BUILTINS else BLANK
        case ast.Constant() | ast.JoinedStr() | ast.arg() | ast.alias() | ast.UnaryOp(ast.USub(), ast.Constant()):
            return BLANK
        case ast.List(items) | ast.Set(items) if all(isinstance(item, ast.Constant) for item in items):
            return BLANK
        case ast.Expr(ast.Constant(str())):
            return ""
    name = f".{node.attr}" if is_called and isinstance(node, ast.Attribute) else type(node).__name__
    inner = _listed(node, statements_only, level + 1)
    return f"{name}({inner})" if inner else name
