"""One score against any option, or against the steps, with lines and panels for the other options."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hf_diversity.core.options import InputError, is_same, unknown
from hf_diversity.core.runs import require_runs
from hf_diversity.data.folders import TRAIN
from hf_diversity.report import plots
from hf_diversity.report.options import PlotOptions
from hf_diversity.report.page import Plot, file_stem
from hf_diversity.report.settings import Comparison, comparisons_of, show
from hf_diversity.tasks.descriptions import ID, OOD, Metric, split_name

STEP = "step"
MAX_PANELS = 60
MARKERS = "os^Dv"


def plot(folder: str | Path, **options: Any) -> Figure:
    """The figure that `hf-diversity report FOLDER` draws with the same options, to change or save as you like."""
    with matplotlib.rc_context(plots.STYLE):
        return steered(Path(folder), PlotOptions(**options)).figure


def steered(folder: Path, options: PlotOptions) -> Plot:
    runs = require_runs(Path(folder).expanduser())
    for name, values in options.where.items():
        found = [run.config.get(name) for run in runs]
        if not any(name in run.config for run in runs):
            raise unknown("option", name, runs[0].config)
        wanted = [*values, _joined(values)]  # one value may have commas of its own
        runs = [run for run, own in zip(runs, found, strict=True) if any(is_same(own, value) for value in wanted)]
        if not runs:
            raise InputError(f"no run has {name}={wanted[-1]}; there are {', '.join(dict.fromkeys(map(show, found)))}")
    comparisons = comparisons_of(runs)
    if len(comparisons) != 1:
        problem = "runs of several tasks; choose one, as in --where task=ssdm" if comparisons else "no scores yet"
        raise InputError(f"{folder} has {problem}")
    return Relation(comparisons[0], options).draw()


def _joined(values: Sequence[Any]) -> str:
    return ",".join(map(str, values))


class Relation:
    def __init__(self, comparison: Comparison, options: PlotOptions) -> None:
        self.comparison, self.settings, self.options = comparison, comparison.settings, options
        known = {name for setting in self.settings for name in setting.options}
        for name in {options.x, options.hue, options.col, options.row} - {None, *known}:
            if name != STEP or options.x != STEP:
                raise unknown("option", str(name), known)
        self.metric = options.metric or ("loss" if options.split == TRAIN else comparison.main_metrics[0])
        self.splits = self._splits()
        placed = [name for name in (options.hue, options.col, options.row) if name]
        free = [name for name in (comparison.axis, *comparison.series_options) if name in comparison.varied]
        self.x = options.x or next((name for name in free if name not in placed), STEP)
        ordered = comparison.telling(list(dict.fromkeys([self.x, *placed, *free, *comparison.varied])))
        self.hues = [name for name in ordered if name not in (self.x, options.col, options.row)]

    def draw(self) -> Plot:
        facets = [self._facet(name) for name in (self.options.row, self.options.col)]
        if len(self.splits) > 1:  # they take the columns or, if an option has those, the rows
            place = int(not self.options.col)
            facets[place] = [{**panel, "": split} for panel in facets[place] for split in self.splits]
        if (count := len(facets[0]) * len(facets[1])) > MAX_PANELS:
            raise InputError(f"that makes {count} panels, and the limit is {MAX_PANELS}; keep fewer runs with --where")
        task = self.comparison.task
        metric = (
            Metric("Training loss") if (self.splits, self.metric) == ([TRAIN], "loss") else task.metric(self.metric)
        )
        filters = [f"{name}={_joined(values)}" for name, values in self.options.where.items()]
        title = ", ".join([f"{metric.label} against {self._name(self.x)}", *filters])
        figure, grid = plots.panels(title, len(facets[0]), len(facets[1]), (3.8, 2.9))
        labels = list(
            dict.fromkeys(self.comparison.describe(each, self.hues) for each in self.comparison.ordered(self.hues))
        )
        for axes, (first, second) in zip(grid.flat, itertools.product(*facets), strict=True):
            self._panel(axes, first | second, labels)
            plots.score_axis(axes, metric, self.settings)
        plots.share_range(list(grid.flat))
        for axes in grid[:, 1:].flat:
            axes.set_ylabel("")
        plots.legend(figure, max_columns=max(1, int(figure.get_figwidth() * 11 / (6 + max(map(len, labels))))))
        parts = [self.metric, "by", self.x, *filter(None, [self.options.hue, self.options.col, self.options.row])]
        parts += filter(None, [self.options.split, *filters])
        name = file_stem("-".join(map(str, parts)))
        spread = f" {plots.SHADES}" * any(len(setting.runs) > 1 for setting in self.settings)
        return Plot(name, figure, f"{self.metric} {'over' if self.x == STEP else 'at the end of'} training.{spread}")

    def _panel(self, axes: Axes, chosen: dict[str, Any], labels: Sequence[str]) -> None:
        split, lines = chosen.pop("", self.splits[0]), defaultdict(list)
        for setting in self.comparison.ordered([self.x]):
            if all(setting.options.get(name) == value for name, value in chosen.items()) and setting.has(
                split, self.metric
            ):
                lines[self.comparison.describe(setting, self.hues)].append(setting)
        values = [panel[self.x] for panel in self._facet(self.x)]
        is_numeric = all(type(value) in (int, float) for value in values)
        for number, label in enumerate(labels):
            colour = plots.COLOURS[number % len(plots.COLOURS)]
            style: dict[str, Any] = {"label": label or None}
            style["linestyle"] = ("-", "--", ":", "-.")[number // len(plots.COLOURS) % 4]
            if self.x == STEP:
                for setting in lines[label]:
                    plots.curve(axes, setting.curves(split, self.metric), colour, **style)
            elif own := [setting.options.get(self.x) for setting in lines[label]]:
                finals = [setting.final(split, self.metric) for setting in lines[label]]
                style["marker"] = MARKERS[number % len(MARKERS)]
                if is_numeric:
                    plots.points(axes, own, finals, colour, **style)
                else:  # no line joins categories
                    places = np.array(list(map(values.index, own))) + 0.5 * ((number + 0.5) / len(labels) - 0.5)
                    axes.vlines(places, list(map(np.min, finals)), list(map(np.max, finals)), color=colour)
                    style["linestyle"] = ""
                    axes.plot(places, list(map(np.mean, finals)), color=colour, **style)
        self._x_axis(axes, values, is_numeric)
        axes.set_title(
            ", ".join([split_name(split), *(f"{self._name(name)} {show(each)}" for name, each in chosen.items())])
        )

    def _x_axis(self, axes: Axes, values: Sequence[Any], is_numeric: bool) -> None:
        if self.x == STEP:
            return plots.step_axis(axes)
        label = self.comparison.task.axis_label if self.x == self.comparison.task.axis else self.x
        if is_numeric and 0 < 10 * values[0] <= values[-1]:
            return plots.count_axis(axes, values, label)
        if not is_numeric:
            ticks = list(map(show, values))
            axes.set_xticks(range(len(ticks)), ticks, rotation=20 * (len("".join(ticks)) > 36))
            axes.set_xlim(-0.5, len(ticks) - 0.5)
        elif len(values) <= 9:
            axes.set_xticks(values, [f"{value:,.3g}" if isinstance(value, float) else f"{value:,}" for value in values])
        axes.set_xlabel(label)

    def _splits(self) -> list[str]:
        scored = {split: names for setting in self.settings for split, names in setting.scored.items()}
        if (split := self.options.split) and split not in scored:
            raise unknown("split", split, scored)
        candidates = [split] if split else [*self.comparison.whole_splits, TRAIN]
        if not (found := [each for each in candidates if any(one.has(each, self.metric) for one in self.settings)]):
            raise unknown("metric", self.metric, {name for each in candidates for name in scored.get(each, ())})
        tests = [each for each in found if each != TRAIN] or [TRAIN]
        return [each for each in tests if each in (ID, OOD)] or tests

    def _facet(self, name: str | None) -> list[dict[str, Any]]:
        values = (setting.options.get(name) for setting in self.comparison.ordered([name])) if name else ()
        return [{name: value} for value in {repr(value): value for value in values}.values()] if name else [{}]

    def _name(self, option: str) -> str:
        task = self.comparison.task
        return task.axis_name if option == task.axis and task.axis_name else option
