"""The runs of each scale. Appendix D gives the main grid, E.2 the depths and F the minimal settings."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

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
Grids = dict[str, list[RunConfig]]
MINIMAL_SETTINGS = ((3, 1), (3, 4), (5, 4))  # templates and layers


class Model(NamedTuple):
    name: str
    preset: str
    prefix: str
    """Of its subfolders."""


MODELS = AUTHORS, GPT2 = Model("the authors' model", "authors", "authors-"), Model("GPT-2", "paper", "")


@dataclass(frozen=True)
class Plan:
    description: str
    seeds: Sequence[int]
    divs: Sequence[float]
    rows_per_pair: int
    rows_per_fact: int
    overrides: dict[str, Any] = field(default_factory=dict)
    model: Model = GPT2

    @property
    def stages_div(self) -> float:
        return min(self.divs, key=lambda div: abs(div - STAGES_DIV))

    def main(self, **narrowed: Any) -> Grids:
        """The main grid, or the part of it that another study shares."""
        subfolder = self.model.prefix.removesuffix("-") or "main"
        return {subfolder: self.grid(**{"structure": STRUCTURES, "div": self.divs} | narrowed)}

    def depths(self) -> Grids:
        others = self.grid(structure=BOTH_VARY, num_layers=[1, 10], div=self.divs)
        return {f"{self.model.prefix}depth": others} | self.main(structure=BOTH_VARY)

    def minimal(self) -> Grids:
        """As many facts as templates, uniform generic tokens, and template n with the slots n and n + N."""
        configs = [
            config
            for count, num_layers in MINIMAL_SETTINGS
            for config in self.grid(
                num_layers=num_layers,
                num_facts=count,
                seq_len=2 * count,
                slots=[[template, template + count] for template in range(count)],
                chains=[[1 / 3] * 3] * 3,
                div=[1 / count, (count - 1) / count],
            )
        ]
        return {f"{self.model.prefix}minimal": configs}

    def grid(self, **options: Any) -> list[RunConfig]:
        return grid(
            **{"preset": self.model.preset, **self.overrides, **options, "seed": options.get("seed", self.seeds)}
        )


SMALL_WORLD = {"seq_len": 24, "num_facts": 40, "learning_rate": 3e-3}
PLANS: dict[Scale, Plan] = {
    "smoke": Plan(
        "one seed and 10 steps a run. It checks that everything works, and says nothing about the claims.",
        seeds=[0],
        divs=[LOW, HIGH],
        rows_per_pair=3,
        rows_per_fact=2,
        overrides=SMALL_WORLD | {"max_steps": 10, "num_evals": 4, "test_size": 16, "batch_size": 16},
    ),
    "quick": Plan(
        "40 facts in rows of 24 tokens, at three DIVs, for 3,000 steps at 30 times the paper's learning rate. Claims "
        "about long training are not tested.",
        seeds=[0, 1, 2],
        divs=[LOW, MIDDLE, HIGH],
        rows_per_pair=50,
        rows_per_fact=20,
        overrides=SMALL_WORLD | {"max_steps": 3_000, "num_evals": 24, "batch_size": 32},
    ),
    "paper": Plan(
        "the paper's grids, with 3 seeds and 50,000 steps a run.",
        seeds=[0, 1, 2],
        divs=EVERY_DIV,
        rows_per_pair=250,
        rows_per_fact=50,
    ),
}
