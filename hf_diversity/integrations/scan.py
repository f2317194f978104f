"""SCAN as a `datasets` builder."""

from functools import cached_property

import datasets
import pyarrow as pa

from hf_diversity.integrations.builder import GeneratorBuilder, GeneratorConfig
from hf_diversity.scan.grammar import Command
from hf_diversity.scan.splits import ScanOptions, scan_splits

FEATURES = datasets.Features(dict.fromkeys(Command._fields, datasets.Value("string")))


class ScanConfig(GeneratorConfig):
    OPTIONS = ScanOptions
    PACKAGE = "scan"


class Scan(GeneratorBuilder):
    BUILDER_CONFIG_CLASS = ScanConfig

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo("SCAN (Lake and Baroni, 2018), with each command's structure.", features=FEATURES)

    @cached_property
    def rows(self) -> dict[str, list[Command]]:
        return scan_splits(self.config.options)

    def split_sizes(self) -> dict[str, int]:
        return {split: len(rows) for split, rows in self.rows.items()}

    def table(self, split: str, start: int, stop: int) -> pa.Table:
        return pa.Table.from_pylist([row._asdict() for row in self.rows[split][start:stop]], FEATURES.arrow_schema)
