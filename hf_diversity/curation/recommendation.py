"""What `plan` found for a user's own rows, as figures, in words and as JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hf_diversity.curation.race import RANDOM, Race
from hf_diversity.report.table import Table

ACCURACY, LOSS = "acc_answer", "loss"


class Pilot(NamedTuple):
    selection: str
    seed: int
    budget: int
    scores: Mapping[str, Mapping[str, float]]
    """By test split and metric."""

    def mean(self, metric: str) -> float:
        return float(np.mean([scores[metric] for scores in self.scores.values()]))


@dataclass(frozen=True, eq=False)
class Recommendation:
    budget: int
    metric: str
    race: Race
    pilots: Sequence[Pilot]
    num_rows: int
    num_structures: int
    """Both are of the selected file."""
    output: Path
    obstacle: str = ""
    """Why accuracy could not decide, and what would help."""
    report: Path | None = None

    @property
    def selection(self) -> str:
        """`random`, or the flags of `select`."""
        return self.race.winner

    @property
    def gain(self) -> float:
        """Over a random sample: the rise in accuracy, or the fall in loss, as a mean over the test splits."""
        return self.race.gain(self.selection).mean

    @property
    def interval(self) -> tuple[float, float]:
        return self.race.gain(self.selection).interval

    @property
    def can_tell(self) -> bool:
        """Whether the interval lies above zero."""
        return self.interval[0] > 0

    @property
    def num_realizations(self) -> int:
        return self.num_rows // max(1, self.num_structures)

    @property
    def best_challenger(self) -> str:
        return self.race.challengers[0] if self.selection == RANDOM else self.selection

    @property
    def table(self) -> Table:
        splits, rows = list(self.pilots[0].scores), []
        for name in sorted(self.race.names, key=lambda name: -self.race.gain(name).mean):
            own = [pilot for pilot in self.pilots if (pilot.selection, pilot.budget) == (name, self.budget)]
            means = (
                np.mean([pilot.scores[split][self.metric] for pilot in own if split in pilot.scores])
                for split in splits
            )
            rows.append(
                [name, str(len(own)), *(f"{mean:.3f}" for mean in means), "" if name == RANDOM else self._gain(name)]
            )
        header = ["selection", "pilots", *(split.removeprefix("test_") for split in splits), "gain over random"]
        caption = f"Mean {self.metric} of the pilots. A gain compares pilots of the same round."
        return Table(header, rows, caption, "selections")

    def as_json(self) -> dict[str, Any]:
        names = ("selection", "gain", "interval", "can_tell", "metric", "budget", "num_structures", "num_realizations")
        gains = {name: self.race.gain(name)._asdict() for name in self.race.names if name != RANDOM}
        files = {"output": str(self.output), "report": self.report and str(self.report)}
        details = {"confidence": self.race.confidence, "obstacle": self.obstacle, "gains": gains}
        return (
            {name: getattr(self, name) for name in names}
            | details
            | files
            | {"pilots": [each._asdict() for each in self.pilots]}
        )

    def __str__(self) -> str:
        name, what = self.best_challenger, "accuracy" if self.metric == ACCURACY else "lower loss"
        gain = f"{self._gain(name)} in {what}, with {self.race.confidence:.0%} confidence"
        if self.selection == RANDOM:
            text = f"Random is as good, so use a random sample. The best other selection, `{name}`, gains {gain}."
        else:
            text = f"Use `select {name}`. Its expected gain over a random sample is {gain}."
            text += "" if self.can_tell else " Random may be as good."
        return f"{self.obstacle} {text}".strip()

    def _gain(self, name: str) -> str:
        mean, _, (low, high) = self.race.gain(name)
        return f"{mean:+.3f} ({low:+.3f} to {high:+.3f})"
