"""Prompts and completions for any language model: tokenised, checked against its limits, and scored by generation."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hf_diversity.core.digests import digest_of
from hf_diversity.core.options import InputError
from hf_diversity.data.collation import pad
from hf_diversity.data.example import Example
from hf_diversity.data.folders import TRAIN
from hf_diversity.data.leaks import find_leaks
from hf_diversity.data.tokenization import IGNORED, Row, end_token_ids, tokenize, without_end_token
from hf_diversity.evaluation import matching
from hf_diversity.evaluation.generation import Completion
from hf_diversity.evaluation.verdicts import summarize
from hf_diversity.tasks.base import Splits, Task, TextOptions
from hf_diversity.tasks.tokens import Predictor, Pretrained, Results, Tokens, epoch_order, means

SCRATCH_CONTEXT = 4_096  # the most for a model from scratch
VOCAB_GRANULE = 128  # so that tables of about one size make models of one shape, which stack


@dataclass(frozen=True)
class Split:
    examples: Sequence[Example]
    rows: Sequence[Row]
    too_long: Sequence[int]
    """The places, in the source, of the rows that were left out."""


class TextTokens(Tokens):
    def __init__(self, task: Task, splits: Splits, pretrained: Pretrained | None) -> None:
        super().__init__(pretrained)
        self.task, self.options = task, task if isinstance(task, TextOptions) else TextOptions()
        self.tokenizer = pretrained.tokenizer if pretrained else task.tokenizer(splits[TRAIN])
        if self.tokenizer.eos_token_id is None:
            raise InputError(f"the tokenizer of {type(task).__name__} has no eos_token; give it one")
        self.end_tokens = end_token_ids(self.tokenizer) | (pretrained.end_tokens if pretrained else set())
        self.context = pretrained.context if pretrained else SCRATCH_CONTEXT
        self.max_length = min(self.options.max_length or self.context, self.context)
        self.splits = {name: self._fitting(name, examples) for name, examples in splits.items()}
        self.tests = {name: split for name, split in self.splits.items() if name != TRAIN}
        self.references = {
            name: [without_end_token(self.tokenizer, str(example.reference)) for example in split.examples]
            for name, split in self.tests.items()
        }
        self.kinds = {name: matching.kinds_of(texts, self.options.match) for name, texts in self.references.items()}

        test_rows = [row for split in self.tests.values() for row in split.rows]
        most = max(len(row.tokens) - row.prompt_length for row in test_rows)
        self.max_new_tokens = self.options.max_new_tokens or most * 5 // 4 + 16
        self.longest = max(
            *(len(row.tokens) for split in self.splits.values() for row in split.rows),
            *(row.prompt_length + self._room_after(row) for row in test_rows),
        )
        self.vocab_size = -(-len(self.tokenizer) // VOCAB_GRANULE) * VOCAB_GRANULE
        if not pretrained:
            self.context = max(256, 1 << (self.longest - 1).bit_length())
        self.has_own_scores = type(task).score is not Task.score
        if not self.has_own_scores:
            tests = {name: split.examples for name, split in self.tests.items()}
            self.test_key = digest_of([tests, self.max_new_tokens, self.options.match])

    @property
    def shape(self) -> tuple[object, ...]:
        return *super().shape, *self.tests

    @functools.cached_property
    def longest_trained(self) -> int:  # type: ignore[override]
        return max(len(row.tokens) for row in self.splits[TRAIN].rows)

    def rows(self, start: int, stop: int) -> dict[str, np.ndarray]:
        train = self.splits[TRAIN].rows
        return pad(
            [train[index] for index in epoch_order(start, stop, len(train), self.task.seed, "fine-tuning order")]
        )

    def notes(self) -> list[str]:
        notes = [
            f"Skipped: {self._describe(name, split.too_long)}." for name, split in self.splits.items() if split.too_long
        ]
        trained = [example.prompt for example in self.splits[TRAIN].examples] if TRAIN in self.splits else []
        for name, split in self.tests.items():
            if (
                trained
                and not self.task.REPEATS_PROMPTS
                and (leaks := find_leaks(trained, [example.prompt for example in split.examples]))
            ):
                notes.append(
                    f"Leak: {len(leaks):,} of the {len(split.rows):,} {name} prompts are in the training data, so that "
                    "score will flatter the model. `hf-diversity audit` lists them."
                )
        return notes

    @classmethod
    def evaluate(cls, members: Sequence[Self], models: Predictor) -> list[Results]:
        written = [{name: member._completions(name) for name in member.tests} for member in members]
        models.generate([[each for split in own.values() for each in split] for own in written])
        losses = {
            name: models.summed_losses([member.tests[name].rows for member in members]) for name in members[0].tests
        }
        return [
            member._results(own, {name: each[index] for name, each in losses.items()})
            for index, (member, own) in enumerate(zip(members, written, strict=True))
        ]

    def _completions(self, name: str) -> list[Completion]:
        """A task's own metrics may read all of the text, so then it is not stopped at its answer."""

        def has_answered(kind: matching.Kind, opening: str, tokens: list[int]) -> bool:
            return not self.has_own_scores and matching.has_answered(self.tokenizer.decode(tokens), kind, opening)

        return [
            Completion(
                row.prompt,
                self._room_after(row),
                self.end_tokens,
                functools.partial(has_answered, kind, self._opening(row.prompt)),
            )
            for row, kind in zip(self.tests[name].rows, self.kinds[name], strict=True)
        ]

    def _results(self, written: dict[str, list[Completion]], losses: dict[str, float]) -> Results:
        scores, verdicts = {}, {}
        for name, split in self.tests.items():
            cases = zip(split.examples, self.references[name], self.kinds[name], written[name], strict=True)
            verdicts[name] = [self._verdict(*case) for case in cases]
            own = [self._own_scores(*pair) for pair in zip(split.examples, verdicts[name], strict=True)]
            metrics = dict.fromkeys(metric for each in own for metric in each)
            num_labels = sum(label != IGNORED for row in split.rows for label in row.labels)
            scores[name] = summarize(verdicts[name]) | {"loss": losses[name] / num_labels}
            scores[name] |= means({metric: [each.get(metric, np.nan) for each in own] for metric in metrics})
        return Results(scores, lambda: verdicts)

    def _verdict(self, example: Example, reference: str, kind: matching.Kind, written: Completion) -> dict[str, Any]:
        text = self.tokenizer.decode(written.tokens)
        verdict = matching.judge(text, reference, kind, self._opening(written.prompt))._asdict()
        found = {"completion": text, "match": kind, **verdict, "stop": written.stop}
        return {"prompt": example.prompt, "reference": reference} | found

    def _own_scores(self, example: Example, verdict: dict[str, Any]) -> dict[str, float]:
        found = self.task.score(example, verdict["completion"])
        try:
            return {str(name): float(value) for name, value in found.items()}
        except (AttributeError, TypeError, ValueError):
            raise InputError(
                f"{type(self.task).__name__}.score returned {found!r:.60}; return a dict of names and numbers"
            ) from None

    def _opening(self, prompt: list[int]) -> str:
        """The end of a prompt, where a chat template may have opened the model's reasoning."""
        return self.tokenizer.decode(prompt[-8:])

    def _room_after(self, row: Row) -> int:
        """The most tokens that are generated for this row's prompt."""
        return min(self.max_new_tokens, self.context - row.prompt_length)

    def _fitting(self, name: str, examples: Sequence[Example]) -> Split:
        rows = tokenize(self.tokenizer, examples)
        kept = [index for index, row in enumerate(rows) if len(row.tokens) <= self.max_length]
        too_long = sorted(set(range(len(rows))) - set(kept))
        if too_long and (self.options.long_rows == "refuse" or not kept):
            most = max(len(row.tokens) for row in rows)
            remedy = f"set max_length={most}" if most <= self.context else "shorten them or use a longer context"
            raise InputError(f"{self._describe(name, too_long)}; {remedy}{', or set long_rows=skip' * bool(kept)}")
        return Split([examples[index] for index in kept], [rows[index] for index in kept], too_long)

    def _describe(self, name: str, too_long: Sequence[int]) -> str:
        places = ", ".join(map(str, too_long[:5])) + ", ..." * (len(too_long) > 5)
        return f"{len(too_long)} of the {name} rows ({places}) had more than {self.max_length} tokens"
