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

from hf_diversity.core.options import InputError
from hf_diversity.core.seeds import stream
from hf_diversity.curation.options import SelectOptions
from hf_diversity.curation.pilots import WIDEST_RATIO, Pilots, PlanOptions, spread_counts
from hf_diversity.curation.selection import choose
from hf_diversity.curation.structures import Label, StructureFunction, Structures, assign_structures
from hf_diversity.data.tables import Row, Source, name_of, read_rows, write_rows
from hf_diversity.training.finetuning.problems import TEST, Columns, Problem, digest_of, problems_of
from hf_diversity.training.grid import run_config
from hf_diversity.word_problems.problems import problem_columns, wording_of

HELD_OUT_SHARE, MAX_ROWS_PER_SEED = 0.2, 250
DATA = "data"


class TablePilots:
    """`training` holds the options of `select` and of a fine-tuning run. Building this writes nothing."""

    def __init__(
        self, source: Source, options: PlanOptions, training: dict[str, Any], structure: StructureFunction | None
    ) -> None:
        self.options, self.name = options, name_of(source)
        self.training: dict[str, Any] = training | {"budget": options.budget}
        self.selecting = SelectOptions.take(self.training)
        self.rows = read_rows(source, self.selecting.split)
        self.columns = self._columns()
        problems = problems_of(self.rows, self.columns, self.name)
        self.tests = self._hold_out(problems)
        held = {wording_of(problem.prompt) for test in self.tests for problem in test}
        is_held = [wording_of(problem.prompt) in held for problem in problems]
        self.structures = _without(assign_structures(self.rows, self.selecting, structure), is_held)
        self.training_sets = {
            count: [self._select(count, seed) for seed in options.seeds]
            for count in options.given_counts() or self._counts()
        }

    @property
    def identity(self) -> str:
        """Changes with whatever the pilots' training depends on."""
        settings = sorted(self.training.items()), self.options.seed, self.options.pilot_share
        return digest_of([[self.training_sets, self.tests, settings]])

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

    def _columns(self) -> Columns:
        """A variant has only a question and a worked solution, so with variants those are what is trained on."""
        prompt = self.training.pop("prompt_column", self.selecting.question_column)
        completion = self.training.pop("completion_column", self.selecting.answer_column)
        if self.selecting.top_up:
            question, solution = problem_columns(self.rows, self.selecting)
            return Columns(question, solution, solution)
        return Columns(prompt, completion)

    def _hold_out(self, problems: Sequence[Problem]) -> list[list[Problem]]:
        test, size = self.training.pop("test_dataset", None), self.options.test_size
        if test is not None:
            problems = problems_of(read_rows(test, TEST), self.columns, name_of(test))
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

    def _select(self, count: int, seed: int) -> list[Problem]:
        wanted = self.selecting.model_copy(update={"num_structures": count, "seed": seed})
        try:
            rows = choose(self.rows, self.structures, wanted).rows
        except InputError as error:
            raise InputError(f"with {sum(map(len, self.tests))} questions held out, {error}") from None
        return problems_of(rows, self.columns, self.name)


def _without(structures: Structures, is_held: Sequence[bool]) -> Structures:
    """`select` passes over rows without a structure. The rows keep their places, by which variants name them."""
    pairs = zip(structures.labels, is_held, strict=True)
    return dataclasses.replace(structures, labels=[Label(reason="held out") if held else each for each, held in pairs])


def _write(folder: Path, stem: str, problems: Sequence[Problem]) -> str:
    rows: list[Row] = [problem._asdict() for problem in problems]
    write_rows(path := folder / DATA / f"{stem}-{digest_of([problems])[:8]}.jsonl", rows)
    return str(path.resolve())
