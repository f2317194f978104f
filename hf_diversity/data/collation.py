"""Rows as a model's inputs, and their loss: padded for the plain path, packed for the fast one.

    rows      [a b | c E]  [d | e E]            prompt | completion, E the end token

    padded    input_ids  a b c E     labels  - - c E
                         d e E E             - e E -
    packed    input_ids  a b c d e   position_ids  0 1 2 0 1
              logits_to_keep  1 2 3 4    labels  - c E e E

A packed row leaves out its last token, from which nothing is predicted, and logits are computed only for labels. In
both forms, logit i predicts label i + 1. Padding is on the right, where no real token can see it.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hf_diversity.data.tokenization import IGNORED, Row

Batch = Mapping[str, Tensor]
TOKEN_GRANULE, LABEL_GRANULE = 128, 512


def pad(rows: Sequence[Row], width: int = 0) -> dict[str, np.ndarray]:
    """Padding is known by its place, not by its token, so the end token keeps its label even if it also pads."""
    shape = len(rows), max([width, *(len(row.tokens) for row in rows)])
    input_ids, labels = np.zeros(shape, np.int32), np.full(shape, IGNORED, np.int32)
    for index, row in enumerate(rows):
        input_ids[index, : len(row.tokens)], labels[index, : len(row.tokens)] = row.tokens, row.labels
    return {"input_ids": input_ids, "labels": labels}


def widened(arrays: Mapping[str, np.ndarray], width: int) -> Mapping[str, np.ndarray]:
    """Padded rows with more padding."""
    if arrays["input_ids"].shape[1] >= width:
        return arrays
    more = (0, 0), (0, width - arrays["input_ids"].shape[1])
    return {name: np.pad(rows, more, constant_values=IGNORED * (name == "labels")) for name, rows in arrays.items()}


def as_tensors(arrays: Mapping[str, np.ndarray]) -> Batch:
    return {name: torch.from_numpy(rows) for name, rows in arrays.items()}


def lengths_of(batch: Batch) -> Tensor:
    """A row ends with its last label."""
    is_label = batch.get("labels", batch["input_ids"]) != IGNORED
    return (is_label * torch.arange(1, is_label.shape[1] + 1)).amax(1)


def padded(batch: Batch) -> dict[str, Tensor]:
    """The inputs of the plain path: no wider than the longest row, and with a label for each token but the first."""
    input_ids, labels = batch["input_ids"].long(), batch.get("labels", batch["input_ids"]).long()
    if labels.ndim == 1:  # a classifier's
        return {**batch, "input_ids": input_ids, "labels": labels}
    width = int(lengths_of(batch).max())
    labels = labels[:, :width].index_fill(1, torch.tensor([0]), IGNORED)
    return {"input_ids": input_ids[:, : width - 1].contiguous(), "labels": labels}


def packed(batch: Batch, longest: int) -> dict[str, Any]:
    """The inputs of the fast path. No row of any batch has more than `longest` tokens."""
    input_ids, labels = padded(batch).values()
    lengths, places = lengths_of(batch) - 1, torch.arange(input_ids.shape[1]).expand_as(input_ids)
    is_read = places < lengths[:, None]
    targets = labels[:, 1:][is_read]
    return {
        "input_ids": input_ids[is_read][None],
        "position_ids": places[is_read][None],
        "cu_seq_lens_q": torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int(),
        "max_length_q": max(longest, TOKEN_GRANULE),
        "logits_to_keep": (targets != IGNORED).nonzero()[:, 0],
        "labels": torch.nn.functional.pad(targets[targets != IGNORED], (1, 0), value=IGNORED)[None],
    }


def round_up(inputs: Mapping[str, Any], max_rows: int) -> dict[str, Any]:
    """Packed inputs in one of a few shapes. The added tokens are a row of their own, and have no labels."""
    num_tokens, num_labels = inputs["input_ids"].shape[1], len(inputs["logits_to_keep"])
    more_tokens = -num_tokens % TOKEN_GRANULE
    more_labels = min(-num_labels % LABEL_GRANULE, num_tokens + more_tokens - num_labels)
    filling = {
        "input_ids": (more_tokens, 0),
        "position_ids": (more_tokens, 0),
        "cu_seq_lens_q": (max_rows + 2 - len(inputs["cu_seq_lens_q"]), num_tokens + more_tokens),
        "logits_to_keep": (more_labels, 0),
        "labels": (more_labels, IGNORED),
    }
    return dict(inputs) | {
        name: torch.nn.functional.pad(inputs[name], (0, count), value=value) for name, (count, value) in filling.items()
    }


def summed_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The cross-entropy, summed over the labels. Logits of an adapter's virtual tokens come first, and are left out."""
    if labels.ndim == 2:
        labels = labels[:, 1:]
        logits = logits if logits.shape[1] == labels.shape[1] else logits[:, -labels.shape[1] :]
    log_probabilities = logits.flatten(0, -2).log_softmax(-1, dtype=torch.float32)
    return torch.nn.functional.nll_loss(log_probabilities, labels.flatten(), ignore_index=IGNORED, reduction="sum")


def split_evenly(lengths: Sequence[int], max_tokens: int) -> list[slice]:
    """The fewest runs, of nearly equal numbers of rows, that each hold at most `max_tokens` or a single row."""
    ends = np.cumsum([0, *lengths])
    for count in range(max(1, sum(lengths) // max_tokens), len(lengths)):
        edges = np.arange(count + 1) * len(lengths) // count
        if np.diff(ends[edges]).max() <= max_tokens:
            return [slice(*pair) for pair in itertools.pairwise(edges.tolist())]
    return [slice(index, index + 1) for index in range(len(lengths))]
