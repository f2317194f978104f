"""A user's own exposure mask, chains and slots: read from lists, arrays or files, and checked row by row.

The results are nested tuples, so a config holds the numbers themselves and never a path that could go stale.
"""

import json
import math
from pathlib import Path
from typing import Any

from hf_diversity.core.options import InputError

Exposure = tuple[tuple[int, ...], ...]
Chains = tuple[tuple[tuple[float, ...], ...], ...]
Slots = tuple[tuple[int, int], ...]


def read_exposure(given: Any) -> Exposure | None:
    if given is None:
        return None
    mask = _matrix("exposure", _lists("exposure", given))
    for template, row in enumerate(mask):
        for fact, entry in enumerate(row):
            if entry not in (0, 1):
                raise InputError(f"exposure row {template} has {entry} in column {fact}; use 0 or 1")
        if not any(row):
            raise InputError(f"exposure row {template} is all 0, so that template is never trained; give it a fact")
    for fact, column in enumerate(zip(*mask, strict=True)):
        if not any(column):
            raise InputError(f"exposure column {fact} is all 0, so that fact is never trained; give it a template")
    return tuple(tuple(map(int, row)) for row in mask)


def read_chains(given: Any) -> Chains | None:
    if given is None:
        return None
    lists = _lists("chains", given)
    chains = [_matrix(f"chains[{index}]", chain) for index, chain in enumerate(_at_least(lists, depth=3))]
    height, size = len(chains[0]), len(chains[0][0])
    for index, chain in enumerate(chains):
        if (len(chain), len(chain[0])) != (height, size):
            raise InputError(
                f"chains[{index}] is {len(chain)} x {len(chain[0])}; every chain must be {height} x {size}"
            )
        for state, row in enumerate(chain):
            if min(row) < 0:
                raise InputError(f"chains[{index}] row {state} has {min(row)}; a probability cannot be negative")
            if not math.isclose(sum(row), 1, abs_tol=1e-5):
                raise InputError(f"chains[{index}] row {state} sums to {sum(row):.6g}; make it sum to 1")
    return tuple(chains)


def read_slots(given: Any) -> Slots | None:
    if given is None:
        return None
    pairs = _matrix("slots", _at_least(_lists("slots", given), depth=2))
    for row, pair in enumerate(pairs):
        if len(pair) != 2 or any(position % 1 for position in pair):
            raise InputError(f"slots row {row} is {list(pair)}; give two whole numbers, [source, target]")
    return tuple((int(source), int(target)) for source, target in pairs)


def check_slots(slots: Slots, seq_len: int) -> None:
    half = seq_len // 2
    owners: dict[int, int] = {}
    for row, (source, target) in enumerate(slots):
        if not 0 <= source < half <= target < seq_len:
            raise InputError(
                f"slots row {row} is [{source}, {target}]; with seq_len={seq_len} a source goes in 0 to {half - 1} "
                f"and a target in {half} to {seq_len - 1}"
            )
        for position in (source, target):
            if (owner := owners.setdefault(position, row)) != row:
                raise InputError(f"slots row {row} shares position {position} with row {owner}; give each its own")


def _lists(option: str, given: Any) -> Any:
    """Nested lists from lists, an array, a tensor, JSON text or a file."""
    if isinstance(given, str | Path):
        import numpy as np

        path = Path(given)
        try:
            if str(given).lstrip().startswith("["):
                given = json.loads(str(given))
            else:
                given = np.load(path) if path.suffix.lower() == ".npy" else json.loads(path.read_bytes())
        except (OSError, ValueError, EOFError, RecursionError) as error:
            raise InputError(
                f"{option}: cannot read {given!s:.80} ({error}); give nested lists, or a JSON or .npy file of them"
            ) from None
    if isinstance(given, list | tuple):
        return [part.tolist() if hasattr(part, "tolist") else part for part in given]
    return given.tolist() if hasattr(given, "tolist") else given


def _at_least(lists: Any, depth: int) -> Any:
    """Wrap a lone chain or slot pair in a list, as the one that all templates share."""
    inner = lists
    for _ in range(depth):
        if not (isinstance(inner, list | tuple) and inner):
            return [lists]
        inner = inner[0]
    return lists


def _matrix(name: str, rows: Any) -> tuple[tuple[float, ...], ...]:
    if not (isinstance(rows, list | tuple) and rows):
        raise InputError(f"{name} is {rows!r:.60}; give a list of rows")
    for index, row in enumerate(rows):
        numbers = isinstance(row, list | tuple) and all(isinstance(x, int | float) and math.isfinite(x) for x in row)
        if not (numbers and row):
            raise InputError(f"{name} row {index} is {row!r:.60}; give a list of numbers")
        if len(row) != len(rows[0]):
            raise InputError(f"{name} row {index} has {len(row)} entries but row 0 has {len(rows[0])}; even them out")
    return tuple(map(tuple, rows))
