"""From the pilots' scores to advice: which N led, and which others the pilots cannot rule out.

Pilots of one seed share their initial weights and their held-out rows, so scores are compared in pairs. An N is ruled
out if any other N beats it in a one-sided paired t-test, at a level of (1 − confidence) / (the number of other N).
The truly best of the N that were tried faces just that many tests, so it stays in with at least the stated confidence.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from scipy import stats

from hf_diversity.report.table import Table, spread

MIN_SPREAD = 0.005  # of a difference, over seeds; scores are counts of rows, and can agree exactly by chance
BARELY_LEARNED = 0.15  # an accuracy; it only chooses the remedy that is offered


@dataclass(frozen=True, eq=False)
class Advice:
    budget: int
    metric: str
    counts: list[int]
    """The N that were tried, rising."""
    scores: Float[np.ndarray, "seed count"]
    confidence: float
    report: Path | None = None

    @property
    def leader(self) -> int:
        """The N with the best mean score, however slight its lead."""
        return self.counts[self._merits.mean(0).argmax()]

    @property
    def is_plausible(self) -> Bool[np.ndarray, " count"]:
        num_seeds, num_counts = self.scores.shape
        leads = self._merits[:, :, None] - self._merits[:, None, :]  # seed, rival, count
        errors = np.maximum(leads.std(0, ddof=1), MIN_SPREAD) / math.sqrt(num_seeds)
        critical = stats.t.isf((1 - self.confidence) / (num_counts - 1), num_seeds - 1)
        return (leads.mean(0) <= critical * errors).all(0)

    @property
    def interval(self) -> tuple[int, int]:
        """The least and the greatest N that is not ruled out."""
        plausible = np.compress(self.is_plausible, self.counts).tolist()
        return plausible[0], plausible[-1]

    @property
    def can_tell(self) -> bool:
        return self.interval != (self.counts[0], self.counts[-1])

    @property
    def num_structures(self) -> int | None:
        """None if the pilots cannot tell."""
        return self.leader if self.can_tell else None

    @property
    def num_realizations(self) -> int | None:
        return self.budget // self.leader if self.can_tell else None

    @property
    def table(self) -> Table:
        rows = [
            [f"{count:,}", f"{self.budget / count:,.1f}".removesuffix(".0"), spread(scores), "no" if stays else "yes"]
            for count, scores, stays in zip(self.counts, self.scores.T, self.is_plausible, strict=True)
        ]
        caption = f"Held-out scores, mean (lowest to highest) over {len(self.scores)} seeds"
        return Table(["N", "K / N", self.metric, "ruled out"], rows, caption, "pilots")

    def as_json(self) -> dict[str, Any]:
        names = ("num_structures", "num_realizations", "interval", "can_tell", "leader", "confidence", "budget")
        pilots = [
            {"num_structures": count, self.metric: scores, "ruled_out": not is_plausible}
            for count, scores, is_plausible in zip(self.counts, self.scores.T.tolist(), self.is_plausible, strict=True)
        ]
        report = self.report and str(self.report)
        return {name: getattr(self, name) for name in names} | {"pilots": pilots, "report": report}

    def __str__(self) -> str:
        (low, high), first, last = self.interval, self.counts[0], self.counts[-1]
        if not self.can_tell:
            remedy = "More seeds, longer pilots or more held-out rows may settle it"
            if self.metric != "loss" and self.scores.max() < BARELY_LEARNED:
                remedy = "They have hardly learned the task: train them for longer, or use a stronger model"
            return f"The pilots cannot tell which N from {first:,} to {last:,} is best. {remedy}."
        text = f"Use N = {self.leader:,} structures, which makes M = {self.num_realizations:,}. "
        text += f"With {100 * self.confidence:g}% confidence, the best of the N that were tried is "
        text += "that one." if low == high else f"between {low:,} and {high:,}."
        if self.leader in (first, last):
            text += f" No {'smaller' if self.leader == first else 'larger'} N was tried."
        return text

    @property
    def _merits(self) -> Float[np.ndarray, "seed count"]:
        """More is better."""
        return -self.scores if self.metric == "loss" else self.scores
