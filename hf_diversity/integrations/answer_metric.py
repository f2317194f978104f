"""Final-answer accuracy as an `evaluate` metric. The script in metrics/acc_answer subclasses it."""

import numbers
from decimal import Decimal
from typing import Any, get_args

import numpy as np

from hf_diversity.core.options import InputError
from hf_diversity.evaluation.matching import Kind, Match, judge, kinds_of
from hf_diversity.integrations.metric import PerExampleMetric


class AccAnswer(PerExampleMetric):
    """Answer accuracy: the share of completions whose final answer is the reference's."""

    VALUES = ("acc_answer", "acc_answer_strict", *(f"matched_as_{kind}" for kind in get_args(Kind)))

    def score(self, predictions: Any, references: Any, logits: Any) -> dict[str, Any]:
        texts, answers = _as_list("predictions", predictions), _as_list("references", references)
        if len(texts) != len(answers):
            raise InputError(f"there are {len(texts)} predictions but {len(answers)} references; give one for each")
        for index, text in enumerate(texts):
            if not isinstance(text, str):
                raise InputError(f"predictions[{index}]={text!r:.60} is not text; decode the model's tokens first")
        return {"texts": texts, "references": [_as_text(index, answer) for index, answer in enumerate(answers)]}

    def finish(self, batches: list[dict[str, Any]], match: Match = "auto", **options: Any) -> list[dict[str, Any]]:
        """All at once, so that the kinds do not depend on how the examples were batched."""
        texts, references = ([each for batch in batches for each in batch[name]] for name in ("texts", "references"))
        kinds = kinds_of(references, match)
        verdicts = list(map(judge, texts, references, kinds))
        values = {
            "acc_answer": [verdict.is_right for verdict in verdicts],
            "acc_answer_strict": [verdict.is_right_strict for verdict in verdicts],
        }
        return [values | {f"matched_as_{kind}": [each == kind for each in kinds] for kind in get_args(Kind)}]

    def summarize(self, values: dict[str, np.ndarray], **options: Any) -> dict[str, Any]:
        return {name: mean for name, mean in super().summarize(values).items() if mean or name.startswith("acc")}


def _as_text(index: int, reference: Any) -> str:
    if not isinstance(reference, str | numbers.Real | Decimal) or reference != reference:
        raise InputError(f"references[{index}]={reference!r:.60} will not do: give a text or a number")
    return str(reference)


def _as_list(name: str, values: Any) -> list[Any]:
    if isinstance(values, str | dict) or not hasattr(values, "__iter__"):
        raise InputError(f"{name}={values!r:.60} will not do: give a list, with one entry for each example")
    return values.tolist() if hasattr(values, "tolist") else list(values)
