"""How a dataset spends its rows: N structures, with M rows each.

Real data is uneven, so N flatters it. The *effective* number of structures, the exponential of their entropy, is the
N of an even dataset that is as hard to predict. The share of rows whose structure occurs once estimates the chance
that one more row from the same source brings a new structure (the Good-Turing estimate).
"""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from hf_diversity.curation import diversity
from hf_diversity.curation.keys import NO_KEY, keys_of
from hf_diversity.curation.options import AuditOptions
from hf_diversity.curation.risks import Risk, find_risks
from hf_diversity.curation.structures import GIVEN, Structures, assign_structures
from hf_diversity.data.duplicates import wording_of
from hf_diversity.data.leaks import find_leaks
from hf_diversity.data.splits import tables_to_test_on
from hf_diversity.data.tables import Source, name_of, read_table
from hf_diversity.word_problems.problems import template_of

SAMPLE_SIZES = (100, 1_000, 10_000, 100_000)
NEXT_ROWS = 1_000


@dataclass(frozen=True)
class Common:
    structure: str
    num_rows: int
    example_row: int
    example: str
    effective_num_rows: float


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
    share_at_risk: float
    at_risk: list[Risk]
    """The test rows with a structure, a part of one or a word that training lacks."""


@dataclass(frozen=True)
class Audit:
    source: str
    kind: str
    origin: str
    why: str | None
    """Why `auto` chose this kind."""
    form: str | None
    num_rows: int
    num_extracted: int
    num_structures: int
    effective_num_structures: float
    num_singletons: int
    expected_new_structures: float
    """Among the next 1,000 rows from the same source."""
    structures_in_sample: dict[int, float]
    """The mean N of random samples of fixed sizes, which can be compared between datasets."""
    effective_num_rows: float
    """The sum of the structures' effective M, for which text that their rows share counts once."""
    effective_realizations: dict[str, float]
    semantic_distance: float | None
    """How unlike two prompts of one structure are, from 0 to 1. It does not grow with the number of rows."""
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
    row_structures: list[str | None] = field(repr=False)
    """Each row's structure. `to_dict` leaves it out."""
    test: Overlap | None = None
    """Of all test splits together. Their rows are numbered in one run."""
    test_splits: dict[str, Overlap] = field(default_factory=dict)
    """Of each test split, if there are several."""
    report: str | None = None
    """The path of the HTML page."""

    def to_dict(self) -> dict[str, Any]:
        figures = asdict(replace(self, row_structures=[]))
        del figures["row_structures"]
        return figures

    def __str__(self) -> str:
        from hf_diversity.curation.audit_text import summary

        return summary(self)


def audit(
    source: Source, test: "Source | None" = None, *, output_dir: str | Path | None = None, **settings: Any
) -> Audit:
    """Measure `source`, and write a page if there is an `output_dir`. `settings` are the fields of `AuditOptions`."""
    options = AuditOptions(**settings)
    table = read_table(source, options.split, options)
    test_tables = {} if test is None else tables_to_test_on(test, options, options.test_split)
    train = assign_structures(table, options)
    tests = {name: assign_structures(each, options, like=train) for name, each in test_tables.items()}
    index = _Index(train)
    overlaps = {name: _overlap(train, index, each) for name, each in tests.items()}
    sizes = [len(group) for group in train.groups.values()]
    total, counts, groups = sum(sizes), np.array(sizes), list(train.groups.values())
    effective = diversity.effective_rows(train.texts, groups).tolist() if groups else []
    reasons = Counter(label.reason for label in train.labels if label.reason)
    result = Audit(
        source=name_of(source),
        kind=train.kind,
        origin=train.origin,
        why=train.why,
        form=train.form,
        num_rows=len(table),
        num_extracted=total,
        num_structures=len(sizes),
        effective_num_structures=diversity.effective_number(counts),
        num_singletons=sizes.count(1),
        expected_new_structures=diversity.expected_new_structures(counts, NEXT_ROWS),
        structures_in_sample={
            size: diversity.expected_structures(counts, size) for size in SAMPLE_SIZES if size <= total
        },
        effective_num_rows=sum(effective),
        effective_realizations=_spread(effective),
        semantic_distance=diversity.mean_distance(train.texts, groups),
        realizations=_spread(sizes),
        structures_by_realizations=dict(sorted(Counter(sizes).items())),
        rows_by_depth=dict(sorted(Counter(label.depth for label in train.labels if label.depth is not None).items())),
        num_duplicates=index.num_duplicates,
        num_near_duplicates=index.num_near_duplicates,
        commonest=[
            Common(name, len(group), group[0], train.texts[group[0]], count)
            for (name, group), count in zip(train.groups.items(), effective[: options.num_commonest], strict=False)
        ],
        not_extracted={
            reason: [row for row, label in enumerate(train.labels) if label.reason == reason]
            for reason, _ in reasons.most_common()
        },
        row_structures=train.of_rows,
        test=_together(list(overlaps.values())) if overlaps else None,
        test_splits=overlaps if len(overlaps) > 1 else {},
    )
    if output_dir is None:
        return result
    from hf_diversity.curation.audit_page import write_audit

    return replace(result, report=str(write_audit(result, Path(output_dir))))


class _Index:
    """The first row with each template and structure. An empty prompt matches nothing."""

    def __init__(self, train: Structures) -> None:
        wordings = keys_of(train.texts, wording_of)
        firsts = np.sort(np.unique(wordings, return_index=True)[1])
        rows = firsts[wordings[firsts] != NO_KEY].tolist()
        self.templates: dict[tuple[int, str | None], int] = {}
        for row, key in zip(rows, keys_of([train.texts[row] for row in rows], template_of).tolist(), strict=True):
            self.templates.setdefault((key, train.of_rows[row]), row)
        self.num_duplicates = int(np.count_nonzero(wordings != NO_KEY)) - len(rows)
        self.num_near_duplicates = len(rows) - len(self.templates)


def _overlap(train: Structures, index: _Index, test: Structures) -> Overlap:
    leaks, leaked = [], find_leaks(train.texts, test.texts)
    for row, key in enumerate(zip(keys_of(test.texts, template_of).tolist(), test.of_rows, strict=True)):
        if (match := leaked.get(row, index.templates.get(key))) is not None:
            leaks.append(Leak(row, match, row in leaked, test.texts[row]))
    num_seen = sum(len(group) for name, group in test.groups.items() if name in train.groups)
    kind = train.kind if train.kind == test.kind else GIVEN
    risks = find_risks(train.examples, train.groups, test.examples, test.of_rows, kind)
    return _with_shares(len(test.labels), sum(map(len, test.groups.values())), num_seen, leaks, risks)


def _together(overlaps: list[Overlap]) -> Overlap:
    num_rows, leaks, risks = 0, [], []
    for overlap in overlaps:
        leaks += [replace(leak, test_row=num_rows + leak.test_row) for leak in overlap.leaks]
        risks += [replace(risk, test_row=num_rows + risk.test_row) for risk in overlap.at_risk]
        num_rows += overlap.num_rows
    num_extracted = sum(overlap.num_extracted for overlap in overlaps)
    return _with_shares(num_rows, num_extracted, sum(overlap.num_seen for overlap in overlaps), leaks, risks)


def _with_shares(num_rows: int, num_extracted: int, num_seen: int, leaks: list[Leak], risks: list[Risk]) -> Overlap:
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
        share_at_risk=len(risks) / num_rows,
        at_risk=risks,
    )


def _spread(sizes: Sequence[float]) -> dict[str, float]:
    if not sizes:
        return {}
    return {"min": min(sizes), "median": statistics.median(sizes), "mean": statistics.fmean(sizes), "max": max(sizes)}
