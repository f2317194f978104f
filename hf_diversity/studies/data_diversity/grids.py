"""The runs of each scale. Every N divides its budget, and every grid holds the values that the claims compare."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from hf_diversity.studies.data_diversity.mocks import ARCHITECTURES, model_folder
from hf_diversity.studies.options import Scale
from hf_diversity.training.config import RunConfig
from hf_diversity.training.grid import grid
from hf_diversity.word_problems.options import Arm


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


@dataclass(frozen=True)
class Tuned:
    """The runs of sections 4.1.2 and 4.2. The two presets give the training settings at every scale."""

    smaller: str
    larger: str
    seeds: Sequence[int]
    realizations: Sequence[int]
    circuit_options: dict[str, Any]
    gsm8k_seeds: Sequence[int]
    budgets: Sequence[int]
    full_data: dict[str, Any]
    gsm8k_options: dict[str, Any] = field(default_factory=dict)
    overrides: dict[str, Any] = field(default_factory=dict)
    caveat: str = ""

    def smaller_on_circuits(self, *component_depths: int) -> list[RunConfig]:
        return self._circuits(preset="gpt2-xl", model_name_or_path=self.smaller, component_depth=component_depths)

    def larger_on_circuits(self, component_depth: int) -> list[RunConfig]:
        return self._circuits(preset="mistral", model_name_or_path=self.larger, component_depth=component_depth)

    def gsm8k(self, **files: Path | None) -> list[RunConfig]:
        shared: dict[str, Any] = {"preset": "mistral", "task": "gsm8k", "model_name_or_path": self.larger}
        shared |= {name: path for name, path in files.items() if path} | self.overrides | self.gsm8k_options
        shared["seed"] = self.gsm8k_seeds
        return grid(**shared, arm=get_args(Arm), budget=self.budgets) + grid(**shared | self.full_data)

    def _circuits(self, **options: Any) -> list[RunConfig]:
        shared = {"depth": 4, "seed": self.seeds, "num_realizations": self.realizations}
        return grid(**options | shared | self.circuit_options | self.overrides)


def tuned(scale: Scale, folder: Path) -> Tuned:
    caveat = "not the paper's models"
    if scale == "smoke":
        smaller, larger = (str(model_folder(folder, architecture)) for architecture in ARCHITECTURES)
        return Tuned(
            smaller,
            larger,
            seeds=[0],
            realizations=[1, 5],
            circuit_options={"budget": 160},
            gsm8k_seeds=[0],
            budgets=[4, 8],
            full_data={"budget": 12},
            overrides={"max_steps": 2, "warmup_steps": 0, "batch_size": 4, "test_size": 4, "max_new_tokens": 8},
            caveat=caveat,
        )
    if scale == "quick":
        return Tuned(
            "distilbert/distilgpt2",
            "HuggingFaceTB/SmolLM2-135M",
            seeds=[0],
            realizations=[1, 5],
            circuit_options={"budget": 160, "trace_style": "compact"},
            gsm8k_seeds=[0],
            budgets=[16, 48],
            full_data={"budget": 96},
            gsm8k_options={"max_new_tokens": 128},
            overrides={
                "num_train_epochs": 1,
                "warmup_steps": 0,
                "batch_size": 4,
                "learning_rate": 1e-3,
                "test_size": 20,
            },
            caveat=caveat,
        )
    return Tuned(
        "openai-community/gpt2-xl",
        "mistralai/Mistral-7B-v0.1",
        seeds=range(5),
        realizations=range(1, 6),
        circuit_options={"budget": 4_500, "test_size": 500},
        gsm8k_seeds=range(4),
        budgets=range(1_000, 6_000, 1_000),
        full_data={"max_steps": 1_402},  # 3 epochs of 7,473 rows, stated so that planning needs no download
    )
