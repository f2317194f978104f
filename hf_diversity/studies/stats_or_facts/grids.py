"""The runs of each scale. Appendix D gives the main grid, E.2 the depths and F the minimal settings."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from hf_diversity.studies.options import Scale
from hf_diversity.training.config import RunConfig
from hf_diversity.training.grid import grid

STRUCTURES = SLOTS_VARY, CHAINS_VARY, BOTH_VARY = "MC1Pos10", "MC10Pos1", "MC10Pos10"
TITLES = {
    SLOTS_VARY: f"{SLOTS_VARY}: slots vary",
    CHAINS_VARY: f"{CHAINS_VARY}: chains vary",
    BOTH_VARY: f"{BOTH_VARY}: both vary",
}
WITH_SLOTS, WITH_CHAINS = (SLOTS_VARY, BOTH_VARY), (CHAINS_VARY, BOTH_VARY)
LOW, MIDDLE, HIGH = 0.1, 0.5, 0.9
EVERY_DIV = tuple(tenths / 10 for tenths in range(1, 10))
STAGES_DIV = 0.8
MINIMAL_SETTINGS = ((3, 1), (3, 4), (5, 4))  # templates and layers


@dataclass(frozen=True)
class Plan:
    description: str
    preset: str
    seeds: Sequence[int]
    divs: Sequence[float]
    depth_seeds: Sequence[int]
    depth_divs: Sequence[float]
    authors_divs: Sequence[float]
    rows_per_pair: int
    rows_per_fact: int
    overrides: dict[str, Any] = field(default_factory=dict)

    @property
    def stages_div(self) -> float:
        return min(self.divs, key=lambda div: abs(div - STAGES_DIV))

    def main(self, **narrowed: Any) -> list[RunConfig]:
        """The main grid, or the part of it that another study shares."""
        return self._grid(**{"structure": STRUCTURES, "div": self.divs} | narrowed)

    def depths(self, *num_layers: int) -> list[RunConfig]:
        return self._grid(structure=BOTH_VARY, num_layers=num_layers, div=self.depth_divs, seed=self.depth_seeds)

    def minimal(self) -> list[RunConfig]:
        """As many facts as templates, uniform generic tokens, and template n with the slots n and n + N."""
        return [
            config
            for count, num_layers in MINIMAL_SETTINGS
            for config in self._grid(
                num_layers=num_layers,
                num_facts=count,
                seq_len=2 * count,
                slots=[[template, template + count] for template in range(count)],
                chains=[[1 / 3] * 3] * 3,
                div=[1 / count, (count - 1) / count],
            )
        ]

    def on_authors_divs(self, preset: str) -> list[RunConfig]:
        return self._grid(preset=preset, structure=BOTH_VARY, div=self.authors_divs) if self.authors_divs else []

    def _grid(self, **options: Any) -> list[RunConfig]:
        return grid(**{"preset": self.preset} | self.overrides | options | {"seed": options.get("seed", self.seeds)})


PLANS: dict[Scale, Plan] = {
    "smoke": Plan(
        "one seed and 30 steps a run. It checks that everything works, and says nothing about the claims.",
        preset="quick",
        seeds=[0],
        divs=[LOW, HIGH],
        depth_seeds=[0],
        depth_divs=[LOW, HIGH],
        authors_divs=[LOW, HIGH],
        rows_per_pair=3,
        rows_per_fact=2,
        overrides={"max_steps": 30, "num_evals": 6, "test_size": 32},
    ),
    "quick": Plan(
        "the paper's data and depth on a stock GPT-2, trained for 3,000 steps at 30 times the paper's rate, at four "
        "DIVs. Claims about long training stay inconclusive.",
        preset="quick",
        seeds=[0, 1, 2],
        divs=[LOW, 0.2, MIDDLE, HIGH],
        depth_seeds=[0],
        depth_divs=[LOW, HIGH],
        authors_divs=[],
        rows_per_pair=50,
        rows_per_fact=20,
    ),
    "paper": Plan(
        "the paper's grids, with 3 seeds and 50,000 steps a run, on a stock GPT-2 unless the authors' model is named.",
        preset="paper",
        seeds=[0, 1, 2],
        divs=EVERY_DIV,
        depth_seeds=[0, 1, 2],
        depth_divs=EVERY_DIV,
        authors_divs=[LOW, 0.2, 0.3],
        rows_per_pair=250,
        rows_per_fact=50,
    ),
}
