"""Rows as tensors, and their loss: padded for the plain path, packed for the fast one.

    rows      [a b | c E]  [d | e E]            prompt | completion, E the end token

    padded    input_ids  a b c E     labels  - - c E
                         d e E E             - e E -
    packed    input_ids  a b c d e   position_ids  0 1 2 0 1
              read         1 2 3 4   labels        c E e E

A packed row leaves out its last token, from which nothing is predicted, and logits are computed only at `read`.
"""

import itertools
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from hf_diversity.kernels.cuda_graphs import Tensors
from hf_diversity.training.finetuning.attention import Packed, is_packed
from hf_diversity.training.finetuning.memory import compute_dtype
from hf_diversity.training.finetuning.rows import Row
from hf_diversity.training.stack import IGNORED

TOKEN_GRANULE, LABEL_GRANULE = 128, 512


def pad(rows: Sequence[Row]) -> Tensors:
    """Padding is known by its place, not by its token, so the end token keeps its label even if it also pads."""
    lengths = torch.tensor([[len(row.tokens)] for row in rows])
    places = torch.arange(int(lengths.max()))
    input_ids = torch.tensor([row.tokens + row.tokens[-1:] * (len(places) - len(row.tokens)) for row in rows])
    is_label = (places >= torch.tensor([[row.prompt_length] for row in rows])) & (places < lengths)
    labels = input_ids.where(is_label, IGNORED)
    return {"input_ids": input_ids, "attention_mask": (places < lengths).long(), "labels": labels}


def end_to_end(sequences: Sequence[Sequence[int]]) -> dict[str, Tensor]:
    return {
        "input_ids": torch.tensor(list(itertools.chain.from_iterable(sequences))),
        "position_ids": torch.cat([torch.arange(len(sequence)) for sequence in sequences]),
        "bounds": torch.tensor([0, *itertools.accumulate(map(len, sequences))], dtype=torch.int32),
    }


def pack(rows: Sequence[Row]) -> Tensors:
    batch = end_to_end([row.tokens[:-1] for row in rows])
    ends = batch["bounds"][1:].tolist()
    read = torch.cat([torch.arange(end - len(row.labels), end) for row, end in zip(rows, ends, strict=True)])
    return batch | {"read": read, "labels": torch.tensor([token for row in rows for token in row.labels])}


def round_up(batch: Tensors, max_rows: int) -> Tensors:
    """A packed batch in one of a few shapes. The added tokens are a row of their own, and have no labels."""
    num_tokens, num_labels = len(batch["input_ids"]), len(batch["labels"])
    more_tokens = -num_tokens % TOKEN_GRANULE
    more_labels = min(-num_labels % LABEL_GRANULE, num_tokens + more_tokens - num_labels)
    filling = {
        "input_ids": (more_tokens, 0),
        "position_ids": (more_tokens, 0),
        "bounds": (max_rows + 2 - len(batch["bounds"]), num_tokens + more_tokens),
        "read": (more_labels, 0),
        "labels": (more_labels, IGNORED),
    }
    return {
        name: torch.nn.functional.pad(batch[name], (0, count), value=value) for name, (count, value) in filling.items()
    }


def split_evenly(lengths: Sequence[int], max_tokens: int) -> list[slice]:
    """The fewest runs, of nearly equal numbers of rows, that each hold at most `max_tokens` or a single row."""
    for count in range(max(1, sum(lengths) // max_tokens), len(lengths)):
        edges = (index * len(lengths) // count for index in range(count + 1))
        parts = [slice(*pair) for pair in itertools.pairwise(edges)]
        if all(sum(lengths[part]) <= max_tokens for part in parts):
            return parts
    return [slice(index, index + 1) for index in range(len(lengths))]


def batches_of(model: Any, rows: Sequence[Row], max_tokens: int, longest: int) -> list[Tensors]:
    """The passes through the model that `rows` take. Unless they are packed, equally many rows take equally many."""
    if is_packed(model):
        return [pack(rows[part]) for part in split_evenly([len(row.tokens) - 1 for row in rows], max_tokens)]
    return [pad(rows[part]) for part in split_evenly([longest] * len(rows), max_tokens)]


def packed_logits(model: Any, batch: Tensors, attend: Any, read: Tensor | int) -> Tensor:
    """The logits at the tokens `read`, or with 0 at all."""
    inputs = {name: batch[name][None] for name in ("input_ids", "position_ids")}
    return model(**inputs, attend=attend, logits_to_keep=read, use_cache=False).logits.squeeze(0)


def summed_loss(model: Any, batch: Tensors, longest: int) -> Tensor:
    """The cross-entropy, summed over the labels."""
    with precision(model):
        if not is_packed(model):
            return model(**batch, use_cache=False).loss * (batch["labels"] != IGNORED).sum()
        logits = packed_logits(model, batch, Packed(batch["bounds"], max(longest, TOKEN_GRANULE)), batch["read"])
    log_probabilities = logits.log_softmax(-1, dtype=torch.float32)
    return torch.nn.functional.nll_loss(log_probabilities, batch["labels"], ignore_index=IGNORED, reduction="sum")


def precision(model: Any) -> AbstractContextManager[Any]:
    """Products in bfloat16 where the device has it. A fast model with bfloat16 weights needs no help with that."""
    wanted = compute_dtype(model.device) == torch.bfloat16 and not (is_packed(model) and model.dtype == torch.bfloat16)
    return torch.autocast(model.device.type, torch.bfloat16, enabled=wanted)
