"""Circuits, learned from scratch: an encoder that gives the label at once, and a decoder that works it out."""

import functools
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from jaxtyping import Int
from tokenizers.processors import TemplateProcessing
from torch import Tensor

from hf_diversity.circuits.plan import check_feasible
from hf_diversity.circuits.scores import trace_scores
from hf_diversity.circuits.splits import circuit_splits
from hf_diversity.circuits.tokenizer import new_tokenizer
from hf_diversity.core.runs import SplitScores
from hf_diversity.core.seeds import stream
from hf_diversity.evaluation.rollout import roll_out
from hf_diversity.models.build import new_model
from hf_diversity.training.stack import IGNORED, Stack
from hf_diversity.training.task import Task

Tokens = Int[np.ndarray, "row position"]
TEST_SPLITS = ("test_id", "test_ood")
ROWS_PER_CHUNK = 1_024  # bounds the memory of an evaluation


class CircuitTask(Task):
    """Trains on one fixed set of rows, shuffled anew for each epoch. A token is a character; rows are padded to one
    length, the longest of their stack."""

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self._order = functools.lru_cache(2)(self._epoch_order)

    @abstractmethod
    def texts(self, table: pa.Table) -> list[str]:
        """What the model reads, but for one special token."""

    @abstractmethod
    def encode(self, table: pa.Table) -> dict[str, np.ndarray]:
        """The rows as a batch."""

    def check(self) -> None:
        check_feasible(self.config)
        super().check()

    def tokenizer(self) -> Any:
        return self._tokenizer

    def rows(self, start: int, stop: int) -> dict[str, np.ndarray]:
        epochs, places = np.divmod(np.arange(start, stop), self.config.budget)
        picks = np.concatenate([self._order(epoch)[places[epochs == epoch]] for epoch in np.unique(epochs).tolist()])
        return {name: column[picks] for name, column in self._training_rows.items()}

    @functools.cached_property
    def splits(self) -> dict[str, pa.Table]:
        return circuit_splits(self.config)

    @functools.cached_property
    def own_length(self) -> int:
        return 1 + max(max(map(len, self.texts(table))) for table in self.splits.values())

    @functools.cached_property
    def length(self) -> int:
        return max(task.own_length for task in self.stacked_with)

    def token_ids(self, texts: list[str], padding: int) -> Tokens:
        """The tokenizer's ids, by a table look-up."""
        table = np.full(128, padding, np.int16)
        for token, number in self._tokenizer.get_vocab().items():
            if len(token) == 1:
                table[ord(token)] = number
        return table[np.array(texts, f"S{self.length}").view(np.uint8).reshape(len(texts), -1)]

    @functools.cached_property
    def _tokenizer(self) -> Any:
        return new_tokenizer(self.config)

    @functools.cached_property
    def _training_rows(self) -> dict[str, np.ndarray]:
        return self.encode(self.splits["train"])

    def _epoch_order(self, epoch: int) -> np.ndarray:
        return stream(self.config.seed, "epoch", epoch).permutation(self.config.budget)


class TraceTask(CircuitTask):
    """The loss is on the completion and the end token. The scores come from greedy generation."""

    def new_model(self) -> Any:
        ids = {"eos_token_id": self._tokenizer.eos_token_id, "pad_token_id": self._tokenizer.pad_token_id}
        return new_model(self.config, self.config.seed, len(self._tokenizer), self.config.max_length, **ids)

    def texts(self, table: pa.Table) -> list[str]:
        return list(map(str.__add__, table["prompt"].to_pylist(), table["completion"].to_pylist()))

    def encode(self, table: pa.Table) -> dict[str, np.ndarray]:
        labels = self.token_ids(self.texts(table), IGNORED)
        labels[np.arange(len(labels)), (labels != IGNORED).sum(1)] = self._tokenizer.eos_token_id
        input_ids = np.where(labels == IGNORED, self._tokenizer.pad_token_id, labels)
        labels[self._prompts(table) >= 0] = IGNORED
        return {"input_ids": input_ids, "labels": labels}

    @classmethod
    def score(cls, tasks: Sequence[Self], stack: Stack) -> list[SplitScores]:
        scores: list[SplitScores] = [{} for _ in tasks]
        for split in TEST_SPLITS:
            prompts = torch.from_numpy(np.stack([task._prompts(task.splits[split]) for task in tasks])).long()
            generate = functools.partial(_generate, shortest=int((prompts >= 0).sum(-1).min()))
            chunks = [stack.apply(generate, chunk.to(stack.device))[0] for chunk in prompts.split(ROWS_PER_CHUNK, 1)]
            for own, task, sequences in zip(scores, tasks, torch.cat(chunks, 1).cpu(), strict=True):
                own[split] = task._summarize(sequences, task.splits[split])
        return scores

    def _prompts(self, table: pa.Table) -> Tokens:
        return self.token_ids(table["prompt"].to_pylist(), -1)

    def _summarize(self, sequences: Int[Tensor, "row position"], table: pa.Table) -> dict[str, float]:
        texts = self._tokenizer.backend_tokenizer.decode_batch(sequences[:, : self.own_length].tolist(), False)
        completions = [
            text[len(prompt) :].partition(self._tokenizer.eos_token)[0]
            for text, prompt in zip(texts, table["prompt"].to_pylist(), strict=True)
        ]
        values = trace_scores(completions, table)
        wrong_steps = values["first_wrong_step"][~np.isnan(values["first_wrong_step"])]
        summary = {name: float(values[name].mean()) for name in ("acc_trace", "acc_answer")}
        return summary | ({"first_wrong_step": float(wrong_steps.mean())} if len(wrong_steps) else {})


class ClassifyTask(CircuitTask):
    """A row is the end token, which stands in for BERT's [CLS], and then the expression."""

    def new_model(self) -> Any:
        return new_model(
            self.config, self.config.seed, len(self._tokenizer), self.config.max_length, self.config.modulus
        )

    def tokenizer(self) -> Any:
        tokenizer = new_tokenizer(self.config)
        first = (tokenizer.eos_token, tokenizer.eos_token_id)
        tokenizer.backend_tokenizer.post_processor = TemplateProcessing(f"{first[0]} $A", special_tokens=[first])
        return tokenizer

    def texts(self, table: pa.Table) -> list[str]:
        return table["expression"].to_pylist()

    def encode(self, table: pa.Table) -> dict[str, np.ndarray]:
        input_ids = np.roll(self.token_ids(self.texts(table), self._tokenizer.pad_token_id), 1, 1)
        input_ids[:, 0] = self._tokenizer.eos_token_id
        bias = np.where(input_ids == self._tokenizer.pad_token_id, np.float32(-1e9), np.float32(0))
        return {"input_ids": input_ids, "attention_mask": bias[:, None, None], "labels": table["label"].to_numpy()}

    @classmethod
    def score(cls, tasks: Sequence[Self], stack: Stack) -> list[SplitScores]:
        scores: list[SplitScores] = [{} for _ in tasks]
        for split in ("train", *TEST_SPLITS):
            parts = [task._scored_rows[split] for task in tasks]
            input_ids, bias, labels = (torch.from_numpy(np.stack([part[name] for part in parts])) for name in parts[0])
            chunks = zip(input_ids.long().split(ROWS_PER_CHUNK, 1), bias.split(ROWS_PER_CHUNK, 1), strict=True)
            logits = torch.cat([stack.apply(_classify, *(x.to(stack.device) for x in xs))[0] for xs in chunks], 1).cpu()
            losses = torch.nn.functional.cross_entropy(logits.mT, labels, reduction="none")
            for own, loss, right in zip(scores, losses, logits.argmax(-1) == labels, strict=True):
                own[split] = {"accuracy": right.double().mean().item(), "loss": loss.mean().item()}
        return scores

    @functools.cached_property
    def _scored_rows(self) -> dict[str, dict[str, np.ndarray]]:
        """The test splits, and as many training rows."""
        picks = np.arange(self.config.test_size)
        return {split: self.encode(table.take(picks % len(table))) for split, table in self.splits.items()}


def _generate(model: Any, prompts: Int[Tensor, "*row position"], shortest: int) -> tuple[Tensor]:
    """All rows advance together; each is fed its own prompt for as long as that lasts, so none needs left padding."""
    rest = prompts[..., shortest:]
    return (roll_out(model, prompts[..., :shortest], rest, greedy=True, forced=rest).sequences,)


def _classify(model: Any, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor]:
    return (model(input_ids=input_ids, attention_mask=attention_mask).logits,)
