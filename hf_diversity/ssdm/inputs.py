"""Rows and model outputs, in whatever form users hold them, as checked tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from hf_diversity.core.options import InputError

ROWS_HINT = "pass rows of the SSDM dataset: a split, a slice of one, or a list of rows"
SUM_TOLERANCE = 0.02  # bfloat16 has 8 bits


class Columns(dict[str, Tensor]):
    """A Dataset, a dict of columns or a list of rows. Columns are converted when they are first asked for."""

    def __init__(self, rows: Any) -> None:
        super().__init__()
        self._rows = rows

    def __missing__(self, name: str) -> Tensor:
        try:
            if hasattr(self._rows, "column_names") and hasattr(self._rows, "__len__"):
                values = self._rows.select_columns(name).with_format("numpy")[:][name]
            elif isinstance(self._rows, Mapping) or hasattr(self._rows, "columns"):
                values = self._rows[name]
            else:
                values = [row[name] for row in self._rows]
        except (KeyError, IndexError, TypeError, ValueError):
            raise InputError(f"the rows have no column {name!r}; {ROWS_HINT}") from None
        if name == "seen_targets" and len({len(row) for row in values}) > 1:
            values = torch.nn.utils.rnn.pad_sequence([as_tensor(name, row) for row in values], True, -1)
        column = as_tensor(name, values) if name == "transitions" else as_tokens(name, values)
        if name in ("num_generic", "num_facts") and len(column.unique()) > 1:
            raise InputError(f"the rows mix worlds with different {name}; score each world on its own")
        if name == "input_ids" and column.ndim != 2:
            raise InputError(f"input_ids has shape {tuple(column.shape)}; {ROWS_HINT}")
        if name == "input_ids" and (column < 0).any():
            raise InputError(f"input_ids holds {int(column.min())}, as masked labels do; {ROWS_HINT}")
        self[name] = column
        return column


def as_tensor(name: str, values: Any) -> Tensor:
    try:
        if isinstance(values, Tensor):
            return values.detach().cpu()
        if not isinstance(values, np.ndarray) or values.dtype == object:
            values = list(values)
            if values and isinstance(values[0], Tensor):
                return torch.stack(values).detach().cpu()
        return torch.from_numpy(np.require(values, requirements=["C", "W"]))
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"{name} must be numbers in rows of equal length: a list, an array or a tensor") from None


def as_tokens(name: str, values: Any) -> Int[Tensor, "..."]:
    tensor = as_tensor(name, values)
    if tensor.is_floating_point() and not (tensor % 1 == 0).all():
        raise InputError(f"{name} must be token ids, but it holds fractions; pass logits as logits=")
    return tensor.long()


def check_counts(predictions: Tensor, references: Tensor) -> None:
    if len(predictions) != len(references):
        raise InputError(f"there are {len(predictions)} predictions for {len(references)} references; give one each")


def paired(predictions: Any, references: Any, logits: Any = None) -> tuple[Columns, Tensor, Any]:
    """The rows, the completed sequences, and the logits that chose their second halves, if any are given."""
    rows = Columns(references)
    sequences = _whole_sequences(as_tokens("predictions", predictions), rows["input_ids"])
    return rows, sequences, None if logits is None else _completion_logits(as_tensor("logits", logits), rows)


def _whole_sequences(predictions: Tensor, input_ids: Tensor) -> Int[Tensor, "row position"]:
    check_counts(predictions, input_ids)
    num_rows, half = len(input_ids), input_ids.shape[1] // 2
    if predictions.shape == (num_rows, half):
        return torch.cat([input_ids[:, :half], predictions], 1)
    if predictions.shape != input_ids.shape:
        raise InputError(
            f"predictions has shape {tuple(predictions.shape)}; give whole sequences, {tuple(input_ids.shape)}, "
            f"or their completions, {(num_rows, half)}"
        )
    for row in (predictions[:, :half] != input_ids[:, :half]).any(1).nonzero()[:1, 0].tolist():
        raise InputError(f"prediction {row} does not start with the prompt of reference {row}; keep both in one order")
    return predictions


def _completion_logits(logits: Tensor, rows: Columns) -> Float[Tensor, "row half vocab"]:
    num_rows, length = rows["input_ids"].shape
    vocab_size, half = int(rows["num_generic"][0] + 2 * rows["num_facts"][0]), length // 2
    fits = logits.ndim == 3 and len(logits) == num_rows and logits.shape[2] >= vocab_size
    if not fits or logits.shape[1] not in (half, length - 1, length):
        raise InputError(
            f"logits has shape {tuple(logits.shape)}; give those that chose the completions, "
            f"{(num_rows, half, vocab_size)}, or the output on whole sequences, {(num_rows, length, vocab_size)}"
        )
    if not logits.amax(-1).isfinite().all():
        raise InputError("logits holds NaN or infinity, so the losses are undefined; the model has probably diverged")
    if logits.min() >= 0 and ((logits.sum(-1, dtype=torch.float32) - 1).abs() < SUM_TOLERANCE).all():
        raise InputError("logits holds probabilities, which add up to 1; pass the logits, or probabilities.log()")
    return logits if logits.shape[1] == half else logits[:, half - 1 : length - 1]
