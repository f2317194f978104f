"""Three tasks on algebraic circuits, which differ in what the model writes and in how that is scored."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from hf_diversity.circuits.options import CircuitOptions
from hf_diversity.data.example import Example
from hf_diversity.tasks.base import Splits, Task, TextOptions

if TYPE_CHECKING:
    from hf_diversity.tasks.tokens import Pretrained, Tokens

COUNTS = ("budget", "num_realizations", "num_structures")


class OnCircuits(CircuitOptions, Task):
    NAMED_BY = ("num_structures", "num_realizations")

    def splits(self) -> Splits:
        from hf_diversity.circuits.splits import circuit_splits

        return {name: list(map(self.example, table.to_pylist())) for name, table in circuit_splits(self).items()}

    def example(self, row: Mapping[str, Any]) -> Example:
        return Example(row["prompt"], row["completion"])

    def tokenizer(self, examples: Sequence[Example]) -> Any:
        from hf_diversity.circuits.tokenizer import new_tokenizer

        return new_tokenizer(self)

    @property
    def epoch_size(self) -> int:
        return self.budget

    @classmethod
    def give_way(cls, start: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """Two of the three counts fix the third, so those of `start` give way to the given ones, the budget last."""
        spare = [name for name in COUNTS if name in start and name not in given]
        dropped = spare[max(0, 2 - sum(name in given for name in COUNTS)) :]
        return {name: value for name, value in super().give_way(start, given).items() if name not in dropped}


class CircuitsTask(OnCircuits, TextOptions):
    """The model writes a trace, and only its answer counts."""

    PRESET = "finetune"


class TracesTask(OnCircuits):
    """The model writes a trace, and every step counts."""

    PRESET = "traces"

    def score(self, example: Example, completion: str) -> Mapping[str, float]:
        from hf_diversity.circuits.scores import trace_scores

        scores = trace_scores([completion], {"completion": [example.completion]})
        return {name: values[0] for name, values in scores.items()}

    def tokens(self, pretrained: "Pretrained | None", is_encoder: bool = False) -> "Tokens":
        from hf_diversity.tasks.circuit_tokens import TraceTokens

        return super().tokens(pretrained) if pretrained else TraceTokens(self)


class ClassifyTask(OnCircuits):
    """The model gives the value at once: an encoder as a class, and a language model as text."""

    PRESET = "classify"
    DEFAULTS: ClassVar[dict[str, Any]] = {"model_type": "bert"}

    def example(self, row: Mapping[str, Any]) -> Example:
        return Example(f"{row['expression']}=", str(row["label"]))

    def score(self, example: Example, completion: str) -> Mapping[str, float]:
        return {"accuracy": completion.strip() == example.completion}

    def tokens(self, pretrained: "Pretrained | None", is_encoder: bool = False) -> "Tokens":
        from hf_diversity.tasks.circuit_tokens import EncoderTokens

        return EncoderTokens(self) if is_encoder else super().tokens(pretrained)
