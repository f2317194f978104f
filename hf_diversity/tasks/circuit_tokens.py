"""Circuits for a model from scratch, where a token is a character and whole splits are encoded by a table look-up."""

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

from hf_diversity.circuits.options import CircuitOptions
from hf_diversity.circuits.plan import check_feasible
from hf_diversity.circuits.scores import trace_scores
from hf_diversity.circuits.splits import circuit_splits
from hf_diversity.circuits.tokenizer import new_tokenizer
from hf_diversity.core.runs import SplitScores
from hf_diversity.data.folders import TRAIN
from hf_diversity.data.tokenization import IGNORED
from hf_diversity.evaluation.generation import write_greedily
from hf_diversity.tasks.descriptions import ID, OOD
from hf_diversity.tasks.tokens import Predictor, Results, Tokens, epoch_order, means

Ids = Int[np.ndarray, "row position"]
ROWS_PER_CHUNK = 1_024  # bounds the memory of an evaluation


class CircuitTokens(Tokens):
    """Rows are padded to one length, the longest of their stack."""

    def __init__(self, options: CircuitOptions) -> None:
        super().__init__()
        check_feasible(options)
        self.options, self.tokenizer = options, new_tokenizer(options)
        self.vocab_size = len(self.tokenizer)
        room = 2**options.depth * (len(str(options.max_operand)) * (options.depth + 3) + 12) + 100
        self.context = max(256, room)  # the paper's 256 tokens, or the longest trace that these options allow

    @abstractmethod
    def texts(self, table: pa.Table) -> list[str]:
        """What the model reads, but for one special token."""

    @abstractmethod
    def encode(self, table: pa.Table) -> dict[str, np.ndarray]:
        """The rows as a batch."""

    @property
    def shape(self) -> tuple[object, ...]:
        return *super().shape, self.options.test_size, self.options.depth

    def rows(self, start: int, stop: int) -> dict[str, np.ndarray]:
        picks = epoch_order(start, stop, self.options.budget, self.options.seed, "epoch")
        return {name: column[picks] for name, column in self._training_rows.items()}

    @functools.cached_property
    def splits(self) -> dict[str, pa.Table]:
        return circuit_splits(self.options)

    @functools.cached_property
    def longest(self) -> int:  # type: ignore[override]
        return 1 + max(max(map(len, self.texts(table))) for table in self.splits.values())

    def ids(self, texts: list[str], padding: int) -> Ids:
        table, width = np.full(128, padding, np.int16), max(member.longest for member in self.stacked_with)
        for token, number in self.tokenizer.get_vocab().items():
            if len(token) == 1:
                table[ord(token)] = number
        return table[np.array(texts, f"S{width}").view(np.uint8).reshape(len(texts), -1)]

    @functools.cached_property
    def _training_rows(self) -> dict[str, np.ndarray]:
        return self.encode(self.splits[TRAIN])


class TraceTokens(CircuitTokens):
    """The loss is on the completion and the end token. The scores come from greedy generation."""

    def texts(self, table: pa.Table) -> list[str]:
        return list(map(str.__add__, table["prompt"].to_pylist(), table["completion"].to_pylist()))

    def encode(self, table: pa.Table) -> dict[str, np.ndarray]:
        labels = self.ids(self.texts(table), IGNORED)
        labels[np.arange(len(labels)), (labels != IGNORED).sum(1)] = self.tokenizer.eos_token_id
        input_ids = np.where(labels == IGNORED, self.tokenizer.pad_token_id, labels)
        labels[self._prompts(table) >= 0] = IGNORED
        return {"input_ids": input_ids, "labels": labels}

    @classmethod
    def evaluate(cls, members: Sequence[Self], models: Predictor) -> list[Results]:
        written: list[dict[str, list[str]]] = [{} for _ in members]
        end = members[0].tokenizer.eos_token_id
        for split in (ID, OOD):
            prompts = torch.from_numpy(np.stack([member._prompts(member.splits[split]) for member in members])).long()
            generate = functools.partial(write_greedily, shortest=int((prompts >= 0).sum(-1).min()), end_token=end)
            chunks = [models.apply(generate, chunk.to(models.device))[0] for chunk in prompts.split(ROWS_PER_CHUNK, 1)]
            for own, member, sequences in zip(written, members, torch.cat(chunks, 1).cpu(), strict=True):
                own[split] = member._completions(sequences, member.splits[split])
        return [member._results(own) for member, own in zip(members, written, strict=True)]

    def _prompts(self, table: pa.Table) -> Ids:
        return self.ids(table["prompt"].to_pylist(), -1)

    def _completions(self, sequences: Int[Tensor, "row position"], table: pa.Table) -> list[str]:
        texts = self.tokenizer.backend_tokenizer.decode_batch(sequences[:, : self.longest].tolist(), False)
        return [
            text[len(prompt) :].partition(self.tokenizer.eos_token)[0]
            for text, prompt in zip(texts, table["prompt"].to_pylist(), strict=True)
        ]

    def _results(self, written: dict[str, list[str]]) -> Results:
        values = {split: trace_scores(texts, self.splits[split]) for split, texts in written.items()}

        def verdicts(split: str) -> list[dict[str, Any]]:
            table, is_right = self.splits[split], values[split]["acc_trace"] > 0
            columns = {"prompt": table["prompt"], "reference": table["completion"], "completion": written[split]}
            return pa.table(columns | {"is_right": is_right}).to_pylist()

        scores = {split: means(each) for split, each in values.items()}
        return Results(scores, lambda: {split: verdicts(split) for split in written})


class EncoderTokens(CircuitTokens):
    """A row is the end token, which takes the place of BERT's [CLS], and then the expression."""

    def __init__(self, options: CircuitOptions) -> None:
        super().__init__(options)
        self.num_labels, first = options.modulus, (self.tokenizer.eos_token, self.tokenizer.eos_token_id)
        self.tokenizer.backend_tokenizer.post_processor = TemplateProcessing(f"{first[0]} $A", special_tokens=[first])

    @property
    def token_ids(self) -> dict[str, int]:
        return {}

    def texts(self, table: pa.Table) -> list[str]:
        return table["expression"].to_pylist()

    def encode(self, table: pa.Table) -> dict[str, np.ndarray]:
        input_ids = np.roll(self.ids(self.texts(table), self.tokenizer.pad_token_id), 1, 1)
        input_ids[:, 0] = self.tokenizer.eos_token_id
        bias = np.where(input_ids == self.tokenizer.pad_token_id, np.float32(-1e9), np.float32(0))
        return {"input_ids": input_ids, "attention_mask": bias[:, None, None], "labels": table["label"].to_numpy()}

    @classmethod
    def evaluate(cls, members: Sequence[Self], models: Predictor) -> list[Results]:
        scores: list[SplitScores] = [{} for _ in members]
        for split in (TRAIN, ID, OOD):
            parts = [member._scored_rows[split] for member in members]
            input_ids, bias, labels = (torch.from_numpy(np.stack([part[name] for part in parts])) for name in parts[0])
            chunks = zip(input_ids.long().split(ROWS_PER_CHUNK, 1), bias.split(ROWS_PER_CHUNK, 1), strict=True)
            logits = torch.cat([models.apply(_classify, *(x.to(models.device) for x in xs))[0] for xs in chunks], 1)
            losses = torch.nn.functional.cross_entropy(logits.cpu().float().mT, labels, reduction="none")
            for own, loss, right in zip(scores, losses, logits.argmax(-1).cpu() == labels, strict=True):
                own[split] = {"accuracy": right.double().mean().item(), "loss": loss.mean().item()}
        return list(map(Results, scores))

    @functools.cached_property
    def _scored_rows(self) -> dict[str, dict[str, np.ndarray]]:
        """The test splits, and as many training rows."""
        picks = np.arange(self.options.test_size)
        return {split: self.encode(table.take(picks % len(table))) for split, table in self.splits.items()}


def _classify(model: Any, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor]:
    return (model(input_ids=input_ids, attention_mask=attention_mask).logits,)
