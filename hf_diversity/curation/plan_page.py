"""The pages of `plan`: the advice, the figures that it rests on, and how the pilots were made."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hf_diversity.core.runs import Run
from hf_diversity.curation.advice import Advice
from hf_diversity.curation.audit_text import basis
from hf_diversity.curation.pilot_tables import NOVEL, USUAL, TablePilots
from hf_diversity.curation.pilots import Pilots
from hf_diversity.curation.race import RANDOM
from hf_diversity.curation.recommendation import Recommendation
from hf_diversity.report import plots
from hf_diversity.report.build import provenance
from hf_diversity.report.page import Notice, Page, Plot, Section, write_page
from hf_diversity.report.settings import settings_of
from hf_diversity.report.table import run_warnings
from hf_diversity.tasks.descriptions import TABLE, TRACES, description_of


def write_plan_page(folder: Path, advice: Advice, pilots: Pilots, runs: Sequence[Run]) -> Path:
    def compose() -> Page:
        notices = [Notice(str(advice)), *map(Notice, run_warnings(runs))]
        opening = Section("Advice", [*notices, _curve(advice, pilots, runs), advice.table])
        subtitle = f"{len(runs)} pilots of {pilots.every[0].max_steps:,} steps, scored on {pilots.held_out}"
        return Page(f"How to spend {advice.budget:,} rows", subtitle, [opening, provenance(runs)])

    return write_page(folder, "plan", compose)


def write_race_page(folder: Path, found: Recommendation, table: TablePilots, runs: Sequence[Run]) -> Path:
    def compose() -> Page:
        figures = [*([_budgets(found, table)] if table.wishes.curve_budgets else []), _gains(found)]
        selected = f"{found.output} holds {found.num_rows:,} rows, over {found.num_structures:,} structures."
        opening = Section("Recommendation", [Notice(str(found)), selected, *figures, found.table])
        subtitle = f"{len(runs)} pilots on {Path(table.name).name}, with {basis(table.structures)}"
        title = f"How to spend {found.budget:,} {table.selecting.budget_unit}"
        return Page(title, subtitle, [opening, provenance(runs)])

    return write_page(folder, "plan", compose)


def _gains(found: Recommendation) -> Plot:
    names = sorted(set(found.race.names) - {RANDOM}, key=lambda name: found.race.gain(name).mean)
    figure, ((axes,),) = plots.panels("Gain over a random sample", 1, 1, (7.5, 0.8 + 0.4 * len(names)))
    for place, name in enumerate(names):
        mean, _, interval = found.race.gain(name)
        colour = plots.BLUE if name == found.selection else plots.GREY
        axes.hlines(place, *interval, color=colour)
        axes.plot(mean, place, "o", color=colour)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.set(ylim=(-0.6, len(names) - 0.4), xlabel="Fall in loss" if found.metric == "loss" else "Rise in accuracy")
    caption = f"Means over the test splits, with {found.race.confidence:.0%} intervals. The recommended one is blue."
    return Plot("gain-over-random", figure, caption)


def _budgets(found: Recommendation, table: TablePilots) -> Plot:
    """The first round's pilots, since those at other budgets share its test rows."""
    pilots = [pilot for pilot in found.pilots if pilot.seed == table.wishes.seed]
    splits, budgets = list(pilots[0].scores), sorted({pilot.budget for pilot in pilots})
    figure, (row,) = plots.panels("Selected rows beside a random sample", 1, len(splits), (3.8, 2.8))
    for axes, split in zip(row, splits, strict=True):
        for name, colour in ((found.best_challenger, plots.BLUE), (RANDOM, plots.GREY)):
            scores = {each.budget: each.scores[split][found.metric] for each in pilots if each.selection == name}
            samples = [np.array([scores[budget]]) for budget in budgets]
            plots.points(axes, budgets, samples, colour, label=name if name == RANDOM else f"select {name}")
        axes.set_title({USUAL: "Usual rows", NOVEL: "Structures that were held out"}.get(split, split))
        plots.count_axis(axes, budgets, f"Budget ({table.selecting.budget_unit})")
        plots.score_axis(axes, TABLE.metric(found.metric))
    plots.legend(figure)
    return Plot("score-against-budget", figure, "Each point is one pilot. All share one seed and their test rows.")


def _curve(advice: Advice, pilots: Pilots, runs: Sequence[Run]) -> Plot:
    figure, ((axes,),) = plots.panels(f"Pilots at a budget of {advice.budget:,} rows", 1, 1, (7.5, 3.6))
    for scores in advice.scores:
        axes.plot(advice.counts, scores, color=plots.GREY, linewidth=0.6, alpha=0.6, label="one seed")
    plots.points(axes, advice.counts, list(advice.scores.T), plots.BLUE, label="mean")
    low, high = advice.interval
    axes.axvspan(low / 1.04, high * 1.04, color=plots.GREEN, alpha=0.13, linewidth=0, label="interval for the best N")
    if advice.can_tell:
        axes.axvline(advice.leader, color=plots.GREEN, label=f"advice: N = {advice.leader:,}")
    plots.count_axis(axes, advice.counts, TRACES.axis_label)
    plots.score_axis(axes, description_of(runs[0].config).metric(advice.metric), settings_of(runs))
    plots.legend(figure)
    caption = (
        f"Scores on {pilots.held_out}; {'lower' if advice.metric == 'loss' else 'higher'} is better. An N is ruled out "
        "when another beats it clearly, seed by seed. The interval spans those that remain."
    )
    return Plot("plan", figure, caption)
