"""Deciding what every split will hold, before any row is drawn.

A plan names each split's structures, and how many rows of each label they supply. It rests on exact counts, so a
request is either refused here, with the number that is possible, or is certain to be met.

`test_id` takes the first realisations of its structures and `train` the ones after them. The two are thus disjoint,
and `test_id` does not depend on M.
"""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from hf_diversity.circuits.balance import Quotas, allocate, largest_possible
from hf_diversity.circuits.expression import Expression
from hf_diversity.circuits.layout import Layout
from hf_diversity.circuits.options import MAX_ROWS, CircuitOptions
from hf_diversity.circuits.realizations import Realizer
from hf_diversity.circuits.structures import StructureSplit
from hf_diversity.core.options import InputError

MAX_STRUCTURES = 1_000_000


@dataclass(frozen=True)
class SplitPlan:
    structures: list[Expression]
    layout: Layout
    realizer: Realizer
    quotas: Quotas
    skipped: Quotas | int = 0

    @property
    def num_rows(self) -> int:
        return int(self.quotas.sum())


def check_feasible(options: CircuitOptions) -> None:
    """Raise `InputError`, with the number that is possible, unless the dataset can be made. It draws no rows."""
    plan_splits(options)


def possible_num_structures(options: CircuitOptions) -> range:
    """Every N that these options allow, whatever their own N and M."""
    return StructureSplit(options).possible


def plan_splits(options: CircuitOptions) -> dict[str, SplitPlan]:
    split = StructureSplit(options)
    training = split.training()
    if options.num_structures > MAX_STRUCTURES:
        raise InputError(f"num_structures={options.num_structures} is too many to hold; use at most {MAX_STRUCTURES}")
    seen = list(islice(training, options.num_structures))
    # One stream for `train` and `test_id`, so that a structure has the same sequence of realisations in both.
    familiar = _prepare(seen[: options.num_id_structures], options, "seen operands")
    novel = _prepare(split.held_out, options, "novel operands")
    id_quotas, ood_quotas = _allocate_tests([familiar[-1].capacity, novel[-1].capacity], options)

    train = _prepare(seen, options, "seen operands")
    skipped = np.pad(id_quotas, [(0, len(seen) - len(id_quotas)), (0, 0)])
    return {
        "train": SplitPlan(*train, _allocate_training(train[-1].capacity - skipped, options), skipped),
        "test_id": SplitPlan(*familiar, id_quotas),
        "test_ood": SplitPlan(*novel, ood_quotas),
    }


def _prepare(
    structures: list[Expression], options: CircuitOptions, stream: str
) -> tuple[list[Expression], Layout, Realizer]:
    layout = Layout(structures)
    realizer = Realizer(layout, options, stream)
    if (missing := np.flatnonzero(~realizer.capacity.any(axis=0))).size:
        raise InputError(
            f"labels cannot be balanced: with operands from min_operand={options.min_operand} to "
            f"max_operand={options.max_operand}, a split has no circuit with label {missing[0]}, and only "
            f"{options.modulus - missing.size} of modulus={options.modulus} labels are possible; "
            "widen the operand range or lower the modulus"
        )
    return structures, layout, realizer


def _allocate_tests(capacities: list[np.ndarray], options: CircuitOptions) -> list[Quotas]:
    def attempt(size: int) -> list[Quotas]:
        return [quotas for capacity in capacities if (quotas := allocate(capacity, size)) is not None]

    if len(allocations := attempt(options.test_size)) == len(capacities):
        return allocations
    most = largest_possible(lambda size: len(attempt(size)) == len(capacities), options.test_size - 1)
    raise InputError(
        f"test_size={options.test_size} is more than the test structures can give with distinct rows and balanced "
        f"labels; at most {most} are possible. For more, widen the operand range or add a layer"
    )


def _allocate_training(capacity: np.ndarray, options: CircuitOptions) -> Quotas:
    if options.budget <= MAX_ROWS and (quotas := allocate(capacity, options.budget)) is not None:
        return quotas
    row_limit = MAX_ROWS // options.num_structures
    most = largest_possible(
        lambda count: allocate(capacity, count * options.num_structures) is not None,
        min(options.num_realizations - 1, row_limit),
    )
    if most == row_limit:
        raise InputError(
            f"num_realizations={options.num_realizations} makes {options.budget} rows, and the limit is {MAX_ROWS}; "
            f"at most {most} are possible"
        )
    raise InputError(
        f"num_realizations={options.num_realizations} is more than every structure can give with distinct rows and "
        f"balanced labels; at most {most} are possible. For more, widen the operand range, add a layer or lower "
        f"test_size={options.test_size}"
    )
