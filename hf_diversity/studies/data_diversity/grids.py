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

COMPONENT_DEPTHS = (1, 2, 3)  # in circuits of depth 4
HARDEST = COMPONENT_DEPTHS[-1]
WIDTHS = (64, 96)  # of the decoders on those circuits. At 32, one does not learn them
DEEP = {"depth": 4, "budget": 4_500}
FEW_STEPS = {"max_steps": 2, "warmup_steps": 0, "batch_size": 4, "test_size": 4, "max_new_tokens": 8}


@dataclass(frozen=True)
class Scratch:
    """The runs of section 4.1.1 at depth 3, and those of 4.1.2 with decoders from scratch."""

    seeds: Sequence[int]
    encoder_counts: Sequence[int]
    decoder_counts: Sequence[int]
    realizations: Sequence[int]
    wide_depths: Sequence[int] = (HARDEST,)
    """The depths of component on which the wider decoder is trained too."""
    overrides: dict[str, Any] = field(default_factory=dict)

    def encoder(self) -> list[RunConfig]:
        return self._grid(preset="classify", num_structures=self.encoder_counts)

    def decoder(self) -> list[RunConfig]:
        """With −, there are enough structures for N = 1,000. The encoder goes without, as it then learns nothing."""
        return self._grid(preset="traces", num_structures=self.decoder_counts, operators="+-*")

    def deep(self) -> list[RunConfig]:
        """A row has twice the tokens of one at depth 3, so a step has half the rows."""
        shared = DEEP | {"preset": "traces", "num_realizations": self.realizations, "batch_size": 16, "num_evals": 1}
        return [
            config
            for width, depths in zip(WIDTHS, (COMPONENT_DEPTHS, self.wide_depths), strict=True)
            for config in self._grid(**shared, hidden_size=width, component_depth=depths)
        ]

    def _grid(self, **options: Any) -> list[RunConfig]:
        return grid(**{"budget": 10_000, "component_depth": [1, 2], **options, "seed": self.seeds} | self.overrides)


SCRATCH: dict[Scale, Scratch] = {
    "smoke": Scratch(
        [0], [10, 50, 400], [10, 100, 1_000], [1, 5], overrides={"max_steps": 20, "num_evals": 3, "test_size": 20}
    ),
    "quick": Scratch([0, 1, 2], [10, 25, 50, 125, 400], [10, 25, 100, 250, 1_000], [1, 5, 45]),
    "paper": Scratch(
        [0, 1, 2, 3, 4],
        [10, 16, 25, 40, 50, 80, 125, 200, 250, 400],
        [10, 16, 25, 40, 50, 80, 100, 200, 250, 400, 625, 1_000],
        [1, 2, 3, 4, 5, 15, 45],
        COMPONENT_DEPTHS,
    ),
}
_QUARTERS = {"preset": "scratch", "balance": [None, 0, 0.25, 0.5, 0.75, 1], "test_size": 400}
BALANCE_FROM_SCRATCH: dict[Scale, dict[str, Any]] = {
    "smoke": _QUARTERS | FEW_STEPS | {"balance": [None, 0, 1], "budget": 8},
    "quick": _QUARTERS | {"seed": range(3)},
    "paper": _QUARTERS | {"seed": range(10)},
}


def balance_with_lora(scale: Scale, folder: Path) -> dict[str, Any]:
    shared = _small_model(scale, folder) | ({"budget": 8} if scale == "smoke" else {"num_train_epochs": 3})
    if scale == "paper":
        return _QUARTERS | shared
    return {"balance": [0, 0.5, 1], "test_size": 100} | shared


def small_pretrained(scale: Scale, folder: Path) -> list[RunConfig]:
    """The circuits of the `finetune` preset, with 10 and with 2 structures."""
    return grid(**_small_model(scale, folder), num_realizations=[40, 200], budget=400)


def _small_model(scale: Scale, folder: Path) -> dict[str, Any]:
    if scale == "smoke":
        return {"preset": "finetune", "model_name_or_path": str(model_folder(folder, ARCHITECTURES[0]))} | FEW_STEPS
    return {"preset": "finetune", "seed": range(5 if scale == "paper" else 1)}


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
    overrides: dict[str, Any] = field(default_factory=dict)
    caveat: str = ""

    def smaller_on_circuits(self, *component_depths: int) -> list[RunConfig]:
        return self._circuits(preset="gpt2-xl", model_name_or_path=self.smaller, component_depth=component_depths)

    def larger_on_circuits(self, component_depth: int) -> list[RunConfig]:
        return self._circuits(preset="mistral", model_name_or_path=self.larger, component_depth=component_depth)

    def gsm8k(self, **files: Path | None) -> list[RunConfig]:
        shared: dict[str, Any] = {"preset": "mistral", "task": "gsm8k", "model_name_or_path": self.larger}
        shared |= {name: path for name, path in files.items() if path} | self.overrides
        shared["seed"] = self.gsm8k_seeds
        return grid(**shared, arm=get_args(Arm), budget=self.budgets) + grid(**shared | self.full_data)

    def _circuits(self, **options: Any) -> list[RunConfig]:
        shared = DEEP | {"seed": self.seeds, "num_realizations": self.realizations}
        return grid(**options | shared | self.circuit_options | self.overrides)


def tuned(scale: Scale, folder: Path) -> Tuned:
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
            overrides=FEW_STEPS,
            caveat="not the paper's models",
        )
    return Tuned(
        "openai-community/gpt2-xl",
        "mistralai/Mistral-7B-v0.1",
        seeds=range(5),
        realizations=range(1, 6),
        circuit_options={"test_size": 500},
        gsm8k_seeds=range(4),
        budgets=range(1_000, 6_000, 1_000),
        full_data={"max_steps": 1_402},  # 3 epochs of 7,473 rows, stated so that planning needs no download
    )
