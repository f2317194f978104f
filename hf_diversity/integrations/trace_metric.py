"""The score of a circuit's worked solution as an `evaluate` metric. The script in metrics/acc_trace subclasses it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hf_diversity.circuits.scores import trace_scores
from hf_diversity.core.options import InputError
from hf_diversity.integrations.metric import PerExampleMetric


class AccTrace(PerExampleMetric):
    """Trace accuracy: the share of solutions with every step right, with the answer right, and where errors begin."""

    VALUES = ("acc_trace", "acc_answer", "first_wrong_step")

    def score(self, predictions: Any, references: Any, logits: Any) -> dict[str, Any]:
        if isinstance(predictions, str) or not np.iterable(predictions):
            raise InputError(f"predictions={predictions!r:.60} will not do: give a list of generated texts")
        return trace_scores(list(predictions), {"completion": _completions(references)})

    def summarize(self, values: dict[str, np.ndarray], **_: Any) -> dict[str, Any]:
        positions = values.pop("first_wrong_step")
        positions = positions[~np.isnan(positions)]
        return super().summarize(values) | {"first_wrong_step": float(positions.mean()) if len(positions) else np.nan}


def _completions(references: Any) -> list[Any]:
    """From a table, a list of rows, or the completions themselves."""
    try:
        if isinstance(references, Mapping) or hasattr(references, "columns") or hasattr(references, "column_names"):
            return list(references["completion"])
        if not isinstance(references, str):
            return [row["completion"] if isinstance(row, Mapping) else row for row in references]
    except (KeyError, TypeError, ValueError):
        pass
    raise InputError("references must be rows of the circuit dataset, or a list of their `completion` texts")
