"""K rows over N structures, as evenly as the data allows.

We take the N commonest structures and deal their rows in turn, like cards, until the budget is spent. So two
structures differ by more than one row only if the smaller has run out. When asked to top up, a structure that runs out
goes on with variants of its rows. A row that repeats a question is dealt only when nothing else is left.
"""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from hf_diversity.core.options import InputError
from hf_diversity.core.seeds import stream
from hf_diversity.curation.options import SelectOptions
from hf_diversity.curation.structures import StructureFunction, Structures, assign_structures, label_of_problem
from hf_diversity.data.tables import Row, Source, as_dataset, column_names, match_column, read_rows, read_table
from hf_diversity.word_problems.by_rule import all_variants
from hf_diversity.word_problems.problems import Problem, problem_columns, problems_in, wording_of
from hf_diversity.word_problems.variants import read_variants

if TYPE_CHECKING:
    import datasets

Item = TypeVar("Item")


class Pick(NamedTuple):
    """A row of the table, or a variant of it."""

    row: int
    variant: Problem | None = None
    is_duplicate: bool = False


@dataclass(frozen=True)
class Selection:
    picks: list[Pick]
    """In the table's order."""
    rows: list[Row]
    structures: Structures
    """Those of the whole table."""

    def __str__(self) -> str:
        labels, form = self.structures.labels, self.structures.form
        sizes = Counter(labels[pick.row].structure for pick in self.picks).values()
        notes = {
            "are variants": sum(pick.variant is not None for pick in self.picks),
            "repeat a question, as nothing else was left": sum(pick.is_duplicate for pick in self.picks),
            "rows of the table have no structure and were passed over": sum(bool(label.reason) for label in labels),
        }
        headline = f"{len(self.picks):,} rows over {len(sizes):,} structures" + (f" in the {form} form" if form else "")
        lines = (f"{count:>8,} {note}" for note, count in notes.items() if count)
        return "\n".join([f"{headline}, with {min(sizes):,} to {max(sizes):,} rows each", *lines])


def select(source: Source, *, structure: StructureFunction | None = None, **settings: Any) -> "datasets.Dataset":
    """Exactly `budget` rows, with all their columns. `settings` are the fields of `SelectOptions`."""
    options = SelectOptions(**settings)
    table = read_table(source, options.split)
    rows = read_rows(table)
    selection = choose(rows, assign_structures(rows, options, structure), options)
    return as_dataset(selection.rows) if options.top_up else table.select([pick.row for pick in selection.picks])


def choose(rows: Sequence[Row], structures: Structures, options: SelectOptions) -> Selection:
    """`select` for rows whose structures are known, so that many selections can share that work."""
    count = options.num_structures or min(options.budget, len(structures.groups))
    if not structures.groups:
        raise InputError(f"no row has a structure (the first: {structures.labels[0].reason}); run an audit to see why")
    if count > len(structures.groups):
        raise InputError(f"num_structures={count} is more than the data has; use at most {len(structures.groups)}")
    hands = _hands(structures, options.seed)
    top_up = _TopUp(rows, structures, options) if options.top_up else None
    fresh = [chain(distinct, top_up.variants_of(distinct) if top_up else ()) for distinct, _ in hands[:count]]
    dealt = chain(_in_turn(fresh), _in_turn(repeats for _, repeats in hands[:count]))
    picks = sorted(islice(dealt, options.budget), key=lambda pick: (pick.row, pick.variant is not None))
    if len(picks) < options.budget:
        remedies = [f"use a budget of at most {len(picks)}"]
        remedies += ["raise num_structures"] * (count < len(hands)) + ["set top_up to add variants"] * (not top_up)
        raise InputError(
            f"budget={options.budget} is more than the {count} commonest structures can fill; {', or '.join(remedies)}"
        )
    return Selection(picks, [top_up.row_of(pick) if top_up else rows[pick.row] for pick in picks], structures)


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


class _TopUp:
    """Variants of a table's rows, made only as far as they are dealt."""

    def __init__(self, rows: Sequence[Row], structures: Structures, options: SelectOptions) -> None:
        try:
            self.columns = problem_columns(rows, options)
        except InputError as error:
            raise InputError(f"top_up needs questions with worked solutions, but {error}") from None
        self.rows, self.structures, self.options = rows, structures, options
        self.problems = problems_in(rows, options)
        self.given = None if options.variants is None else read_variants(options.variants, self.problems)
        self.wordings = {wording_of(problem.question) for problem in self.problems}
        self.blank = dict.fromkeys(column_names(rows))
        self.label = match_column(list(self.blank), filter(None, [options.structure_column]))

    def variants_of(self, seeds: list[Pick]) -> Iterator[Pick]:
        return _in_turn(self._variants(seed.row) for seed in seeds)

    def row_of(self, pick: Pick) -> Row:
        """A variant's other cells are empty, since its seed's might be false of it."""
        seed = self.rows[pick.row]
        if pick.variant is None:
            return seed | {"variant_of": seed.get("variant_of")}
        label = {self.label: seed[self.label]} if self.label else {}
        return self.blank | label | dict(zip(self.columns, pick.variant, strict=True)) | {"variant_of": pick.row}

    def _variants(self, row: int) -> Iterator[Pick]:
        variants = (
            all_variants(self.problems[row], self.options.seed) if self.given is None else self.given.get(row, [])
        )
        for variant in variants:
            if wording_of(variant.question) not in self.wordings and self._keeps_structure(row, variant):
                self.wordings.add(wording_of(variant.question))
                yield Pick(row, variant)

    def _keeps_structure(self, row: int, variant: Problem) -> bool:
        """An LLM's variant may have been accepted in a looser form than this selection's."""
        if not self.structures.from_solutions:
            return True
        return label_of_problem(variant, self.options.form).structure == self.structures.labels[row].structure
