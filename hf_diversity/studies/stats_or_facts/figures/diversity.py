"""Figures 2, 3, 5, 6 and 7, which run over DIV, and two more: the oracle, and the authors' model beside GPT-2."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from hf_diversity.report import plots
from hf_diversity.report.heatmaps import Column, heatmap_grid, heatmap_row
from hf_diversity.report.page import Plot
from hf_diversity.report.plots import SHADES
from hf_diversity.report.settings import Setting, show
from hf_diversity.studies.results import Results
from hf_diversity.studies.stats_or_facts.analyses import ORACLE
from hf_diversity.studies.stats_or_facts.grids import BOTH_VARY, STRUCTURES, TITLES
from hf_diversity.studies.stats_or_facts.measures import CHECKPOINTS, at_checkpoint
from hf_diversity.tasks.descriptions import ID, OOD, SSDM, STRUCTURAL, split_name

METRICS = {name: SSDM.metric(name) for name in ("loss_stat", "acc_pos", "acc_fact")}
PRIORS: dict[str, dict[str, Any]] = {
    "train": {"label": "Bayes, training pairs only", "colour": plots.PURPLE},
    "full": {"label": "Bayes, all pairs", "colour": "black"},
    "mixed": {"label": "Bayes, any chain with any slots", "colour": "black"},
}
BRIGHTNESS = (
    "DIV is the share of templates in which each fact is trained. Colours are means over seeds: bright is bad for "
    "the loss and good for the accuracies."
)


def ood_heatmaps(results: Results) -> Plot:
    return _structure_heatmaps(results, 2, OOD)


def id_heatmaps(results: Results) -> Plot:
    return _structure_heatmaps(results, 5, ID)


def checkpoints(results: Results) -> Plot:
    figure, (row,) = plots.panels("Fig. 3: Factual recall against DIV, at three checkpoints", 1, 3, (3.8, 3.1))
    for axes, structure in zip(row, STRUCTURES, strict=True):
        _recall_at_checkpoints(axes, results, results.select(structure=structure), [OOD, ID], "full")
        axes.set_title(TITLES[structure])
    plots.legend(figure, max_columns=7)
    caption = f"Recall at the evaluations nearest to 44%, 64% and 100% of training. {SHADES}"
    return Plot("fig03-checkpoints", figure, caption)


def oracle(results: Results) -> Plot:
    figure, grid = plots.panels("Final OOD scores beside the exact Bayes predictor", 2, 3, (3.8, 2.5))
    for row, name in zip(grid, ("loss_stat", "acc_fact"), strict=True):
        for axes, structure in zip(row, STRUCTURES, strict=True):
            settings = results.select(structure=structure)
            finals = [setting.final(OOD, name) for setting in settings]
            plots.points(axes, _divs(settings), finals, plots.BLUE, label="the trained model")
            for prior in ("train", "full"):
                _oracle_line(axes, results, settings, prior, OOD, name)
            _div_axes(axes, name, settings)
            axes.set_title(TITLES[structure])
        plots.share_range(row)
    plots.legend(figure)
    caption = (
        "The Bayes predictor knows the world and is scored on the same prompts. If it expects only training pairs, "
        "it is the ideal learner of the training data: where it fails too, the data allowed nothing better. It is "
        f"undefined where slots vary, since it then takes every OOD prompt to be impossible. {SHADES}"
    )
    return Plot("oracle", figure, caption)


def structural(results: Results) -> Plot:
    settings = results.select()
    figure, grid = plots.panels(f"Fig. 6: Structural OOD in {BOTH_VARY}", 2, 2, (5, 2.8))
    for axes, (name, metric) in zip(grid.flat, METRICS.items(), strict=False):
        heatmap_row([axes], name, metric, [_column(STRUCTURAL, settings)], SSDM.axis_name)
        axes.set_title(metric.label)
    _recall_at_checkpoints(grid[1, 1], results, settings, [STRUCTURAL], "mixed")
    grid[1, 1].set_title("Factual recall at three checkpoints")
    plots.legend(figure)
    caption = f"Prompts pair one template's chain with another's slots, which training never does. {BRIGHTNESS}"
    return Plot("fig06-structural-ood", figure, caption)


def depth(results: Results) -> Plot:
    columns = {
        f"{count} layer{'s' * (count > 1)}": _column(OOD, results.select(num_layers=count))
        for count in results.values("num_layers")
    }
    figure = heatmap_grid(f"Fig. 7: OOD scores by depth, in {BOTH_VARY}", METRICS, columns, SSDM.axis_name)
    return Plot("fig07-depth", figure, f"The OOD scores of Fig. 2 for models of three depths. {BRIGHTNESS}")


def authors(results: Results) -> Plot:
    models = {"absolute": ("GPT-2", plots.BLUE), "relative": ("the authors' model", plots.RED)}
    divs = results.values("div")
    figure, grid = plots.panels(f"The authors' model and GPT-2: OOD scores in {BOTH_VARY}", 2, len(divs), (3.8, 2.5))
    for row, name in zip(grid, ("acc_fact", "loss_stat"), strict=True):
        for axes, div in zip(row, divs, strict=True):
            settings = results.select(div=div)
            for setting in settings:
                label, colour = models[setting.options["positions"]]
                plots.curve(axes, setting.curves(OOD, name), colour, label=label)
            if settings:
                level = _oracle_scores(results, settings[0], "full", OOD, name).mean()
                axes.axhline(level, color="black", linestyle="-.", linewidth=1, label=PRIORS["full"]["label"])
            axes.set_title(f"DIV {div}")
            plots.step_axis(axes, log=False)
            plots.score_axis(axes, METRICS[name], settings)
        plots.share_range(row)
    plots.legend(figure)
    caption = (
        "The authors' model has relative positions where GPT-2 has absolute ones, and trains with their dropout, "
        f"betas and weight decay. Both see the same rows. {SHADES}"
    )
    return Plot("authors-model", figure, caption)


def _oracle_scores(results: Results, setting: Setting, prior: str, split: str, metric: str) -> np.ndarray:
    """By seed. NaN where the prior rules the split out."""
    return np.array([each[prior].get(split, {}).get(metric, np.nan) for each in results.analysed(ORACLE, setting)])


def _structure_heatmaps(results: Results, number: int, split: str) -> Plot:
    columns = {TITLES[structure]: _column(split, results.select(structure=structure)) for structure in STRUCTURES}
    title = f"Fig. {number}: {split_name(split)} scores over diversity and training"
    caption = f"Scores on facts in templates that they were {'never ' * (split == OOD)}trained in. {BRIGHTNESS}"
    figure = heatmap_grid(title, METRICS, columns, SSDM.axis_name)
    return Plot(f"fig{number:02}-{split_name(split).lower()}-heatmaps", figure, caption)


def _column(split: str, settings: Sequence[Setting]) -> Column:
    return split, {show(setting.options["div"]): setting for setting in settings}


def _divs(settings: Sequence[Setting]) -> list[float]:
    return [setting.options["div"] for setting in settings]


def _recall_at_checkpoints(
    axes: Axes, results: Results, settings: Sequence[Setting], splits: Sequence[str], prior: str
) -> None:
    for share, colour in zip(CHECKPOINTS if settings else (), (plots.ORANGE, plots.GREEN, plots.BLUE), strict=False):
        for split in splits:
            curves = [setting.curves(split, "acc_fact") for setting in settings]
            style = {"linestyle": "--", "linewidth": 1, "marker": ""} if split == ID else {"linewidth": 2}
            plots.points(axes, _divs(settings), [at_checkpoint(each, share) for each in curves], colour, **style)
        plots.key(axes, f"step {curves[0].steps[curves[0].nearest(share)]:,}", colour, linewidth=2)
    if ID in splits:
        plots.key(axes, "OOD", plots.GREY, marker="o", markersize=4)
        plots.key(axes, "ID", plots.GREY, linestyle="--")
    _oracle_line(axes, results, settings, prior, splits[0], "acc_fact")
    _div_axes(axes, "acc_fact", settings)


def _oracle_line(axes: Axes, results: Results, settings: Sequence[Setting], prior: str, split: str, name: str) -> None:
    scores = [_oracle_scores(results, setting, prior, split, name) for setting in settings]
    if any(np.isfinite(each).all() for each in scores):
        plots.points(axes, _divs(settings), scores, linestyle="-.", linewidth=1, marker="", **PRIORS[prior])


def _div_axes(axes: Axes, metric: str, settings: Sequence[Setting]) -> None:
    axes.set(xlabel=SSDM.axis_label, xticks=_divs(settings))
    plots.score_axis(axes, METRICS[metric], settings)
