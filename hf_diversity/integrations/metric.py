"""The base of our `evaluate` metrics: score each batch as it arrives, and keep only a few numbers per example.

The stock class writes every input to Arrow and reads it back, which is slow for logits and silently truncates
floats. Here Arrow is used only to collect the per-example values of several processes.
"""

import inspect
from typing import Any, ClassVar

import datasets
import evaluate
import numpy as np

from hf_diversity.core.options import InputError, unknown

SHARED_KEYWORDS = ("logits", "reverse", "match")  # `combine` hands every keyword to every metric


class PerExampleMetric(evaluate.Metric):
    """Subclasses name their values and compute them in `score`. Their docstring is the description."""

    VALUES: ClassVar[tuple[str, ...]]
    INPUTS: ClassVar[tuple[str, ...]] = ("predictions", "references")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._batches: list[dict[str, Any]] = []

    def score(self, predictions: Any, references: Any, logits: Any) -> dict[str, Any]:
        """What to keep of a batch, with an entry per example: as a rule, a number for each name in VALUES."""
        raise NotImplementedError

    def finish(self, batches: list[dict[str, Any]], **options: Any) -> list[dict[str, Any]]:
        """For values that depend on all of the batches, or on a keyword of `compute`."""
        return batches

    def summarize(self, values: dict[str, np.ndarray], **options: Any) -> dict[str, Any]:
        return {name: float(column.mean()) for name, column in values.items()}

    def add_batch(self, *, predictions: Any = None, references: Any = None, logits: Any = None) -> None:
        """Score a batch, for `compute` to average."""
        if predictions is None or references is None:
            raise InputError(f"{self.name} needs both predictions= and references=")
        self._batches.append(self.score(predictions, references, logits))

    def add(self, *, prediction: Any = None, reference: Any = None, **plural: Any) -> None:
        """Score one example, for `compute` to average."""
        example = {"predictions": prediction, "references": reference, **plural}
        self.add_batch(**{name: [value] for name, value in example.items() if value is not None})

    def compute(self, *, predictions: Any = None, references: Any = None, **options: Any) -> dict[str, Any] | None:
        """Average over these examples and all that were added. Processes other than the first get None."""
        for name in options.keys() - set(SHARED_KEYWORDS):
            raise unknown("keyword", name, SHARED_KEYWORDS)
        logits = options.pop("logits", None)
        if predictions is not None or references is not None:
            self.add_batch(predictions=predictions, references=references, logits=logits)
        batches, self._batches = self._batches, []
        tables = [
            np.stack([np.asarray(batch[name], dtype=float) for name in self.VALUES], 1)
            for batch in self.finish(batches, **options)
        ]
        values = np.concatenate([np.empty((0, len(self.VALUES))), *tables])
        if self.num_process > 1:
            values = self._gather(values)
        if self.process_id > 0:
            return None
        if not len(values):
            raise InputError(f"{self.name} has nothing to score; pass predictions= and references=, or call add_batch")
        return self.summarize(dict(zip(self.VALUES, values.T, strict=True)), **options)

    def __len__(self) -> int:
        return sum(len(next(iter(batch.values()))) for batch in self._batches)

    def _gather(self, values: np.ndarray) -> np.ndarray:
        gatherer = Gatherer(
            config_name=self.name,
            cache_dir=self._data_dir_root,
            num_process=self.num_process,
            process_id=self.process_id,
            experiment_id=self.experiment_id,
            timeout=self.timeout,
        )
        return gatherer.compute(predictions=values.tolist(), references=[0] * len(values))

    def _info(self) -> evaluate.MetricInfo:
        description = inspect.getdoc(self) or ""
        features = datasets.Features({name: datasets.Value("null") for name in self.INPUTS})  # only the names are used
        return evaluate.MetricInfo(description=description, citation="", features=features)


class Gatherer(evaluate.Metric):
    """A stock metric whose result is the rows of all processes."""

    def _info(self) -> evaluate.MetricInfo:
        features = datasets.Features(
            predictions=datasets.List(datasets.Value("float64")), references=datasets.Value("int8")
        )
        return evaluate.MetricInfo(description="", citation="", features=features)

    def _compute(self, *, predictions: Any = None, references: Any = None, **_: Any) -> Any:
        return np.array(predictions)
