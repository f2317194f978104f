"""The paper's trade-off on real data: accuracy against the `balance` of a selection, on SCAN and COGS.

A balance of 0 spreads the budget evenly, over as many structures as it can. One of 1 keeps the data's own mix, which
has fewer structures and more rows of the common ones. The paper has no such experiment, so no claim is judged.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Literal

from hf_diversity.core.digests import digest_of_files
from hf_diversity.core.options import InputError
from hf_diversity.curation.pilot_tables import NOVEL, USUAL, TablePilots
from hf_diversity.curation.pilots import PlanOptions
from hf_diversity.data.options import DataOptions
from hf_diversity.data.tables import read_table
from hf_diversity.report import plots
from hf_diversity.report.page import Plot
from hf_diversity.scan.grammar import commands, in_words
from hf_diversity.studies.data_diversity.grids import BALANCE_FROM_SCRATCH, balance_with_lora
from hf_diversity.studies.data_diversity.lines import model_name
from hf_diversity.studies.options import Scale
from hf_diversity.studies.results import Results
from hf_diversity.studies.study import Study
from hf_diversity.tasks.base import Splits, Task, TextOptions
from hf_diversity.tasks.descriptions import TABLE
from hf_diversity.training.grid import grid

Corpus = Literal["SCAN", "COGS"]
SCRATCH_BUDGETS, LORA_BUDGETS = {"SCAN": 400, "COGS": 1_000}, {"SCAN": 400, "COGS": 200}  # rows
LINES = {USUAL: ("Usual rows", plots.ORANGE), NOVEL: ("Novel structures", plots.BLUE)}


class Selected(Task, TextOptions):
    """What `select` takes of a corpus, with the tests that a round of `plan` holds out."""

    NAMED_BY: ClassVar[tuple[str, ...]] = ("corpus", "balance")

    corpus: Corpus
    cogs: Path | None = None
    budget: int
    balance: float | None
    """None is a random sample."""
    test_size: int

    def splits(self) -> Splits:
        pool = _pool(self.cogs, self.budget, self.test_size)
        strategy = None if self.balance is None else {"balance": self.balance}
        return pool.splits(strategy, self.seed, self.budget)

    @property
    def epoch_size(self) -> int:
        return self.budget

    @property
    def fingerprint(self) -> str:
        """Planning the runs does not select their rows."""
        return digest_of_files([self.cogs]) if self.cogs else ""


def studies(scale: Scale, folder: Path, cogs: Path | None, prepare: Callable[[], None] | None) -> list[Study]:
    corpora: dict[Corpus, Path | None] = {"SCAN": None, "COGS": cogs} if cogs else {"SCAN": None}

    def study(name: str, how: str, options: dict[str, Any], budgets: dict[str, int]) -> Study:
        grids = {
            f"{name}-{corpus.lower()}": grid(
                **{"budget": budgets[corpus]} | options, task=Selected, corpus=corpus, cogs=file, match="text"
            )
            for corpus, file in corpora.items()
        }
        figure = functools.partial(against_balance, name)
        return Study(name, f"The trade-off on real data, {how}", grids, [figure], prepare=prepare)

    return [
        study("balance", "from scratch", BALANCE_FROM_SCRATCH[scale], SCRATCH_BUDGETS),
        study("balance-lora", "with LoRA", balance_with_lora(scale, folder), LORA_BUDGETS),
    ]


def against_balance(name: str, results: Results) -> Plot:
    first = next(iter(results.planned))
    model = model_name(first.model_name_or_path) if first.is_pretrained else "a small decoder from scratch"
    corpora = results.values("corpus")
    figure, (row,) = plots.panels(f"Accuracy against balance, for {model}", 1, len(corpora), (5.4, 3.4))
    for axes, corpus in zip(row, corpora, strict=True):
        selected = [each for each in results.select(corpus=corpus) if each.options["balance"] is not None]
        places = [each.options["balance"] for each in selected]
        for split, (label, colour) in LINES.items():
            plots.points(axes, places, [each.final(split, "acc_answer") for each in selected], colour, label=label)
            for sample in results.select(corpus=corpus, balance=None):
                level = sample.final(split, "acc_answer").mean()
                axes.axhline(level, color=colour, linestyle="--", linewidth=1, label=f"{label}, random sample")
        (budget,) = results.values("budget", corpus=corpus)
        axes.set(title=f"{corpus}, {budget:,} rows", xticks=places, xlabel="Balance (0: even, 1: the data's own mix)")
        plots.score_axis(axes, TABLE.metric("acc_answer"))
    plots.legend(figure, max_columns=4)
    caption = (
        "`select` finds the structures, shares the budget among them by the balance, and picks diverse rows within "
        f"each. A fifth of the structures are held out as novel. {plots.SHADES}"
    )
    return Plot(f"accuracy-against-{name}", figure, caption)


@functools.lru_cache(maxsize=2)
def _pool(cogs: Path | None, budget: int, test_size: int) -> TablePilots:
    pairs = _read_cogs(cogs) if cogs else [(each.prompt, in_words(each.completion)) for each in commands()]
    rows = [{"prompt": f"{prompt}\n", "completion": completion} for prompt, completion in pairs]
    return TablePilots(rows, None, PlanOptions(budget=budget, test_size=test_size), {})


def _read_cogs(path: Path) -> list[tuple[str, str]]:
    """Rows that only define a word are left out."""
    rows = read_table(path, None, DataOptions(column_names="sentence,form,kind")).rows
    pairs = [(row["sentence"], row["form"]) for row in rows if row["kind"] != "primitive"]
    if sum(" " in str(sentence) and "(" in str(form) for sentence, form in pairs) <= len(pairs) / 2:
        raise InputError(f"cogs={path} is not COGS's train.tsv, whose rows have a sentence, a logical form and a kind")
    return pairs
