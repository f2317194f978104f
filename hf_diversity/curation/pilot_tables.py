"""Pilots on a user's own rows: `select` makes each training set, and the fine-tuning task trains on it.

The held-out rows are set aside once, so no pilot trains on them, on a repeat of their questions or on a variant that
is made of them. They are then dealt out among the seeds. Each seed thus sits its own test, and the spread over seeds
includes the luck of the test rows.
"""

import bisect
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hf_diversity.core.digests import digest_of
from hf_diversity.core.options import InputError
from hf_diversity.core.seeds import stream
from hf_diversity.curation.options import SelectOptions
from hf_diversity.curation.pilots import WIDEST_RATIO, Pilots, PlanOptions, spread_counts
from hf_diversity.curation.selection import choose
from hf_diversity.curation.structures import StructureFunction, Structures, assign_structures
from hf_diversity.data.duplicates import wording_of
from hf_diversity.data.example import Example
from hf_diversity.data.families import families_of
from hf_diversity.data.folders import TEST
from hf_diversity.data.formats import examples_of
from hf_diversity.data.leaks import leaking_rows
from hf_diversity.data.splits import tables_to_test_on
from hf_diversity.data.table import Row
from hf_diversity.data.tables import Source, name_of, read_table, write_rows
from hf_diversity.structures.finder import Label
from hf_diversity.training.presets import run_config

HELD_OUT_SHARE, MAX_ROWS_PER_SEED = 0.2, 250
DATA = "data"


class TablePilots:
    """`training` holds the options of `select` and of a fine-tuning run. Building this writes nothing."""

    def __init__(
        self, source: Source, options: PlanOptions, training: dict[str, Any], structure: StructureFunction | None
    ) -> None:
        self.options, self.name = options, name_of(source)
        self.training: dict[str, Any] = training | {"budget": options.budget, "structure": structure}
        self.selecting = SelectOptions.take(self.training)
        self.table = read_table(source, self.selecting.split, self.selecting)
        examples = examples_of(self.table, self.selecting)
        self.tests = self._hold_out(examples)
        self.held = [example.prompt for test in self.tests for example in test]
        prompts = [example.prompt for example in examples]
        families = families_of(self.table, prompts)
        leaking = {families[row] for row in leaking_rows(prompts, self.held)}
        is_held = [family in leaking for family in families]
        self.structures = _without(assign_structures(self.table, self.selecting), is_held)
        self.training_sets = {
            count: [self._select(count, seed) for seed in options.seeds]
            for count in options.given_counts() or self._counts()
        }

    @property
    def identity(self) -> str:
        """Changes with whatever the pilots' training depends on."""
        settings = sorted(self.training.items()), self.options.seed, self.options.pilot_share
        training_sets = {count: list(map(_cells, sets)) for count, sets in self.training_sets.items()}
        return digest_of([[training_sets, list(map(_cells, self.tests)), settings]])

    def write(self, folder: Path) -> Pilots:
        def config(count: int, place: int, **changes: Any) -> Any:
            seed = self.options.seeds[place]
            files = {
                "dataset": _write(folder, f"train-n{count}-seed{seed}", self.training_sets[count][place]),
                "test_dataset": _write(folder, f"test-seed{seed}", self.tests[place]),
            }
            return run_config(**self.training | files | changes, seed=seed)

        short = self.options.shortened(config(min(self.training_sets), 0))
        places = range(self.options.num_seeds)
        configs = {count: [config(count, place, **short) for place in places] for count in self.training_sets}
        return Pilots(configs, TEST, f"{sum(map(len, self.tests)):,} held-out rows, dealt out among the seeds")

    def _hold_out(self, problems: Sequence[Example]) -> list[list[Example]]:
        test, size = self.training.pop("test_dataset", None), self.options.test_size
        if test is not None:
            tables = tables_to_test_on(test, self.selecting).values()
            problems = [example for table in tables for example in examples_of(table, self.selecting)]
        distinct = list({wording_of(problem.prompt): problem for problem in problems}.values())
        num_seeds, share = self.options.num_seeds, HELD_OUT_SHARE if test is None else 1
        size = size or max(1, min(MAX_ROWS_PER_SEED, int(share * len(distinct) / num_seeds)))
        if size * num_seeds > len(distinct):
            raise InputError(
                f"num_seeds={num_seeds} with test_size={size} needs {size * num_seeds} held-out questions, but there "
                f"are {len(distinct)}; lower either"
            )
        order = stream(0, "plan", "held out").permutation(len(distinct))[: size * num_seeds]
        return [[distinct[index] for index in hand] for hand in order.reshape(num_seeds, size)]

    def _counts(self) -> list[int]:
        def can_fill(count: int) -> bool:
            try:
                return all(self._select(count, seed) for seed in self.options.seeds)
            except InputError:
                return False

        most = min(self.options.budget, len(self.structures.groups))
        self._select(most, self.options.seed)  # if this cannot fill the budget, nothing can
        counts = range(max(1, most // WIDEST_RATIO), most + 1)
        allowed = counts[bisect.bisect(counts, False, key=can_fill) :]
        if len(allowed) < 2:
            raise InputError(
                f"only num_structures={most} can fill budget={self.options.budget}, so there is nothing to compare; "
                "lower the budget, set top_up, or tell structures apart in another way"
            )
        return spread_counts(allowed, self.options.num_pilots)

    def _select(self, count: int, seed: int) -> list[Example]:
        wanted = self.selecting.model_copy(update={"num_structures": count, "seed": seed})
        try:
            table = choose(self.table, self.structures, wanted, self.held).table
        except InputError as error:
            raise InputError(f"with {sum(map(len, self.tests))} questions held out, {error}") from None
        return examples_of(table, self.selecting)


def _without(structures: Structures, is_held: Sequence[bool]) -> Structures:
    """`select` passes over rows without a structure. The rows keep their places, by which variants name them."""
    pairs = zip(structures.labels, is_held, strict=True)
    return dataclasses.replace(structures, labels=[Label(reason="held out") if held else each for each, held in pairs])


def _row(example: Example) -> Row:
    if example.messages:
        return {"messages": [message._asdict() for message in example.messages], "answer": example.reference}
    return {"prompt": example.prompt, "completion": example.completion, "answer": example.reference}


def _cells(examples: Sequence[Example]) -> list[list[Any]]:
    return [list(_row(example).values()) for example in examples]


def _write(folder: Path, stem: str, examples: Sequence[Example]) -> str:
    write_rows(path := folder / DATA / f"{stem}-{digest_of([_cells(examples)])[:8]}.jsonl", list(map(_row, examples)))
    return str(path.resolve())
