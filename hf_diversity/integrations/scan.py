"""SCAN as a `datasets` builder."""

import datasets

from hf_diversity.integrations.builder import GeneratorConfig, ListBuilder
from hf_diversity.scan.grammar import Command
from hf_diversity.scan.splits import ScanOptions, scan_splits

FEATURES = datasets.Features(dict.fromkeys(Command._fields, datasets.Value("string")))


class ScanConfig(GeneratorConfig):
    OPTIONS = ScanOptions
    PACKAGE = "scan"


class Scan(ListBuilder):
    BUILDER_CONFIG_CLASS = ScanConfig

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo("SCAN (Lake and Baroni, 2018), with each command's structure.", features=FEATURES)

    def make_rows(self) -> dict[str, list[dict[str, str]]]:
        return {split: [row._asdict() for row in rows] for split, rows in scan_splits(self.config.options).items()}
