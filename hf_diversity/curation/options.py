"""The settings of an audit and of a selection."""

from typing import Literal, Self

from pydantic import Field, model_validator

from hf_diversity.core.options import InputError
from hf_diversity.data.options import ColumnOptions
from hf_diversity.word_problems.forms import Form
from hf_diversity.word_problems.options import Location

Pick = Literal["diverse", "random"]
DEFAULT_BALANCE = 0.5


class StructureOptions(ColumnOptions):
    form: Form = "flat"
    """When two circuits are one structure: written, swapped (operands of + and * in any order), flat (sums and
    products flattened and sorted) or merged (as flat, and / counts as *)."""
    expression_column: str | None = None
    """Take structures from this column of arithmetic, not from worked solutions. By default expression, if any."""
    structure_column: str | None = None
    """Take each row's structure from this column as it is, such as a template's id or a topic."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.expression_column and self.structure_column:
            raise InputError("expression_column and structure_column both say where structures come from; give one")
        return self


class AuditOptions(StructureOptions):
    test_split: str | None = None
    """The split to read if test is a folder or a Hub dataset. By default all its test splits."""
    num_commonest: int = Field(10, ge=0)
    """How many of the commonest structures to show."""


class SelectOptions(StructureOptions):
    budget: int = Field(ge=1)
    """K, the number of rows to choose."""
    num_structures: int | None = Field(None, ge=1)
    """N, the number of structures to spread them over. By default as many as possible."""
    top_up: bool = False
    """Fill up structures that have too few rows with variants, which are made by rule."""
    variants: Location | None = None
    """Top up from this file, which `hf-diversity variants` wrote from the same rows."""
    seed: int = 0
    """The seed of the choice of rows, and of the variants."""

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        if self.num_structures and self.num_structures > self.budget:
            raise InputError(
                f"num_structures={self.num_structures} needs a row for each, but budget={self.budget}; "
                f"use at most {self.budget} structures"
            )
        self.settle(top_up=self.top_up or self.variants is not None)
        return self
