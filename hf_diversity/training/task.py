"""A task is what a trainer needs to know about a run: its model, its rows and its scores."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from hf_diversity.core.runs import SplitScores
from hf_diversity.training.options import RunConfig
from hf_diversity.training.stack import Stack


class Task(ABC):
    def __init__(self, config: Any) -> None:
        self.config = config
        self.stacked_with: Sequence[Any] = [self]

    @abstractmethod
    def new_model(self) -> Any:
        """The run's model before its first step."""

    @abstractmethod
    def tokenizer(self) -> Any: ...

    @abstractmethod
    def rows(self, start: int, stop: int) -> dict[str, np.ndarray]:
        """A range of the endless sequence of training rows. Step `s` takes the `s`-th `batch_size` of them."""

    @classmethod
    @abstractmethod
    def score(cls, tasks: Sequence[Self], stack: Stack) -> list[SplitScores]:
        """The scores of each model of the stack on its own task."""

    def check(self) -> None:
        """Refuse, before any training, what the config could not see for itself."""
        if self.config.init_from:
            self.new_model()


def task_of(config: RunConfig) -> Task:
    return pkgutil.resolve_name(config.TASK_CLASS)(config)


def evaluation_steps(max_steps: int, num_evals: int) -> set[int]:
    """Log-spaced, rounded to two digits, and ending with the last step."""
    steps = np.geomspace(max_steps, max(1, max_steps / 5_000), num_evals)
    return {max_steps} | {min(max_steps, round(float(f"{step:.2g}"))) for step in steps[1:]}
