"""The runs of each scale. Every N divides its budget, and every grid holds the values that the claims compare."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from hf_diversity.studies.options import Scale
from hf_diversity.training.grid import grid
from hf_diversity.training.options import RunConfig


@dataclass(frozen=True)
class Scratch:
    """The runs of section 4.1.1, at depth 3."""

    seeds: Sequence[int]
    encoder_counts: Sequence[int]
    decoder_counts: Sequence[int]
    overrides: dict[str, Any] = field(default_factory=dict)

    def encoder(self) -> list[RunConfig]:
        return self._grid(preset="classify", num_structures=self.encoder_counts)

    def decoder(self) -> list[RunConfig]:
        """With −, there are enough structures for N = 1,000. The encoder goes without, as it then learns nothing."""
        return self._grid(preset="traces", num_structures=self.decoder_counts, operators="+-*")

    def _grid(self, **options: Any) -> list[RunConfig]:
        return grid(**{"budget": 10_000, "component_depth": [1, 2], **options, "seed": self.seeds} | self.overrides)


SCRATCH: dict[Scale, Scratch] = {
    "smoke": Scratch([0], [10, 50, 400], [10, 100, 1_000], {"max_steps": 20, "num_evals": 3, "test_size": 20}),
    "quick": Scratch([0, 1, 2], [10, 25, 50, 125, 400], [10, 25, 100, 250, 1_000]),
    "paper": Scratch(
        [0, 1, 2, 3, 4],
        [10, 16, 25, 40, 50, 80, 125, 200, 250, 400],
        [10, 16, 25, 40, 50, 80, 100, 200, 250, 400, 625, 1_000],
    ),
}
DESCRIPTIONS: dict[Scale, str] = {
    "smoke": "one seed and a few steps a run. It checks that everything works, and says nothing about the claims.",
    "quick": "the paper's encoder and our decoder in full, with 3 seeds at five values of N.",
    "paper": "the paper's encoder and our decoder in full, with 5 seeds on dense grids of N.",
}
