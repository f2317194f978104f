"""A run's problems, tokenised for its model and checked against the model's limits before any weight is loaded."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hf_diversity.core.options import InputError
from hf_diversity.training.finetuning.options import FinetuneRun
from hf_diversity.training.finetuning.problems import TRAIN, Problem, Splits
from hf_diversity.training.finetuning.rows import Row, tokenize

NO_LIMIT = 2**30


@dataclass(frozen=True)
class Split:
    problems: Sequence[Problem]
    rows: Sequence[Row]
    too_long: Sequence[int]
    """The places, in the source, of the rows that were left out."""


class Data:
    def __init__(self, config: FinetuneRun, splits: Splits, model_config: Any, tokenizer: Any) -> None:
        self.config, self.tokenizer = config, tokenizer
        self.context = getattr(model_config.get_text_config(), "max_position_embeddings", None) or NO_LIMIT
        self.max_length = min(config.max_length or NO_LIMIT, self.context)
        self.splits = {name: self._fitting(name, problems) for name, problems in splits.items()}
        self.tests = {name: split for name, split in self.splits.items() if name != TRAIN}
        test_rows = [row for split in self.tests.values() for row in split.rows]
        self.max_new_tokens = config.max_new_tokens or max(len(row.labels) for row in test_rows) * 5 // 4 + 16
        self.longest = max(
            *(len(row.tokens) for split in self.splits.values() for row in split.rows),
            *(row.prompt_length + self.room_after(row) for row in test_rows),
        )

    def room_after(self, row: Row) -> int:
        """The most tokens that are generated for this row's prompt."""
        return min(self.max_new_tokens, self.context - row.prompt_length)

    def report_skipped(self) -> None:
        for name, split in self.splits.items():
            if split.too_long:
                print(f"Skipped: {self._describe(name, split.too_long)}.", file=sys.stderr)

    def _fitting(self, name: str, problems: Sequence[Problem]) -> Split:
        rows = tokenize(self.tokenizer, problems)
        kept = [index for index, row in enumerate(rows) if len(row.tokens) <= self.max_length]
        too_long = sorted(set(range(len(rows))) - set(kept))
        if too_long and (self.config.long_rows == "refuse" or not kept):
            most = max(len(row.tokens) for row in rows)
            remedy = f"set max_length={most}" if most <= self.context else "shorten them or use a longer context"
            raise InputError(f"{self._describe(name, too_long)}; {remedy}{', or set long_rows=skip' * bool(kept)}")
        return Split([problems[index] for index in kept], [rows[index] for index in kept], too_long)

    def _describe(self, name: str, too_long: Sequence[int]) -> str:
        places = ", ".join(map(str, too_long[:5])) + ", ..." * (len(too_long) > 5)
        return f"{len(too_long)} of the {name} rows ({places}) had more than {self.max_length} tokens"
