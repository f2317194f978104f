"""The page of `plan`: the advice, the curve that it rests on, and each pilot's score."""

from collections.abc import Sequence
from pathlib import Path

from hf_diversity.core.runs import Run
from hf_diversity.curation.advice import Advice
from hf_diversity.curation.pilots import Pilots
from hf_diversity.report import plots
from hf_diversity.report.build import provenance
from hf_diversity.report.page import Notice, Page, Plot, Section, write_page
from hf_diversity.report.settings import settings_of
from hf_diversity.report.table import run_warnings
from hf_diversity.tasks.descriptions import TRACES
from hf_diversity.tasks.registry import description_of


def write_plan_page(folder: Path, advice: Advice, pilots: Pilots, runs: Sequence[Run]) -> Path:
    def compose() -> Page:
        notices = [Notice(str(advice)), *map(Notice, run_warnings(runs))]
        opening = Section("Advice", [*notices, _curve(advice, pilots, runs), advice.table])
        subtitle = f"{len(runs)} pilots of {pilots.every[0].max_steps:,} steps, scored on {pilots.held_out}"
        return Page(f"How to spend {advice.budget:,} rows", subtitle, [opening, provenance(runs)])

    return write_page(folder, "plan", compose)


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
