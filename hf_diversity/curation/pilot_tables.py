"""Pilots on a user's own rows: what each round holds out, what each selection takes of the rest, and their runs.

A round scores on two sets of its own: usual rows, drawn like the rest, and rows of structures that are held out whole.
No pilot trains on a test prompt, on a repeat of one or on a variant of one. A user's test set replaces both sets.
"""

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hf_diversity.core.digests import digest_of
from hf_diversity.core.options import InputError
from hf_diversity.core.seeds import stream
from hf_diversity.curation.options import DEFAULT_BALANCE, SelectOptions
from hf_diversity.curation.pilots import PlanOptions
from hf_diversity.curation.race import RANDOM
from hf_diversity.curation.selection import Selection, choose
from hf_diversity.curation.structures import assign_structures
from hf_diversity.data.duplicates import wording_of
from hf_diversity.data.example import Example
from hf_diversity.data.families import families_of
from hf_diversity.data.folders import TRAIN
from hf_diversity.data.formats import examples_of
from hf_diversity.data.leaks import leaking_rows
from hf_diversity.data.splits import tables_to_test_on
from hf_diversity.data.table import Row
from hf_diversity.data.tables import Source, name_of, read_table, write_rows
from hf_diversity.training.config import RunConfig
from hf_diversity.training.presets import run_config

USUAL, NOVEL = "test_usual", "test_novel"
TEST_SIZE, HELD_OUT_SHARE = 250, 0.2  # rows of each kind in a round; the most that a round holds out, of each kind
MAX_FITTED_ROWS, MAX_LENGTH = 20_000, 512  # of a pilot from scratch
STRATEGIES = ((DEFAULT_BALANCE, "diverse"), (DEFAULT_BALANCE, "random"), (1, "diverse"), (0, "diverse"))
Strategy = dict[str, Any] | None
"""The options of `select` that make a selection. None is a random sample."""


class Round(NamedTuple):
    tests: dict[str, list[Example]]
    excluded: frozenset[int]
    """The rows that no pilot of the round may train on."""


class TablePilots:
    """`options` are those of `select` and of a run. Building this writes nothing."""

    def __init__(self, source: Source, test: "Source | None", wishes: PlanOptions, options: dict[str, Any]) -> None:
        self.wishes, self.name, self.training = wishes, name_of(source), options | {"budget": wishes.budget}
        self.selecting = SelectOptions.take(self.training)
        self.table = read_table(source, self.selecting.split, self.selecting)
        self.examples = examples_of(self.table, self.selecting)
        self.structures = assign_structures(self.table, self.selecting)
        tables = {} if test is None else tables_to_test_on(test, self.selecting)
        self.given_tests = {name: examples_of(table, self.selecting) for name, table in tables.items()}
        self.leaks = self._leaks([example for split in self.given_tests.values() for example in split])
        self.round = functools.cache(self._hold_out)
        self.selections = {RANDOM: None} | _strategies(self.selecting, wishes)
        """By name. The second is the default."""

    def check_budgets(self) -> None:
        """One that cannot be filled is refused before any work."""
        wishes = self.wishes
        for strategy in self.selections.values():
            self.splits(
                strategy, wishes.seed, wishes.budget if strategy else max([wishes.budget, *wishes.curve_budgets])
            )

    @property
    def default(self) -> str:
        return list(self.selections)[1]

    @property
    def identity(self) -> str:
        """Changes with whatever the pilots' training depends on."""
        settings = sorted(self.training.items()), self.wishes.budget, self.wishes.seed, self.wishes.pilot_share
        return digest_of([self.examples, self.structures.of_rows, self.given_tests, self.wishes.test_size, settings], 8)

    def select(self, strategy: Strategy, seed: int, budget: int, round_: Round | None = None) -> Selection:
        """From the rows that a round leaves or, without one, from all but the leaks of the user's test set."""
        tests, excluded = round_ or (self.given_tests, self.leaks)
        changes = strategy or {"top_up": False, "variants": None}
        options = self.selecting.model_copy(update={"budget": budget, "seed": seed} | changes)
        banned = [example.prompt for split in tests.values() for example in split]
        return choose(self.table, self.structures, options, banned, excluded, at_random=not strategy)

    def splits(self, strategy: Strategy, seed: int, budget: int) -> dict[str, list[Example]]:
        round_ = self.round(seed)
        try:
            chosen = self.select(strategy, seed, budget, round_)
        except InputError as error:
            raise InputError(f"with {len(round_.excluded):,} rows held out for the pilots' tests, {error}") from None
        return {TRAIN: examples_of(chosen.table, self.selecting), **round_.tests}

    def config(self, name: str, seed: int, budget: int, folder: Path) -> RunConfig:
        """Writes the pilot's rows."""
        splits = self.splits(self.selections[name], seed, budget)
        data = (folder / "data" / f"seed{seed}-{digest_of(splits, 8)}").resolve()
        for split, examples in splits.items():
            write_rows(data / f"{split}.jsonl", list(map(_row, examples)))
        options: dict[str, Any] = {"long_rows": "skip"} | self.training | {"dataset": data, "seed": seed}
        if not (full := run_config(pretrained=self._is_pretrained, **options)).is_pretrained:
            options = {"max_length": MAX_LENGTH, "tokenizer_name": self._tokenizer(folder)} | options
        options |= self.wishes.shortened(full)
        return run_config(pretrained=full.is_pretrained, **options)

    @property
    def _is_pretrained(self) -> bool | None:
        return None if "preset" in self.training else "model_name_or_path" in self.training

    def _tokenizer(self, folder: Path) -> Path:
        """One for all pilots, so that their losses can be compared and their models stacked."""
        examples = self.examples[:: -(-len(self.examples) // MAX_FITTED_ROWS)]
        if not ((path := (folder / f"tokenizer-{digest_of(examples, 8)}").resolve()) / "tokenizer.json").exists():
            from hf_diversity.tasks.word_tokenizer import fit_tokenizer

            fit_tokenizer(examples).save_pretrained(path)
        return path

    def _hold_out(self, seed: int) -> Round:
        size, rng = self.wishes.test_size or TEST_SIZE, stream(seed, "plan", "held out")
        if self.given_tests:
            picks = {name: rng.permutation(len(split))[:size] for name, split in self.given_tests.items()}
            return Round(
                {name: [self.given_tests[name][row] for row in rows] for name, rows in picks.items()}, self.leaks
            )
        room = int(HELD_OUT_SHARE * len(self.examples))
        if self.selecting.budget_unit == "rows" and not self.selecting.top_up:
            room = min(room, (len(self.examples) - self.wishes.budget) // 3)
        if room < 1:
            raise InputError(
                f"budget={self.wishes.budget} leaves nothing to choose or to test on, as {self.name} has "
                f"{len(self.examples):,} rows; lower it"
            )
        novel = self._novel_groups(rng, room)
        held = {row for group in novel for row in group}
        candidates = {
            USUAL: [row for row in rng.permutation(len(self.examples)).tolist() if row not in held][:room],
            NOVEL: [row for turn in itertools.zip_longest(*novel) for row in turn if row is not None],
        }
        tests = {
            name: _distinct([self.examples[row] for row in rows], size) for name, rows in candidates.items() if rows
        }
        return Round(tests, self._leaks([example for split in tests.values() for example in split]) | held)

    def _novel_groups(self, rng: Any, room: int) -> list[list[int]]:
        """The rows of a fifth of the structures, as far as `room` allows."""
        groups, chosen = list(self.structures.groups.values()), []
        for index in rng.permutation(len(groups))[: int(HELD_OUT_SHARE * len(groups))]:
            if len(groups[index]) <= room:
                chosen.append(rng.permutation(groups[index]).tolist())
                room -= len(groups[index])
        return chosen

    def _leaks(self, tests: Sequence[Example]) -> frozenset[int]:
        """The rows that hold a test prompt, with their families."""
        if not tests:
            return frozenset()
        rows = leaking_rows(self.structures.texts, [example.prompt for example in tests])
        leaking = {self._families[row] for row in rows}
        return frozenset(row for row, family in enumerate(self._families) if family in leaking)

    @functools.cached_property
    def _families(self) -> Sequence[Any]:
        return families_of(self.table, self.structures.texts)


def _strategies(given: SelectOptions, wishes: PlanOptions) -> dict[str, dict[str, Any]]:
    """A balance or a pick that the user gave holds for every selection."""
    fixed = {name: value for name in ("balance", "pick") if (value := getattr(given, name)) is not None}
    strategies: list[dict[str, Any]] = [{"num_structures": count} for count in reversed(wishes.given_counts())]
    strategies = [each | fixed for each in strategies or ({"balance": b, "pick": pick} for b, pick in STRATEGIES)]
    return {" ".join(f"--{name} {value}" for name, value in each.items()): each for each in strategies}


def _distinct(examples: Sequence[Example], size: int) -> list[Example]:
    return list({wording_of(example.prompt): example for example in examples[: 4 * size]}.values())[:size]


def _row(example: Example) -> Row:
    if example.messages:
        return {"messages": [message._asdict() for message in example.messages], "answer": example.reference}
    return {"prompt": example.prompt, "completion": example.completion, "answer": example.reference}
