"""`select`: a budget of a table's rows, with all their columns. `pool.py` says which rows."""

from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm import tqdm

from hf_diversity.core.options import InputError
from hf_diversity.curation.audit_text import basis, noun
from hf_diversity.curation.options import SelectOptions
from hf_diversity.curation.pool import Choice
from hf_diversity.curation.structures import Structures, assign_structures, examples_or_texts
from hf_diversity.curation.top_up import TopUp
from hf_diversity.data.example import Example
from hf_diversity.data.families import VARIANT_OF
from hf_diversity.data.leaks import leaking_rows
from hf_diversity.data.splits import tables_to_test_on
from hf_diversity.data.table import Row, Table
from hf_diversity.data.tables import Source, read_table
from hf_diversity.structures.ngrams import count_tokens

if TYPE_CHECKING:
    import datasets

STRUCTURE_COLUMN, REASON_COLUMN = "selection_structure", "selection_explanation"


@dataclass(frozen=True)
class Selection:
    choices: list[Choice]
    """In the table's order."""
    table: Table
    structures: Structures
    """Those of the whole table."""
    num_excluded: int = 0
    num_tokens: int | None = None
    """If the budget is in tokens."""

    def __str__(self) -> str:
        sizes, name = Counter(self.structures.of_rows[choice.row] for choice in self.choices), noun(self.structures)
        num_without = sizes.pop(None, 0)
        notes = {
            "are variants": sum(choice.variant is not None for choice in self.choices),
            "repeat a prompt, as nothing else was left": sum(choice.is_duplicate for choice in self.choices),
            "rows of the table hold a test prompt and were left out": self.num_excluded,
            f"rows of the table have no {name}, and {num_without:,} of those were taken": self.structures.of_rows.count(
                None
            ),
        }
        headline = f"{len(self.choices):,} rows" + (f" of {self.num_tokens:,} tokens" if self.num_tokens else "")
        if sizes:
            headline += f" over {len(sizes):,} of {len(self.structures.groups):,} {name}s, "
            headline += f"with {min(sizes.values()):,} to {max(sizes.values()):,} rows each"
        lines = (f"{count:>8,} {note}" for note, count in notes.items() if count)
        return "\n".join([f"With {basis(self.structures)}", headline, *lines])


def select(source: Source, test: "Source | None" = None, **settings: Any) -> "datasets.Dataset":
    """`budget` rows, with all their columns, of which none leaks a prompt of `test`.

    `settings` are `test_split` and the fields of `SelectOptions`.
    """
    return make_selection(source, test, **settings).table.to_dataset()


def make_selection(
    source: Source, test: "Source | None" = None, test_split: str | None = None, **settings: Any
) -> Selection:
    options = SelectOptions(**settings)
    table = read_table(source, options.split, options)
    tests = [] if test is None else tables_to_test_on(test, options, test_split).values()
    prompts = [[example.prompt for example in examples_or_texts(each, options)] for each in tests]
    structures = assign_structures(table, options)
    leaks = {row for each in prompts for row in leaking_rows(structures.texts, each)}
    if len(leaks) == len(table):
        raise InputError(f"every row of {table.name} holds a test prompt; give a test set that is apart from it")
    banned: list[str] = []
    while True:  # a variant can meet a test prompt too, and is then replaced
        selection = choose(table, structures, options, banned, leaks)
        variants = [choice.variant[0] for choice in selection.choices if choice.variant]
        leaked = [variants[row] for each in prompts if variants for row in leaking_rows(variants, each)]
        if not leaked:
            return selection
        banned += leaked


def choose(
    table: Table,
    structures: Structures,
    options: SelectOptions,
    banned: Sequence[str] = (),
    exclude: Collection[int] = (),
    at_random: bool = False,
) -> Selection:
    """`select` for rows whose structures are known, so that many selections can share that work.

    No variant has one of the `banned` prompts, and no row is one of `exclude`. `at_random` is the baseline to beat.
    """
    top_up = TopUp(table, structures, options, banned) if options.top_up else None
    costs = _count_tokens(structures.examples, options.tokenizer_name) if options.budget_unit == "tokens" else None
    with tqdm(desc="Selecting", total=options.budget, unit=options.budget_unit[:-1], delay=1, disable=None) as bar:
        choices = (
            structures.pool.sample(options.budget, options.seed, exclude=exclude, costs=costs)
            if at_random
            else structures.pool.select(
                options.budget,
                *options.strategy,
                options.seed,
                exclude=exclude,
                costs=costs,
                num_structures=options.num_structures,
                refill=(lambda rows: _variants(top_up, rows)) if top_up else None,
                advance=bar.update,
            )
        )
    _check_spent(choices, costs, structures, options, exclude)
    choices.sort(key=lambda choice: (choice.row, choice.variant is not None))
    chosen = table.take(None if choice.variant else choice.row for choice in choices)
    if top_up:
        chosen = _with_variants(chosen, choices)
    if options.explain:
        chosen = chosen.with_column(STRUCTURE_COLUMN, [structures.of_rows[choice.row] for choice in choices])
        chosen = chosen.with_column(REASON_COLUMN, [_reason(choice, structures) for choice in choices])
    num_tokens = None if costs is None else int(costs[[choice.row for choice in choices]].sum())
    return Selection(choices, chosen, structures, len(exclude), num_tokens)


def _count_tokens(examples: Sequence[Example], name: str | None) -> np.ndarray:
    texts = (f"{example.prompt}\n{example.completion}".rstrip() for example in examples)
    if name is None:
        return np.maximum(count_tokens(texts), 1)
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise InputError(f"tokenizer_name={name!r} cannot be loaded: {str(error).splitlines()[0]}") from None
    batches = iter(lambda: list(islice(texts, 1_000)), [])
    encoded = (tokenizer(batch, add_special_tokens=False, verbose=False)["input_ids"] for batch in batches)
    return np.maximum([len(tokens) for batch in encoded for tokens in batch], 1)


def _check_spent(
    choices: list[Choice],
    costs: np.ndarray | None,
    structures: Structures,
    options: SelectOptions,
    exclude: Collection[int],
) -> None:
    """A budget of tokens may keep a remainder that no further row fits in."""
    spent, most = len(choices), len(choices)
    if costs is not None:
        if not choices:
            raise InputError(f"budget={options.budget} tokens is less than a row; the median has {np.median(costs):g}")
        spent, costs = int(costs[[choice.row for choice in choices]].sum()), costs.copy()
        costs[list(exclude)] = 0
        names = {structures.of_rows[choice.row] for choice in choices}
        most = int(costs[[not options.num_structures or name in names for name in structures.of_rows]].sum())
    if spent == most < options.budget:
        count, what = options.num_structures, "rows"
        remedies = [f"use a budget of at most {most}"]
        if count:
            what = f"{count} commonest structures"
            remedies += ["raise num_structures"] * (count < len(structures.groups))
        remedies += ["set top_up to add variants"] * (
            structures.kind == "arithmetic" and costs is None and not options.top_up
        )
        raise InputError(f"budget={options.budget} is more than the {what} can fill; {', or '.join(remedies)}")


def _reason(choice: Choice, structures: Structures) -> str:
    label, name = structures.labels[choice.row], noun(structures)
    if choice.is_duplicate:
        return "it repeats a prompt, but nothing else was left"
    if choice.variant:
        return f"a variant, as its {name} had run out"
    turn = f"rows without a {name} keep their share ({label.reason})"
    if label.structure:
        turn = f"pick {choice.turn + 1:,} for a {name} that has {len(structures.groups[label.structure]):,} of the rows"
    if choice.num_new is None:
        return f"{turn}; drawn at random"
    if choice.num_new:
        return f"{turn}; its completion brings {choice.num_new:,} new n-grams"
    return f"{turn}; it best fills in what the earlier picks cover thinly"


def _variants(top_up: TopUp, seeds: Iterable[int]) -> Iterator[Choice]:
    """One of each seed in turn."""
    waiting = deque((row, top_up.variants_of(row)) for row in seeds)
    while waiting:
        row, variants = waiting.popleft()
        if variant := next(variants, None):
            yield Choice(row, variant=variant)
            waiting.append((row, variants))


def _with_variants(table: Table, choices: Sequence[Choice]) -> Table:
    """Fill in the rows that were left blank for variants."""
    changes: list[Row] = [choice.variant[1] if choice.variant else {} for choice in choices]
    for name in dict.fromkeys(chain(*changes, [VARIANT_OF])):
        cells = table.cells(name) if name in table.columns else [None] * len(table)
        table = table.with_column(name, [change.get(name, cell) for change, cell in zip(changes, cells, strict=True)])
    return table
