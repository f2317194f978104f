"""Figures 4 and 8: the stages of learning, and the minimal settings."""

import math

from matplotlib.axes import Axes

from hf_diversity.report import plots
from hf_diversity.report.page import Plot
from hf_diversity.report.plots import SHADES
from hf_diversity.report.settings import Setting
from hf_diversity.studies.results import Results
from hf_diversity.studies.stats_or_facts.grids import MINIMAL_SETTINGS, STRUCTURES, TITLES
from hf_diversity.studies.stats_or_facts.measures import STAGE_RULE, onset
from hf_diversity.tasks.descriptions import ID, OOD, SSDM, Metric

STAGE_COLOURS = {"statistics": plots.BLUE, "position": plots.ORANGE, "facts": plots.GREEN}
LOSSES = {"loss_stat": plots.BLUE, "loss_pos": plots.ORANGE, "loss_fact": plots.GREEN}
ACCURACIES = {"acc_pos_target": plots.ORANGE, "acc_mem": plots.PURPLE, "acc_fact": plots.GREEN}
SHARE = Metric("OOD share of prompts", is_share=True, chance=SSDM.metric("acc_fact").chance)


def stages(results: Results) -> Plot:
    (div,) = results.values("div")
    figure, grid = plots.panels(f"Fig. 4: Stages of learning at DIV {div}", 2, 3, (4.3, 3))
    for (top, bottom), structure in zip(grid.T, STRUCTURES, strict=True):
        setting = results.one(structure=structure)
        for name, colour in LOSSES.items():
            plots.curve(top, setting.curves(ID, name), colour, linestyle="--", linewidth=1)
            plots.curve(top, setting.curves(OOD, name), colour, label=SSDM.metric(name).label)
        for name, colour in ACCURACIES.items():
            plots.curve(bottom, setting.curves(OOD, name), colour, label=SSDM.metric(name).label)
        plots.key(top, "ID (solid is OOD)", plots.GREY, linestyle="--")
        top.set_yscale("symlog", linthresh=0.1, linscale=0.5)
        top.set(title=TITLES[structure], ylabel="Loss (log scale above 0.1)", ylim=(0, 15))
        top.set_yticks([0, 0.1, 1, 10], ["0", "0.1", "1", "10"])
        plots.score_axis(bottom, SHARE, [setting])
        for axes in (top, bottom):
            plots.step_axis(axes)
        _mark_stages(top, bottom, setting)
    for axes in grid[:, -1]:
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    caption = (
        "Top: the three losses. Bottom: what fills the target slot. An untrained model writes fact tokens everywhere. "
        "Later, while it puts one in the slot but not the right one, it hallucinates. Memorisation counts targets that "
        f"were trained in the prompt's template; a random target would score {div}. Vertical lines mark the step "
        f"at which each stage begins. {STAGE_RULE} {SHADES}"
    )
    return Plot("fig04-stages", figure, caption)


def minimal(results: Results) -> Plot:
    figure, (row,) = plots.panels("Fig. 8: The minimal settings", 1, len(MINIMAL_SETTINGS), (3.8, 3))
    levels = {"low diversity: DIV 1/N": plots.RED, "high diversity: DIV (N-1)/N": plots.BLUE}
    for axes, (count, num_layers) in zip(row, MINIMAL_SETTINGS, strict=True):
        settings = results.select(num_templates=count, num_layers=num_layers)
        for setting in settings:
            label = list(levels)[setting.options["div"] > 0.5]
            plots.curve(axes, setting.curves(OOD, "acc_fact"), levels[label], linewidth=2, label=label)
            plots.curve(axes, setting.curves(OOD, "acc_pos_target"), levels[label], linestyle="--", linewidth=1)
        plots.key(axes, "factual recall", linewidth=2)
        plots.key(axes, "any fact token in the slot", linestyle="--", linewidth=1)
        axes.set_title(f"N = {count} templates, {num_layers} layer{'s' * (num_layers > 1)}")
        plots.step_axis(axes)
        plots.score_axis(axes, SHARE, settings)
    plots.legend(figure)
    caption = (
        "N facts and N templates in rows of 2N tokens. Generic tokens are uniform, and template n has the slots n and "
        f"n + N. Chance is a random target in the right slot. {SHADES}"
    )
    return Plot("fig08-minimal", figure, caption)


def _mark_stages(top: Axes, bottom: Axes, setting: Setting) -> None:
    """A line through both panels for each stage, and its step between them."""
    for index, (stage, colour) in enumerate(STAGE_COLOURS.items()):
        step = onset(setting, stage)
        if not math.isnan(step):
            for axes in (top, bottom):
                axes.axvline(step, color=colour, linewidth=1, alpha=0.6, zorder=1)
        text = f"{stage}\nnot begun" if math.isnan(step) else f"{stage}\nfrom {step:,.0f}"
        bottom.text((index + 0.5) / 3, 1.02, text, color=colour, ha="center", fontsize=8.5, transform=bottom.transAxes)
