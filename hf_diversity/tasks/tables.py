"""Tasks whose examples come from files: a user's own table, and GSM8K."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from hf_diversity.core.digests import digest_of
from hf_diversity.core.options import InputError
from hf_diversity.data.example import Example
from hf_diversity.data.folders import TEST
from hf_diversity.data.options import DataOptions
from hf_diversity.tasks.base import Splits, Task, TextOptions
from hf_diversity.word_problems.options import GSM8KOptions


class FromFiles(Task, TextOptions):
    PRESET = "finetune"

    test_size: int | None = Field(None, ge=1)
    """The most rows that are scored in a test split."""
    data_digest: str = ""
    """Filled in from the data, so that a changed file makes another run."""

    @model_validator(mode="before")
    @classmethod
    def _paths_as_text(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {name: str(value) if isinstance(value, Path) else value for name, value in given.items()}


class TableTask(FromFiles, DataOptions):
    NAMED_BY = ("dataset",)

    dataset: str = ""
    """Your own rows: a file, a folder of splits, or a Hub id. `hf-diversity preview` shows how they are read."""
    test_dataset: str | None = None
    """The rows to score on. Default: the dataset's test splits, or else a tenth of its prompts, held out."""
    tokenizer_name: str | None = None
    """For a model from scratch: a tokenizer's folder or Hub id. Default: one that is fitted to the training rows."""

    def splits(self) -> Splits:
        from hf_diversity.data.splits import read_splits

        if not self.dataset:
            raise InputError("task='table' needs a dataset; give a file or a Hub id as --dataset")
        return read_splits(self.dataset, self.test_dataset, DataOptions.take(dict(self)), self.test_size)

    def tokenizer(self, examples: Sequence[Example]) -> Any:
        if not self.tokenizer_name:
            return super().tokenizer(examples)
        from transformers import AutoTokenizer

        from hf_diversity.models.pretrained import Source

        return Source.of(self.tokenizer_name).load(AutoTokenizer)

    @model_validator(mode="after")
    def _note_data(self) -> Self:
        splits = self.splits().values()
        self.settle(data_digest=digest_of([[_essence(example) for example in split] for split in splits]))
        return self


class GSM8KTask(GSM8KOptions, FromFiles):
    NAMED_BY = ("arm", "budget")

    def splits(self) -> Splits:
        from hf_diversity.word_problems.arms import gsm8k_splits

        splits = gsm8k_splits(self)
        splits[TEST] = splits[TEST][: self.test_size]
        return {
            name: [Example(row["prompt"], row["completion"], row["answer"]) for row in rows]
            for name, rows in splits.items()
        }

    @property
    def epoch_size(self) -> int:
        return self.budget or super().epoch_size

    @model_validator(mode="after")
    def _note_data(self) -> Self:
        from hf_diversity.word_problems.arms import data_digest

        self.settle(data_digest=data_digest(self))
        return self


def _essence(example: Example) -> list[Any]:
    return [example.prompt, example.completion, example.reference, *example.messages]
