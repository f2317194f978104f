"""The SSDM as a `datasets` builder."""

from functools import cached_property

import datasets
import numpy as np
import pyarrow as pa

from hf_diversity.integrations.builder import GeneratorBuilder, GeneratorConfig
from hf_diversity.ssdm.options import SSDMOptions
from hf_diversity.ssdm.sampler import NO_TOKEN, Sampler
from hf_diversity.ssdm.world import World

INTEGER, REAL = datasets.Value("int32"), datasets.Value("float32")
FEATURES = datasets.Features(
    input_ids=datasets.List(INTEGER),
    template=INTEGER,
    chain=INTEGER,
    fact=INTEGER,
    source_position=INTEGER,
    target_position=INTEGER,
    fact_frequency=REAL,
    num_generic=INTEGER,
    num_facts=INTEGER,
    transitions=datasets.List(datasets.List(REAL)),
    seen_targets=datasets.List(INTEGER),
)
NUMBERS_PER_TABLE = 2**21


class SSDMConfig(GeneratorConfig):
    OPTIONS = SSDMOptions
    PACKAGE = "ssdm"


class SSDM(GeneratorBuilder):
    BUILDER_CONFIG_CLASS = SSDMConfig

    def _info(self) -> datasets.DatasetInfo:
        return datasets.DatasetInfo(
            "Synthetic sequences that separate statistics, position and facts.", features=FEATURES
        )

    @cached_property
    def samplers(self) -> dict[str, Sampler]:
        world = World.from_options(self.config.options)
        return {split: Sampler(world, split) for split in world.splits}

    def split_sizes(self) -> dict[str, int]:
        options = self.config.options
        return {split: options.train_size if split == "train" else options.test_size for split in self.samplers}

    def rows_per_table(self) -> int:
        options = self.config.options
        return NUMBERS_PER_TABLE // (options.seq_len + options.num_contexts * options.num_generic + options.num_facts)

    def table(self, split: str, start: int, stop: int) -> pa.Table:
        rows = self.samplers[split].scoring_rows(start, stop)
        seen = rows.pop("seen_targets")
        is_token = seen != NO_TOKEN
        columns = {name: _nested(column) for name, column in rows.items()}
        columns["seen_targets"] = pa.ListArray.from_arrays(np.r_[0, is_token.sum(1).cumsum()], seen[is_token])
        return pa.table(columns).cast(FEATURES.arrow_schema)


def _nested(array: np.ndarray) -> pa.Array:
    if array.ndim == 1:
        return pa.array(array)
    offsets = np.arange(len(array) + 1) * array.shape[1]
    return pa.ListArray.from_arrays(offsets, _nested(array.reshape(-1, *array.shape[2:])))
