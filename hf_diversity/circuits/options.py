"""The settings of a circuit dataset.

Building them checks each field and how the fields fit together. Whether that many structures and realisations exist
depends on the seed, and is for `plan.check_feasible` to say.
"""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from hf_diversity.core.options import FILLED_IN, InputError, Options

TraceStyle = Literal["steps", "compact"]

OPERATORS = "+-*"
MAX_ROWS = 10_000_000
MAX_VALUE_DIGITS = 76  # the widest number that Arrow stores
_DEFAULT_COUNT = 100


class CircuitOptions(Options):
    """Give any two of `num_structures`, `num_realizations` and `budget`, and the third follows."""

    num_structures: int = Field(FILLED_IN, ge=1)
    """N, the number of structures in training. 100, unless it follows from budget and num_realizations."""
    num_realizations: int = Field(FILLED_IN, ge=1)
    """M, the number of distinct rows for each training structure. 100, unless it follows from budget."""
    budget: int = Field(FILLED_IN, ge=1)
    """K = N * M, the number of training rows. Give it in place of N or M."""
    depth: int = Field(3, ge=2, le=6)
    """The number of operator layers in a circuit."""
    component_depth: int = Field(1, ge=1)
    """The number of operator layers in a component; less than depth."""
    num_components: int | None = Field(None, ge=1, le=10_000)
    """The size of the component pool. By default 20 up to component_depth 2 and 64 above it, or all if fewer exist."""
    operators: str = "+*"
    """The operators in use, out of +, - and *."""
    min_operand: int = Field(0, ge=0)
    """The smallest operand."""
    max_operand: int = Field(9, ge=0, le=9_999)
    """The largest operand."""
    modulus: int = Field(10, ge=2, le=100)
    """The number of classes: a label is the value modulo this."""
    test_size: int = Field(1_000, ge=1, le=MAX_ROWS)
    """The number of rows in each of test_id and test_ood."""
    num_id_structures: int = Field(10, ge=1)
    """test_id uses the first this many training structures, so it is the same for every N from this number up."""
    num_ood_structures: int | None = Field(None, ge=1, le=10_000)
    """The number of structures held out for test_ood. By default an eighth of those that differ, and at most 500."""
    trace_style: TraceStyle = "steps"
    """The completion: numbered exact steps (steps), or a short chain of residues (compact)."""
    seed: int = Field(0, ge=0)
    """Chooses the components, the structures and the operands."""

    @property
    def largest_value(self) -> int:
        """No circuit, and no part of one, has a value further from zero."""
        return max(2, self.max_operand) ** 2**self.depth

    @model_validator(mode="before")
    @classmethod
    def _omit_unset_counts(cls, given: dict[str, Any]) -> dict[str, Any]:
        counts = ("num_structures", "num_realizations", "budget")
        return {name: value for name, value in given.items() if value is not None or name not in counts}

    @model_validator(mode="after")
    def _fill_in_counts(self) -> Self:
        structures, realizations = self.num_structures, self.num_realizations
        if self.budget and not structures:
            realizations = realizations or _DEFAULT_COUNT
            structures = _share_budget(self.budget, "num_realizations", realizations)
        elif self.budget and not realizations:
            realizations = _share_budget(self.budget, "num_structures", structures)
        structures, realizations = structures or _DEFAULT_COUNT, realizations or _DEFAULT_COUNT
        if self.budget and self.budget != structures * realizations:
            raise InputError(
                f"budget={self.budget} is not num_structures={structures} times num_realizations={realizations}; "
                f"give only two of the three, or budget={structures * realizations}"
            )
        self.settle(num_structures=structures, num_realizations=realizations, budget=structures * realizations)
        return self

    @model_validator(mode="after")
    def _normalise_operators(self) -> Self:
        given = set(self.operators.translate(str.maketrans("×x−", "**-", ", ")))
        if not given or not given <= set(OPERATORS):
            raise InputError(f"operators={self.operators!r:.80} will not do: use some of {OPERATORS}, such as '+*'")
        self.settle(operators="".join(operator for operator in OPERATORS if operator in given))
        return self

    @model_validator(mode="after")
    def _check_ranges(self) -> Self:
        if self.component_depth >= self.depth:
            raise InputError(
                f"component_depth={self.component_depth} leaves no layer of depth={self.depth} to combine components; "
                f"use at most {self.depth - 1}"
            )
        if self.min_operand > self.max_operand:
            raise InputError(f"min_operand={self.min_operand} is above max_operand={self.max_operand}; swap them")
        if self.largest_value >= 10**MAX_VALUE_DIGITS:
            raise InputError(
                f"max_operand={self.max_operand} at depth={self.depth} allows values of more than {MAX_VALUE_DIGITS} "
                f"digits; use at most {int(10 ** (MAX_VALUE_DIGITS / 2**self.depth))}"
            )
        return self


def _share_budget(budget: int, name: str, count: int) -> int:
    """The other factor of `budget`, given that the field `name` is `count`."""
    quotient, remainder = divmod(budget, count)
    if remainder:
        budgets = " or ".join(str(multiple * count) for multiple in (quotient, quotient + 1) if multiple)
        raise InputError(
            f"budget={budget} is not a multiple of {name}={count}; use budget={budgets}, or a {name} that divides it"
        )
    return quotient
