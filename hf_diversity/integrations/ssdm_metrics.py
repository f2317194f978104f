"""The SSDM's scores as `evaluate` metrics. Each script under metrics/ subclasses one of these."""

import numbers
from typing import Any

import numpy as np

from hf_diversity.core.options import InputError
from hf_diversity.integrations.metric import PerExampleMetric
from hf_diversity.ssdm.inputs import Columns, as_tensor, as_tokens, check_counts, paired
from hf_diversity.ssdm.scores import Scores
from hf_diversity.ssdm.shifts import refuse_shifted, shift_evidence

IGNORED = -100  # the label that transformers and torch leave out


class Accuracy(PerExampleMetric):
    def score(self, predictions: Any, references: Any, logits: Any) -> dict[str, Any]:
        scores = Scores(*paired(predictions, references))
        return {name: getattr(scores, name)() for name in self.VALUES}


class Loss(PerExampleMetric):
    INPUTS = ("predictions", "references", "logits")

    def score(self, predictions: Any, references: Any, logits: Any) -> dict[str, Any]:
        if logits is None:  # logits alone are the model's output on the rows' own tokens
            logits, predictions = as_tensor("predictions", predictions), Columns(references)["input_ids"]
            if logits.ndim != 3:
                raise InputError(f"{self.name} needs the logits that chose the completions; pass them as logits=")
        inputs = paired(predictions, references, logits)
        scores = Scores(*inputs)
        return {name: getattr(scores, name)() for name in self.VALUES} | {"shifts": shift_evidence(*inputs)}

    def finish(self, batches: list[dict[str, Any]], **options: Any) -> list[dict[str, Any]]:
        refuse_shifted([batch["shifts"] for batch in batches])
        return batches


class AccFact(Accuracy):
    """Factual recall: the share of completions with the right target in the target slot."""

    VALUES = ("acc_fact",)

    def score(self, predictions: Any, references: Any, logits: Any) -> dict[str, Any]:
        predictions = as_tokens("predictions", predictions)
        if predictions.ndim != 1:
            return super().score(predictions, references, logits)
        first = next(iter(references), 0)
        if isinstance(first, numbers.Number) or (hasattr(first, "__len__") and not isinstance(first, str | dict)):
            targets = as_tokens("references", references)
        else:
            rows = Columns(references)
            targets = rows["input_ids"].gather(1, rows["target_position"][:, None])[:, 0]
        if targets.ndim != 1:
            raise InputError("predictions holds one token per example, so references must be target tokens or rows")
        check_counts(predictions, targets)
        counted = targets != IGNORED
        for target in targets[counted & (targets < 0)][:1].tolist():
            raise InputError(f"references holds {target}, which is no token; mark what to ignore with {IGNORED}")
        return {"acc_fact": (predictions == targets)[counted]}


class AccPos(Accuracy):
    """Position accuracy: a fact token in the target slot, and generic tokens in the rest of the completion."""

    VALUES = ("acc_pos", "acc_pos_target")


class AccMem(Accuracy):
    """Memorisation: the share of completions whose target slot holds a target that was trained in that template."""

    VALUES = ("acc_mem",)


class LossFact(Loss):
    """Factual loss: minus the log-probability of the right target in the target slot."""

    VALUES = ("loss_fact",)


class LossPos(Loss):
    """Position loss: minus the log-probability of a fact token in the target slot and of generic tokens elsewhere."""

    VALUES = ("loss_pos",)


class LossStat(Loss):
    """Statistical loss: the KL divergence between the model's generic tokens and the template's chain."""

    VALUES = ("loss_stat", "loss_stat_reverse")

    def summarize(self, values: dict[str, np.ndarray], reverse: bool = False, **_: Any) -> dict[str, Any]:
        losses = values["loss_stat_reverse" if reverse else "loss_stat"]
        kept = losses[~np.isnan(losses)]
        return {"loss_stat": float(kept.mean()) if len(kept) else np.nan, "num_left_out": len(losses) - len(kept)}
