"""How a dataset spends its rows: N structures, with M rows each.

Real data is uneven, so N flatters it. The *effective* number of structures, the exponential of their entropy, is the
N of an even dataset that is as hard to predict. The share of rows whose structure occurs once estimates the chance
that one more row from the same source brings a new structure (the Good-Turing estimate).
"""

import math
import statistics
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from hf_diversity.curation.options import AuditOptions
from hf_diversity.curation.structures import StructureFunction, Structures, assign_structures
from hf_diversity.data.duplicates import wording_of
from hf_diversity.data.leaks import find_leaks
from hf_diversity.data.splits import tables_to_test_on
from hf_diversity.data.tables import Source, name_of, read_table
from hf_diversity.word_problems.problems import template_of


@dataclass(frozen=True)
class Common:
    structure: str
    num_rows: int
    example_row: int
    example: str


@dataclass(frozen=True)
class Leak:
    test_row: int
    train_row: int
    is_exact: bool
    """The training row equals or contains the prompt. Else the two differ only in digits and first names."""
    text: str


@dataclass(frozen=True)
class Overlap:
    """A test set beside the training set."""

    num_rows: int
    num_extracted: int
    num_seen: int
    share_seen: float | None
    """Of the test rows that have a structure, the share whose structure occurs in training."""
    num_leaked: int
    share_leaked: float
    """Of all test rows, the share whose prompt a training row equals or contains."""
    num_near_leaked: int
    leaks: list[Leak]


@dataclass(frozen=True)
class Audit:
    source: str
    origin: str
    form: str | None
    num_rows: int
    num_extracted: int
    num_structures: int
    effective_num_structures: float
    num_singletons: int
    realizations: dict[str, float]
    """The min, median, mean and max of M."""
    structures_by_realizations: dict[int, int]
    rows_by_depth: dict[int, int]
    num_duplicates: int
    """Rows that repeat an earlier prompt, whatever its Unicode form, case, spacing and sentence punctuation."""
    num_near_duplicates: int
    """Further rows that repeat one but for its digits and first names."""
    commonest: list[Common]
    not_extracted: dict[str, list[int]]
    """The rows without a structure, by reason."""
    test: Overlap | None = None
    """Of all test splits together. Their rows are numbered in one run."""
    test_splits: dict[str, Overlap] = field(default_factory=dict)
    """Of each test split, if there are several."""
    report: str | None = None
    """The path of the HTML page."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        from hf_diversity.curation.audit_text import summary

        return summary(self)


def audit(
    source: Source,
    test: "Source | None" = None,
    *,
    structure: StructureFunction | None = None,
    output_dir: str | Path | None = None,
    **settings: Any,
) -> Audit:
    """Measure `source`, and write a page if there is an `output_dir`. `settings` are the fields of `AuditOptions`."""
    options = AuditOptions(**settings)
    table = read_table(source, options.split, options)
    test_tables = {} if test is None else tables_to_test_on(test, options, options.test_split)
    train = assign_structures(table, options, structure)
    tests = {name: assign_structures(each, options, structure) for name, each in test_tables.items()}
    index = _Index(train)
    overlaps = {name: _overlap(train, index, each) for name, each in tests.items()}
    sizes = [len(group) for group in train.groups.values()]
    total = sum(sizes)
    reasons = Counter(label.reason for label in train.labels if label.reason)
    result = Audit(
        source=name_of(source),
        origin=train.origin,
        form=train.form,
        num_rows=len(table),
        num_extracted=total,
        num_structures=len(sizes),
        effective_num_structures=math.exp(-sum(size / total * math.log(size / total) for size in sizes))
        if sizes
        else 0,
        num_singletons=sizes.count(1),
        realizations=_spread(sizes),
        structures_by_realizations=dict(sorted(Counter(sizes).items())),
        rows_by_depth=dict(sorted(Counter(label.depth for label in train.labels if label.depth is not None).items())),
        num_duplicates=index.num_texts - len(index.wordings),
        num_near_duplicates=index.num_near_duplicates,
        commonest=[
            Common(name, len(group), group[0], train.texts[group[0]])
            for name, group in list(train.groups.items())[: options.num_commonest]
        ],
        not_extracted={
            reason: [row for row, label in enumerate(train.labels) if label.reason == reason]
            for reason, _ in reasons.most_common()
        },
        test=_together(list(overlaps.values())) if overlaps else None,
        test_splits=overlaps if len(overlaps) > 1 else {},
    )
    if output_dir is None:
        return result
    from hf_diversity.curation.audit_page import write_audit

    return replace(result, report=str(write_audit(result, Path(output_dir))))


class _Index:
    """The first row with each wording, and with each template and structure. An empty question matches nothing."""

    def __init__(self, train: Structures) -> None:
        self.wordings: dict[str, int] = {}
        self.templates: dict[tuple[str, str | None], int] = {}
        self.num_texts = 0
        for row, (text, label) in enumerate(zip(train.texts, train.labels, strict=True)):
            if wording := wording_of(text):
                self.num_texts += 1
                if self.wordings.setdefault(wording, row) == row:
                    self.templates.setdefault((template_of(text), label.structure), row)
        self.num_near_duplicates = len(self.wordings) - len(self.templates)


def _overlap(train: Structures, index: _Index, test: Structures) -> Overlap:
    leaks, leaked = [], find_leaks(train.texts, test.texts)
    for row, (text, label) in enumerate(zip(test.texts, test.labels, strict=True)):
        match = leaked[row] if row in leaked else index.templates.get((template_of(text), label.structure))
        if match is not None:
            leaks.append(Leak(row, match, row in leaked, text))
    num_seen = sum(len(group) for name, group in test.groups.items() if name in train.groups)
    return _with_shares(len(test.labels), sum(map(len, test.groups.values())), num_seen, leaks)


def _together(overlaps: list[Overlap]) -> Overlap:
    num_rows, leaks = 0, []
    for overlap in overlaps:
        leaks += [replace(leak, test_row=num_rows + leak.test_row) for leak in overlap.leaks]
        num_rows += overlap.num_rows
    num_extracted = sum(overlap.num_extracted for overlap in overlaps)
    return _with_shares(num_rows, num_extracted, sum(overlap.num_seen for overlap in overlaps), leaks)


def _with_shares(num_rows: int, num_extracted: int, num_seen: int, leaks: list[Leak]) -> Overlap:
    num_leaked = sum(leak.is_exact for leak in leaks)
    return Overlap(
        num_rows=num_rows,
        num_extracted=num_extracted,
        num_seen=num_seen,
        share_seen=num_seen / num_extracted if num_extracted else None,
        num_leaked=num_leaked,
        share_leaked=num_leaked / num_rows,
        num_near_leaked=len(leaks) - num_leaked,
        leaks=leaks,
    )


def _spread(sizes: list[int]) -> dict[str, float]:
    if not sizes:
        return {}
    return {"min": min(sizes), "median": statistics.median(sizes), "mean": statistics.fmean(sizes), "max": max(sizes)}
