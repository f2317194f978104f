"""Algebraic circuits as a `datasets` builder."""

from functools import cached_property

import datasets
import pyarrow as pa

from hf_diversity.circuits.options import CircuitOptions
from hf_diversity.circuits.plan import SplitPlan, plan_splits
from hf_diversity.circuits.splits import SplitRows, circuit_schema
from hf_diversity.integrations.builder import GeneratorBuilder, GeneratorConfig


class CircuitsConfig(GeneratorConfig):
    OPTIONS = CircuitOptions
    PACKAGE = "circuits"


class Circuits(GeneratorBuilder):
    BUILDER_CONFIG_CLASS = CircuitsConfig

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo(
            "Modular arithmetic with a chosen number of structures and of realisations.",
            features=datasets.Features.from_arrow_schema(circuit_schema(self.config.options)),
        )

    @cached_property
    def plans(self) -> dict[str, SplitPlan]:
        return plan_splits(self.config.options)

    @cached_property
    def rows(self) -> dict[str, SplitRows]:
        return {split: SplitRows(split, plan, self.config.options) for split, plan in self.plans.items()}

    def split_sizes(self) -> dict[str, int]:
        return {split: plan.num_rows for split, plan in self.plans.items()}

    def table(self, split: str, start: int, stop: int) -> pa.Table:
        return self.rows[split].table(start, stop)
