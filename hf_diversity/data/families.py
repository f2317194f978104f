"""Rows that must stay on one side of a split: duplicates, and a seed with its variants."""

import itertools
from collections.abc import Hashable, Iterator, Sequence

from hf_diversity.data.duplicates import fingerprint, wording_of
from hf_diversity.data.table import Table, is_empty

VARIANT_OF, SEED_HASH = "variant_of", "seed_hash"


def families_of(table: Table, prompts: Sequence[str]) -> list[int]:
    """For each row, the first row of its family."""
    parents = list(range(len(prompts)))

    def root(row: int) -> int:
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    first_rows: dict[Hashable, int] = {}
    for row, tie in _ties(table, prompts):
        if (other := first_rows.setdefault(tie, row)) != row:
            earlier, later = sorted((root(row), root(other)))
            parents[later] = earlier
    return list(map(root, range(len(prompts))))


def _ties(table: Table, prompts: Sequence[str]) -> Iterator[tuple[int, Hashable]]:
    """Rows with an equal tie are of one family."""
    yield from enumerate(map(wording_of, prompts))
    hashes = table.cells(SEED_HASH) if SEED_HASH in table.columns else [None] * len(prompts)
    if wanted := {str(cell) for cell in hashes if not is_empty(cell)}:
        for row, (prompt, seed) in enumerate(zip(prompts, hashes, strict=True)):
            yield from ((row, (SEED_HASH, name)) for name in wanted & {fingerprint(prompt), str(seed)})
    if VARIANT_OF in table.columns:
        cells = zip(table.cells(VARIANT_OF), hashes, strict=True)
        seeds = ["" if is_empty(cell) or not is_empty(seed) else str(cell).removesuffix(".0") for cell, seed in cells]
        yield from ((row, (VARIANT_OF, seed)) for row, seed in (*enumerate(seeds), *_seed_rows(seeds)) if seed)


def _seed_rows(seeds: Sequence[str]) -> list[tuple[int, str]]:
    """`select` puts variants right after their seed, and numbers the rows of its input. Others number this table's."""
    starts = [(row, seed) for row, (before, seed) in enumerate(itertools.pairwise(seeds)) if seed and seed != before]
    if not seeds[0] and not any(seeds[row] for row, _ in starts):
        return starts
    rows = {str(row): row for row, seed in enumerate(seeds) if not seed}
    return [(rows[seed], seed) for seed in set(seeds) if seed in rows]
