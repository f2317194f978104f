"""What our dataset builders share: checked options, a cache key that follows the code, and shards."""

import hashlib
from collections.abc import Iterator
from functools import cached_property
from importlib import resources
from typing import Any, ClassVar

import datasets
import pyarrow as pa

from hf_diversity.core.options import InputError, Options

MIN_SHARDS, MAX_SHARDS = 16, 1_024
ROWS_PER_TABLE = 16_384


class GeneratorConfig(datasets.BuilderConfig):
    """Subclasses name their options class and the subpackage that generates their rows."""

    OPTIONS: ClassVar[type[Options]]
    PACKAGE: ClassVar[str]

    def __init__(self, name: str = "default", version: Any = "1.0.0", **options: Any) -> None:
        if name != "default":
            raise InputError(f"there is no configuration {name!r}; give options as keywords, such as seed=1")
        super().__init__(name=name, version=version)
        self.options: Any = self.OPTIONS(**options)

    def create_config_id(self, config_kwargs: dict[str, Any], custom_features: Any = None) -> str:
        """Equal options share a cache entry however they were spelt, and changed generator code gets a new one."""
        digest = hashlib.sha256(f"{self.options.model_dump_json()} {custom_features}".encode())
        root = resources.files("hf_diversity")
        sources = [root / "core" / "seeds.py", *(root / "integrations").iterdir(), *(root / self.PACKAGE).iterdir()]
        for source in sorted(sources, key=str):
            if source.name.endswith(".py"):
                digest.update(source.read_bytes())
        return f"{self.name}-{digest.hexdigest()[:16]}"


class GeneratorBuilder(datasets.ArrowBasedBuilder):
    """Subclasses give the splits' sizes, and any range of a split's rows as an Arrow table."""

    def split_sizes(self) -> dict[str, int]:
        raise NotImplementedError

    def table(self, split: str, start: int, stop: int) -> pa.Table:
        raise NotImplementedError

    def rows_per_table(self) -> int:
        return ROWS_PER_TABLE

    def _split_generators(self, dl_manager: Any) -> list[datasets.SplitGenerator]:
        generators = []
        for split, size in self.split_sizes().items():
            count = min(size, MAX_SHARDS, max(MIN_SHARDS, size // ROWS_PER_TABLE))
            shards = [(size * shard // count, size * (shard + 1) // count) for shard in range(count)]
            generators.append(datasets.SplitGenerator(split, gen_kwargs={"split": split, "shards": shards}))
        return generators

    def _generate_tables(self, split: str, shards: list[tuple[int, int]]) -> Iterator[tuple[int, pa.Table]]:
        step = self.rows_per_table()
        for first, last in shards:
            for start in range(first, last, step):
                yield start, self.table(split, start, min(start + step, last))


class ListBuilder(GeneratorBuilder):
    """For a dataset that is small enough to be made whole, as lists of rows."""

    def make_rows(self) -> dict[str, list[dict[str, Any]]]:
        raise NotImplementedError

    @cached_property
    def rows(self) -> dict[str, list[dict[str, Any]]]:
        return self.make_rows()

    def split_sizes(self) -> dict[str, int]:
        return {split: len(rows) for split, rows in self.rows.items()}

    def table(self, split: str, start: int, stop: int) -> pa.Table:
        return pa.Table.from_pylist(self.rows[split][start:stop], self._info().features.arrow_schema)
