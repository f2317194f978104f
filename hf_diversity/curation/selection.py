"""K rows over N structures, as evenly as the data allows.

We take the N commonest structures and deal their rows in turn, like cards, until the budget is spent. So two
structures differ by more than one row only if the smaller has run out. When asked to top up, a structure that runs out
goes on with variants of its rows. A row that repeats a question is dealt only when nothing else is left.
"""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from hf_diversity.core.options import InputError
from hf_diversity.core.seeds import stream
from hf_diversity.curation.options import SelectOptions
from hf_diversity.curation.structures import Label, StructureFunction, Structures, assign_structures, problems_or_texts
from hf_diversity.curation.top_up import TopUp
from hf_diversity.data.duplicates import wording_of
from hf_diversity.data.families import VARIANT_OF
from hf_diversity.data.leaks import leaking_rows
from hf_diversity.data.splits import tables_to_test_on
from hf_diversity.data.table import Row, Table
from hf_diversity.data.tables import Source, read_table

if TYPE_CHECKING:
    import datasets

Item = TypeVar("Item")
LEAK = Label(reason="it holds a test prompt")


class Pick(NamedTuple):
    """A row of the table, or a variant of it."""

    row: int
    variant: tuple[str, Row] | None = None
    """Its prompt and its cells."""
    is_duplicate: bool = False


@dataclass(frozen=True)
class Selection:
    picks: list[Pick]
    """In the table's order."""
    table: Table
    structures: Structures
    """Those of the whole table."""

    def __str__(self) -> str:
        labels, form = self.structures.labels, self.structures.form
        sizes = Counter(labels[pick.row].structure for pick in self.picks).values()
        notes = {
            "are variants": sum(pick.variant is not None for pick in self.picks),
            "repeat a question, as nothing else was left": sum(pick.is_duplicate for pick in self.picks),
            "rows of the table hold a test prompt and were left out": labels.count(LEAK),
            "rows of the table have no structure and were passed over": sum(
                bool(label.reason) and label != LEAK for label in labels
            ),
        }
        headline = f"{len(self.picks):,} rows over {len(sizes):,} structures" + (f" in the {form} form" if form else "")
        lines = (f"{count:>8,} {note}" for note, count in notes.items() if count)
        return "\n".join([f"{headline}, with {min(sizes):,} to {max(sizes):,} rows each", *lines])


def select(
    source: Source, test: "Source | None" = None, *, structure: StructureFunction | None = None, **settings: Any
) -> "datasets.Dataset":
    """Exactly `budget` rows, with all their columns, of which none leaks a prompt of `test`.

    `settings` are `test_split` and the fields of `SelectOptions`.
    """
    return make_selection(source, test, structure=structure, **settings).table.to_dataset()


def make_selection(
    source: Source,
    test: "Source | None" = None,
    test_split: str | None = None,
    structure: StructureFunction | None = None,
    **settings: Any,
) -> Selection:
    options = SelectOptions(**settings)
    table = read_table(source, options.split, options)
    tests = [] if test is None else tables_to_test_on(test, options, test_split).values()
    prompts = [[problem.question for problem in problems_or_texts(each, options)] for each in tests]
    structures = assign_structures(table, options, structure)
    leaks = {row for each in prompts for row in leaking_rows(structures.texts, each)}
    labels = [LEAK if row in leaks else label for row, label in enumerate(structures.labels)]
    if len(leaks) == len(table):
        raise InputError(f"every row of {table.name} holds a test prompt; give a test set that is apart from it")
    banned: list[str] = []
    while True:  # a variant can meet a test prompt too, and is then replaced
        selection = choose(table, replace(structures, labels=labels), options, banned)
        variants = [pick.variant[0] for pick in selection.picks if pick.variant]
        leaked = [variants[row] for each in prompts if variants for row in leaking_rows(variants, each)]
        if not leaked:
            return selection
        banned += leaked


def choose(table: Table, structures: Structures, options: SelectOptions, banned: Sequence[str] = ()) -> Selection:
    """`select` for rows whose structures are known, so that many selections can share that work.

    No variant has one of the `banned` prompts.
    """
    count = options.num_structures or min(options.budget, len(structures.groups))
    if not structures.groups:
        raise InputError(f"no row has a structure (the first: {structures.labels[0].reason}); run an audit to see why")
    if count > len(structures.groups):
        raise InputError(f"num_structures={count} is more than the data has; use at most {len(structures.groups)}")
    hands = _hands(structures, options.seed)
    top_up = TopUp(table, structures, options, banned) if options.top_up else None
    fresh = [chain(distinct, _variants(top_up, distinct) if top_up else ()) for distinct, _ in hands[:count]]
    dealt = chain(_in_turn(fresh), _in_turn(repeats for _, repeats in hands[:count]))
    picks = sorted(islice(dealt, options.budget), key=lambda pick: (pick.row, pick.variant is not None))
    if len(picks) < options.budget:
        remedies = [f"use a budget of at most {len(picks)}"]
        remedies += ["raise num_structures"] * (count < len(hands)) + ["set top_up to add variants"] * (not top_up)
        raise InputError(
            f"budget={options.budget} is more than the {count} commonest structures can fill; {', or '.join(remedies)}"
        )
    chosen = table.take(None if pick.variant else pick.row for pick in picks)
    return Selection(picks, _with_variants(chosen, picks) if top_up else chosen, structures)


def _variants(top_up: TopUp, seeds: Sequence[Pick]) -> Iterator[Pick]:
    def picks(row: int) -> Iterator[Pick]:
        return (Pick(row, variant) for variant in top_up.variants_of(row))

    return _in_turn(picks(seed.row) for seed in seeds)


def _with_variants(table: Table, picks: Sequence[Pick]) -> Table:
    """Fill in the rows that were left blank for variants."""
    changes = [pick.variant[1] if pick.variant else {} for pick in picks]
    for name in dict.fromkeys(chain(*changes, [VARIANT_OF])):
        cells = table.cells(name) if name in table.columns else [None] * len(table)
        table = table.with_column(name, [change.get(name, cell) for change, cell in zip(changes, cells, strict=True)])
    return table


def _hands(structures: Structures, seed: int) -> list[tuple[list[Pick], list[Pick]]]:
    """Each structure's distinct rows and its repeats, shuffled. The largest come first, with ties in random order."""
    places = stream(seed, "select", "rows").permutation(len(structures.labels)).tolist()
    hands = []
    for group in structures.groups.values():
        distinct: dict[str | int, Pick] = {}
        repeats = []
        for row in sorted(group, key=places.__getitem__):
            if distinct.setdefault(wording_of(structures.texts[row]) or row, Pick(row)).row != row:
                repeats.append(Pick(row, is_duplicate=True))
        hands.append((list(distinct.values()), repeats))
    shuffled = [hands[index] for index in stream(seed, "select", "structures").permutation(len(hands))]
    return sorted(shuffled, key=lambda hand: -len(hand[0]))


def _in_turn(sources: Iterable[Iterable[Item]]) -> Iterator[Item]:
    waiting = deque(map(iter, sources))
    while waiting:
        source = waiting.popleft()
        for item in islice(source, 1):
            yield item
            waiting.append(source)
