"""Final-answer accuracy as an `evaluate` metric. The script in metrics/acc_answer subclasses it."""

from typing import Any

from hf_diversity.core.options import InputError
from hf_diversity.integrations.metric import PerExampleMetric
from hf_diversity.word_problems.answers import is_right


class AccAnswer(PerExampleMetric):
    """Answer accuracy: the share of completions whose final answer equals the reference exactly."""

    VALUES = ("acc_answer", "acc_answer_strict")

    def score(self, predictions: Any, references: Any, logits: Any) -> dict[str, Any]:
        texts, answers = _as_list("predictions", predictions), _as_list("references", references)
        if len(texts) != len(answers):
            raise InputError(f"there are {len(texts)} predictions but {len(answers)} references; give one for each")
        for index, text in enumerate(texts):
            if not isinstance(text, str):
                raise InputError(f"predictions[{index}]={text!r:.60} is not text; decode the model's tokens first")
        pairs = list(zip(texts, answers, strict=True))
        return {
            "acc_answer": [is_right(text, answer) for text, answer in pairs],
            "acc_answer_strict": [is_right(text, answer, strict=True) for text, answer in pairs],
        }


def _as_list(name: str, values: Any) -> list[Any]:
    if isinstance(values, str | dict) or not hasattr(values, "__iter__"):
        raise InputError(f"{name}={values!r:.60} will not do: give a list, with one entry for each example")
    return values.tolist() if hasattr(values, "tolist") else list(values)
