"""The settings of the two models that learn circuits from scratch."""

import math
from typing import Literal, Self

from pydantic import Field, model_validator

from hf_diversity.circuits.options import CircuitOptions
from hf_diversity.models.options import ModelOptions
from hf_diversity.training.options import RunConfig


class CircuitRun(RunConfig, CircuitOptions):
    NAMED_BY = ("num_structures", "num_realizations", "seed")
    STACKS_OVER = ("num_structures", "num_realizations", "budget", "component_depth", "num_components", "operators")

    num_train_epochs: float | None = Field(None, gt=0, exclude=True)
    """Passes over the training rows. It sets max_steps, unless that is given."""

    @model_validator(mode="after")
    def _count_steps(self) -> Self:
        if self.num_train_epochs and "max_steps" not in self.model_fields_set:
            self.settle(max_steps=math.ceil(self.num_train_epochs * self.budget / self.batch_size))
        self.settle(num_train_epochs=None)
        return self

    @property
    def max_length(self) -> int:
        """The paper's 256 tokens, or room for the longest trace that these options allow."""
        return max(256, 2**self.depth * (len(str(self.max_operand)) * (self.depth + 3) + 12) + 100)


class TraceRun(CircuitRun, ModelOptions):
    TASK_CLASS = "hf_diversity.training.circuit_tasks:TraceTask"
    PRESET = "traces"

    task: Literal["traces"] = "traces"
    """What is trained on what."""


class ClassifyRun(CircuitRun, ModelOptions):
    TASK_CLASS = "hf_diversity.training.circuit_tasks:ClassifyTask"
    PRESET = "classify"

    model_type: str = "bert"
    """The architecture."""
    task: Literal["classify"] = "classify"
    """What is trained on what."""
