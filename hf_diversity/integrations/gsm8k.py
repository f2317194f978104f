"""GSM8K at an exact budget, as a `datasets` builder."""

from typing import Any

import datasets

from hf_diversity.data.tables import Row
from hf_diversity.integrations.builder import GeneratorConfig, ListBuilder
from hf_diversity.word_problems.arms import data_digest, gsm8k_splits
from hf_diversity.word_problems.options import GSM8KOptions

TEXT, TRUTH = datasets.Value("string"), datasets.Value("bool")
FEATURES = datasets.Features(
    question=TEXT,
    answer=TEXT,
    prompt=TEXT,
    completion=TEXT,
    seed_index=datasets.Value("int32"),
    is_variant=TRUTH,
    in_pool=TRUTH,
)


class GSM8KConfig(GeneratorConfig):
    OPTIONS = GSM8KOptions
    PACKAGE = "word_problems"

    def create_config_id(self, config_kwargs: dict[str, Any], custom_features: Any = None) -> str:
        """An edited source file gets a new cache entry."""
        return f"{super().create_config_id(config_kwargs, custom_features)}-{data_digest(self.options)}"


class GSM8K(ListBuilder):
    BUILDER_CONFIG_CLASS = GSM8KConfig

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo("GSM8K (Cobbe et al., 2021) at a budget, with variants.", features=FEATURES)

    def make_rows(self) -> dict[str, list[Row]]:
        return gsm8k_splits(self.config.options)
