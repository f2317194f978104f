"""One rule for every claim.

A claim gives a number for each seed, and says on which side of a threshold it should lie. It holds if every seed is
on that side, and does not hold if every seed is on the other. Otherwise, or with too few seeds, the verdict is
inconclusive. Without runs that are long enough, the claim is not tested.

A check of a theorem needs no runs: it is one computed number.
"""

import contextlib
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from hf_diversity.report.table import Table, spread
from hf_diversity.studies.results import Missing, Results

MIN_SEEDS = 3
SIDES = {"at least": operator.ge, "at most": operator.le, "above": operator.gt}
OUTCOMES = HOLDS, FAILS, INCONCLUSIVE, UNTESTED = "holds", "does not hold", "inconclusive", "not tested"
_COLUMNS = ["claim", "statement", "measurement", "rule", "model", "verdict", "seeds", "mean", "lowest", "highest"]
RULE = (
    "A claim holds if every seed meets its rule, and does not hold if none does. It is inconclusive if the seeds "
    f"disagree, if there are fewer than {MIN_SEEDS}, or if a model that learned nothing is what meets it. It is "
    "not tested if the runs are missing, or shorter than the rule asks."
)


class Rule(NamedTuple):
    side: Literal["at least", "at most", "above"]
    threshold: float

    def is_met(self, value: float) -> bool:
        return SIDES[self.side](value, self.threshold)

    def __str__(self) -> str:
        return f"{self.side} {self.threshold:g}"


class Premise(NamedTuple):
    """What the runs of each seed must show for a claim to say anything about them."""

    otherwise: str
    is_met: Callable[[Results], bool]


@dataclass(frozen=True)
class Claim:
    name: str
    source: str
    """Where the paper makes it."""
    statement: str
    measurement: str
    measure: Callable[[Results], Any]
    """The number, from the runs of one seed. NaN or `Missing` if that seed gives none."""
    rule: Rule
    min_steps: int = 0
    premise: Premise | None = None

    @property
    def demand(self) -> str:
        return f"{self.rule}, in runs of {self.min_steps:,} steps or more"


class Check(Claim):
    """A claim that is settled by computation alone."""

    @property
    def demand(self) -> str:
        return str(self.rule)


@dataclass(frozen=True)
class Verdict:
    claim: Claim
    by_seed: dict[int, float]
    outcome: str
    reason: str
    computed: float | None = None
    """A check's number."""
    model: str = ""

    @property
    def values(self) -> list[float]:
        return list(self.by_seed.values()) if self.computed is None else [self.computed]

    @property
    def measured(self) -> str:
        return spread(np.array(self.values))

    def as_row(self) -> list[Any]:
        """Under `_COLUMNS`."""
        about = self.claim.name, self.claim.statement, self.claim.measurement, str(self.claim.rule)
        return [*about, self.model, self.outcome, len(self.values), *self._summaries]

    def as_json(self) -> dict[str, Any]:
        claim, (mean, *ends) = self.claim, self._summaries
        return {
            "claim": claim.name,
            "model": self.model,
            "source": claim.source,
            "statement": claim.statement,
            "measurement": claim.measurement,
            "by_seed": self.by_seed,
            "mean": mean,
            "range": ends if self.values else None,
            "rule": claim.demand,
            "verdict": self.outcome,
            "reason": self.reason,
        }

    @property
    def _summaries(self) -> list[float | None]:
        return [float(summary(self.values)) if self.values else None for summary in (np.mean, np.min, np.max)]


def judge(claim: Claim, results: Results, caveat: str = "") -> Verdict:
    """With a `caveat`, the claim is measured but not judged."""
    if isinstance(claim, Check):
        value = float(claim.measure(results))
        return Verdict(claim, {}, HOLDS if claim.rule.is_met(value) else FAILS, "computed", value)
    by_seed = {}
    for seed, runs in results.by_seed.items():
        with contextlib.suppress(Missing):
            if math.isfinite(value := float(claim.measure(runs))):
                by_seed[seed] = value
    num_seeds, num_steps = len(by_seed), min(results.values("max_steps"))
    num_met = sum(map(claim.rule.is_met, by_seed.values()))
    if caveat:
        return Verdict(claim, by_seed, UNTESTED, caveat)
    if num_steps < claim.min_steps:
        return Verdict(claim, by_seed, UNTESTED, f"only {num_steps:,} steps")
    if num_seeds < MIN_SEEDS:
        return Verdict(claim, by_seed, INCONCLUSIVE, f"measured on {num_seeds} of the {MIN_SEEDS} seeds needed")
    outcome = {num_seeds: HOLDS, 0: FAILS}.get(num_met, INCONCLUSIVE)
    if outcome == HOLDS and claim.premise and not all(claim.premise.is_met(results.by_seed[seed]) for seed in by_seed):
        return Verdict(claim, by_seed, INCONCLUSIVE, claim.premise.otherwise)
    return Verdict(claim, by_seed, outcome, f"{num_met} of {num_seeds} seeds meet the rule")


def verdict_table(verdicts: Sequence[Verdict]) -> Table:
    """A row for each claim, with the models side by side."""
    columns = [name for model in _models(verdicts) for name in (model or "Verdict", "Mean (range), and why")]
    rows = [
        [f"{claim.statement} ({claim.source})", *cells, claim.measurement, claim.demand]
        for claim, cells in _side_by_side(verdicts, lambda each: f"{each.measured}; " * bool(each.values) + each.reason)
    ]
    data = [_COLUMNS, *(verdict.as_row() for verdict in verdicts)]
    return Table(["The paper's claim", *columns, "Measurement", "Rule"], rows, tally(verdicts), "verdicts", data)


def short_table(verdicts: Sequence[Verdict]) -> Table:
    """For a terminal."""
    columns = [name for model in _models(verdicts) for name in (model or "verdict", "mean (range)")]
    rows = [
        [claim.name, str(claim.rule), *cells] for claim, cells in _side_by_side(verdicts, lambda each: each.measured)
    ]
    return Table(["claim", "rule", *columns], rows, tally(verdicts))


def tally(verdicts: Sequence[Verdict]) -> str:
    """Of the first model, with the claims on which another one says the opposite."""
    first = _models(verdicts)[0]
    outcomes = [verdict.outcome for verdict in verdicts if verdict.model == first]
    counts = "; ".join(f"{name}: {outcomes.count(name)}" for name in OUTCOMES)
    flips = [claim.name for claim, cells in _side_by_side(verdicts, lambda _: "") if {HOLDS, FAILS} <= {*cells}]
    differences = f" The models give opposite verdicts on {', '.join(flips)}." * bool(flips)
    return f"{len(outcomes)} claims{f', on {first}' * bool(first)}. {counts}.{differences}"


def _models(verdicts: Sequence[Verdict]) -> list[str]:
    return list(dict.fromkeys(verdict.model for verdict in verdicts))


def _side_by_side(verdicts: Sequence[Verdict], detail: Callable[[Verdict], str]) -> list[tuple[Claim, list[str]]]:
    """Each claim, with an outcome and a detail for each model."""
    cells: dict[str, list[str]] = defaultdict(list)
    for verdict in verdicts:
        cells[verdict.claim.name] += [verdict.outcome, detail(verdict)]
    return [(claim, cells[name]) for name, claim in {each.claim.name: each.claim for each in verdicts}.items()]
