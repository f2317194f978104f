"""The settings of an audit and of a selection."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, WrapValidator, model_validator

from hf_diversity.core.options import InputError
from hf_diversity.data.options import ColumnOptions
from hf_diversity.structures.kinds import Kind
from hf_diversity.word_problems.forms import Form
from hf_diversity.word_problems.options import Location

Pick = Literal["diverse", "random"]
DEFAULT_BALANCE = 0.5


def _kind_or_function(value: Any, check: Any) -> Any:
    return value if callable(value) else check("auto" if value is None else value)


class StructureOptions(ColumnOptions):
    structure: Annotated[Kind, WrapValidator(_kind_or_function)] = "auto"
    """The kind of structure to look for: arithmetic, sql, python, json, brackets, grammar, templates or topics. auto
    takes the one that fits the rows. In Python, also a function of the row."""
    form: Form = "flat"
    """When two circuits are one structure: written, swapped (operands of + and * in any order), flat (sums and
    products flattened and sorted) or merged (as flat, and / counts as *)."""
    expression_column: str | None = None
    """Take structures from this column of arithmetic, not from worked solutions. By default expression, if any."""
    structure_column: str | None = None
    """Take each row's structure from this column as it is, such as a template's id or a topic."""
    embedding_model: Location | None = None
    """Find topics with this encoder, such as sentence-transformers/all-MiniLM-L6-v2."""
    embedding_column: str | None = None
    """Find topics in this column of vectors."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        agreeing = {"expression_column": "arithmetic", "structure_column": "auto"}
        agreeing |= dict.fromkeys(("embedding_model", "embedding_column"), "topics")
        given = [name for name in agreeing if getattr(self, name)]
        if given and not callable(self.structure) and self.structure not in ("auto", agreeing[given[0]]):
            given.append(f"structure={self.structure!r}")
        if len(given) > 1:
            raise InputError(f"{given[0]} and {given[1]} both say where structures come from; give one")
        if self.vector_source and self.structure == "auto":
            self.settle(structure="topics")
        return self

    @property
    def vector_source(self) -> str | None:
        return f"the vectors in {self.embedding_column!r}" if self.embedding_column else self.embedding_model


class AuditOptions(StructureOptions):
    test_split: str | None = None
    """The split to read if test is a folder or a Hub dataset. By default all its test splits."""
    num_commonest: int = Field(10, ge=0)
    """How many of the commonest structures to show."""


class SelectOptions(StructureOptions):
    budget: int = Field(ge=1)
    """K, the number of rows to choose, or the most tokens."""
    budget_unit: Literal["rows", "tokens"] = "rows"
    """What the budget counts: rows, or the tokens of their prompts and completions."""
    tokenizer_name: Location | None = None
    """The model whose tokens are counted. By default each word and each mark is a token."""
    balance: float | None = Field(None, ge=0, le=1)
    """A structure gets rows in proportion to its size to this power: 1 keeps the data's mix, and 0 is even. By default
    0.5, or 0 with num_structures or top_up."""
    pick: Pick | None = None
    """Which of a structure's rows: diverse takes those that add most to the rest, and random any. By default diverse,
    or random with num_structures or top_up."""
    num_structures: int | None = Field(None, ge=1)
    """N: use only so many structures, the commonest. By default all."""
    explain: bool = False
    """Add the columns selection_structure and selection_explanation, which say why each row was taken."""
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
        if self.tokenizer_name and self.budget_unit == "rows":
            raise InputError("tokenizer_name counts tokens, but budget_unit='rows'; set budget_unit to tokens")
        if self.top_up and self.budget_unit == "tokens":
            raise InputError("top_up fills a budget of rows, but budget_unit='tokens'; leave one of them out")
        return self

    @property
    def strategy(self) -> tuple[float, Pick]:
        """The balance and the pick. Who sets N, or tops up, wants an even M."""
        is_even = bool(self.num_structures or self.top_up)
        balance = 0 if is_even else DEFAULT_BALANCE
        return balance if self.balance is None else self.balance, self.pick or ("random" if is_even else "diverse")
