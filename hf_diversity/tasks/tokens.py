"""What passes between a task and a model: token ids one way, and the model's outputs the other."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np

from hf_diversity.core.runs import SplitScores
from hf_diversity.core.seeds import stream
from hf_diversity.data.tokenization import Row

if TYPE_CHECKING:
    import torch

    from hf_diversity.evaluation.generation import Completion


class Pretrained(NamedTuple):
    """What a task needs to know of a model that comes with its own tokens."""

    tokenizer: Any
    context: int
    end_tokens: frozenset[int]


class Results(NamedTuple):
    scores: SplitScores
    completions: Callable[[], dict[str, list[dict[str, Any]]]] = dict
    """Gives each split's generated texts, with their verdicts."""


class Predictor(Protocol):
    """One model or a stack of them, as evaluation uses it. Every argument and result has an entry for each model."""

    device: "torch.device"

    def apply(self, function: Callable[..., Any], *tensors: "torch.Tensor") -> Any:
        """`function(model, *tensors)`, which returns a tuple of tensors."""

    def generate(self, completions: Sequence[Sequence["Completion"]]) -> None:
        """Write each completion greedily until it stops."""

    def summed_losses(self, rows: Sequence[Sequence[Row]]) -> list[float]: ...


class Tokens(ABC):
    """A task's rows as token ids, and its evaluation."""

    tokenizer: Any
    vocab_size: int
    context: int
    """The positions that a model from scratch is built with."""
    longest: int
    """No row is longer, in training or when it is generated."""
    num_labels: int | None = None
    """The classes, if the model is a classifier."""
    test_key: object = None
    """If not None, one model gets the same results wherever this is equal."""

    def __init__(self, pretrained: Pretrained | None = None) -> None:
        self.pretrained = pretrained
        self.stacked_with: Sequence[Any] = [self]
        self.batch_size = 1
        """A learner sets these two."""

    @property
    def shape(self) -> tuple[object, ...]:
        """Runs can share a stack only if this is equal."""
        return type(self), self.vocab_size, self.context, self.num_labels, *self.token_ids.values()

    @property
    def longest_trained(self) -> int:
        return self.longest

    @abstractmethod
    def rows(self, start: int, stop: int) -> dict[str, np.ndarray]:
        """A range of the endless sequence of training rows. Step `s` takes the `s`-th `batch_size` of them.

        They have `input_ids`, padded on the right, and `labels` unless every token is trained on.
        """

    @classmethod
    @abstractmethod
    def evaluate(cls, members: Sequence[Self], models: Predictor) -> list[Results]:
        """Each model's results on its own member's test splits."""

    @property
    def token_ids(self) -> dict[str, int]:
        """The special tokens, for the config of a model from scratch."""
        ids = {name: getattr(self.tokenizer, name) for name in ("eos_token_id", "pad_token_id")}
        return {name: value for name, value in ids.items() if value is not None}

    def notes(self) -> list[str]:
        """What the user should know of the data before training starts."""
        return []


def epoch_order(start: int, stop: int, num_rows: int, seed: int, name: str) -> np.ndarray:
    """Epoch follows epoch, each in its own order. A step's rows follow from its number, so resuming needs no state."""
    epochs, places = np.divmod(np.arange(start, stop), num_rows)
    return np.concatenate(
        [_order(num_rows, seed, name, epoch)[places[epochs == epoch]] for epoch in np.unique(epochs).tolist()]
    )


@functools.lru_cache(maxsize=32)
def _order(num_rows: int, seed: int, name: str, epoch: int) -> np.ndarray:
    return stream(seed, name, epoch).permutation(num_rows)


def means(values: dict[str, Any]) -> dict[str, float]:
    """Of each score's values for the examples. NaN is left out, and so is a score that has nothing else."""
    columns = {name: np.asarray(column, dtype=float) for name, column in values.items()}
    return {name: float(np.nanmean(column)) for name, column in columns.items() if not np.isnan(column).all()}
