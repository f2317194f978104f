"""SCAN's commands, split by structure and then at random."""

from pydantic import Field

from hf_diversity.core.options import Options
from hf_diversity.core.seeds import stream
from hf_diversity.scan.grammar import Command, commands


class ScanOptions(Options):
    ood_share: float = Field(0.1, ge=0, le=0.9)
    """The share of the structures whose rows all go to test_ood."""
    id_share: float = Field(0.05, ge=0, le=0.9)
    """The share of the other rows that go to test_id."""
    seed: int = 0
    """The seed of the splits and of the rows' order."""


def scan_splits(options: ScanOptions) -> dict[str, list[Command]]:
    """Each command is in one split, and each structure of test_id is in train. An empty split is left out."""
    rows = commands()
    rows = [rows[index] for index in stream(options.seed, "scan", "rows").permutation(len(rows))]
    structures = stream(options.seed, "scan", "structures").permutation(sorted({row.structure for row in rows}))
    novel = set(structures[: round(options.ood_share * len(structures))].tolist())
    usual = [row for row in rows if row.structure not in novel]
    last = {row.structure: row for row in usual}
    tested = set([row for row in usual if row != last[row.structure]][: round(options.id_share * len(usual))])
    splits = {
        "train": [row for row in usual if row not in tested],
        "test_id": [row for row in usual if row in tested],
        "test_ood": [row for row in rows if row.structure in novel],
    }
    return {name: split for name, split in splits.items() if split}
