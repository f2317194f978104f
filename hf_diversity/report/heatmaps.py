"""Heatmaps of a score over training: a strip for each setting, showing the mean over its seeds."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hf_diversity.report import plots
from hf_diversity.report.settings import Curves, Setting
from hf_diversity.tasks.descriptions import Metric

WIDEST_RANGE = 500  # of steps; before that a model is all but untrained, and would crowd out the rest
Column = tuple[str, Mapping[str, Setting]]  # a split, and the settings by their labels, from the bottom up


def heatmap_grid(title: str, metrics: Mapping[str, Metric], columns: Mapping[str, Column], axis_name: str) -> Figure:
    """A row for each metric, with one colour scale."""
    height = min(2.0, 1.25 + 0.1 * max(len(strips) for _, strips in columns.values()))
    figure, grid = plots.panels(title, len(metrics), len(columns), size=(3.7, height))
    for row, (name, metric) in zip(grid, metrics.items(), strict=True):
        heatmap_row(list(row), name, metric, list(columns.values()), axis_name)
    for axes in grid[:-1].flat:
        axes.xaxis.set_visible(False)
    for axes, heading in zip(grid[0], columns, strict=True):
        axes.set_title(heading)
    return figure


def heatmap_row(row: list[Axes], name: str, metric: Metric, columns: Sequence[Column], axis_name: str) -> None:
    maps = [{label: setting.curves(split, name) for label, setting in strips.items()} for split, strips in columns]
    norm = Normalize(0, 1) if metric.is_share else _loss_norm(curves for strips in maps for curves in strips.values())
    colours = "viridis" if metric.is_share else "magma"
    for axes, strips in zip(row, maps, strict=True):
        for index, curves in enumerate(strips.values()):
            if (trained := curves.steps > 0).any():
                logs = np.log(curves.steps[trained])
                edges = np.exp([logs[0] - 0.1, *(logs[1:] + logs[:-1]) / 2, logs[-1] + 0.1])
                means = np.minimum(curves.values.mean(0)[trained], norm.inverse(1))
                axes.pcolormesh(edges, [index - 0.5, index + 0.5], means[None], cmap=colours, norm=norm)
        every = math.ceil(len(strips) / 10) or 1
        axes.set_yticks(range(0, len(strips), every), list(strips)[::every])
        axes.set_facecolor("#dfe2e6")
        plots.step_axis(axes)
        shortest = min((curves.steps[-1] for curves in strips.values()), default=0)
        axes.set_xlim(left=max(axes.get_xlim()[0], shortest / WIDEST_RANGE))
        axes.yaxis.set_visible(axes is row[0] or list(strips) != list(maps[0]))
    row[0].set_ylabel(axis_name)
    scale, label = ScalarMappable(norm, colours), textwrap.fill(metric.label, 20)
    row[0].figure.colorbar(scale, ax=row, label=label, ticks=MaxNLocator(4), aspect=14, pad=0.015)


def _loss_norm(drawn: Iterable[Curves]) -> Normalize:
    """Stretched near 0, where the differences are."""
    means = np.concatenate([[0], *(curves.values.mean(0)[curves.steps > 0] for curves in drawn)])
    return PowerNorm(0.5, 0, means[np.isfinite(means)].max() or 1)
