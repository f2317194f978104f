"""The figures of a run's or a sweep's report. Each shows one series: settings that differ along one axis."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from matplotlib.axes import Axes

from hf_diversity.data.folders import TRAIN
from hf_diversity.report import plots
from hf_diversity.report.heatmaps import heatmap_grid
from hf_diversity.report.page import Plot, file_stem
from hf_diversity.report.settings import Comparison, Setting, show
from hf_diversity.tasks.descriptions import ID, OOD, split_name

MAX_BARS = 5
MAX_LEGEND = 12


@dataclass(frozen=True)
class SeriesFigures:
    comparison: Comparison
    name: str

    @property
    def settings(self) -> list[Setting]:
        return self.comparison.series[self.name]

    @cached_property
    def splits(self) -> list[str]:
        return [split for split in self.comparison.whole_splits if any(split in each.scored for each in self.settings)]

    def headline(self) -> Plot:
        """The main metric over training, ID beside OOD, and where it ends."""
        task, name = self.comparison.task, self.comparison.main_metrics[0]
        metric, splits = task.metric(name), [split for split in (ID, OOD) if split in self.splits] or self.splits[:2]
        title = f"{metric.label}, {' and '.join(map(split_name, splits))}"
        figure, (row,) = plots.panels(self._titled(title), 1, len(splits) + 1, size=(3.9, 3.2))
        for axes, split in zip(row, splits, strict=False):
            for setting, colour, label in self._lines:
                plots.curve(axes, setting.curves(split, name), colour, linewidth=2.4, label=label)
            axes.set_title(": ".join(filter(None, [split_name(split), task.split_meanings.get(split)])))
            plots.step_axis(axes, log=False)
        self._final_scores(row[-1], splits, name)
        for axes in row:
            plots.score_axis(axes, metric, self.settings)
            if len(self.settings) <= MAX_BARS:  # room for the bars' labels
                axes.set_ylim(top=1.15 * axes.get_ylim()[1])
        plots.legend(figure, max_columns=10)
        caption = f"{metric.label} ({name}) over training, and at its end.{self._spread_note}"
        return Plot(self._stem(f"{name}-over-training"), figure, caption)

    def heatmaps(self) -> Plot | None:
        if len(self.settings) == 1:
            return None
        strips = dict(zip(self._ticks, self.settings, strict=True))
        columns = {split_name(split): (split, strips) for split in self.splits}
        metrics = {name: self.comparison.task.metric(name) for name in self.comparison.metrics}
        figure = heatmap_grid(self._titled("Every score"), metrics, columns, self._axis_name)
        caption = f"Each score over {self._axis_name} and training, as the mean over seeds. Grey has no score."
        return Plot(self._stem("every-score-heatmaps"), figure, caption)

    def curves(self) -> Plot:
        """Colour tells settings apart or, if there is only one, splits."""
        names, alone = self.comparison.metrics, len(self.settings) == 1
        splits = self.splits if len(self.settings) <= 3 else self.splits[:2]
        num_columns = min(4, len(names))
        num_rows = math.ceil(len(names) / num_columns)
        figure, grid = plots.panels(self._titled("Learning curves"), num_rows, num_columns, size=(3.0, 2.6))
        for axes, name in zip(grid.flat, names, strict=False):
            for setting, colour, label in self._lines:
                for split in splits:
                    shade = plots.SPLIT_COLOURS.get(split, plots.GREEN) if alone else colour
                    plots.curve(axes, setting.curves(split, name), shade, linestyle=plots.SPLIT_LINES.get(split, "-."))
                if label and not alone:
                    plots.key(axes, label, color=colour)
            for split in splits:
                shade = plots.SPLIT_COLOURS.get(split, plots.GREEN) if alone else "black"
                plots.key(axes, split_name(split), color=shade, linestyle=plots.SPLIT_LINES.get(split, "-."))
            axes.set_title(name)
            plots.step_axis(axes)
            plots.score_axis(axes, self.comparison.task.metric(name), self.settings)
        for axes in grid.flat[len(names) :]:
            axes.remove()
        plots.legend(figure, max_columns=8)
        return Plot(self._stem("every-score-over-training"), figure, f"Each score over training.{self._spread_note}")

    def training_loss(self) -> Plot | None:
        if not (lines := [line for line in self._lines if line[0].has(TRAIN, "loss") and len(line[0].steps) > 2]):
            return None
        figure, ((axes,),) = plots.panels(self._titled("Training loss"), 1, 1, size=(6.0, 3.2))
        for setting, colour, label in lines:
            plots.curve(axes, setting.curves(TRAIN, "loss"), colour, label=label)
        plots.step_axis(axes)
        axes.set(ylabel="Cross-entropy", ylim=(0, None))
        plots.legend(figure, max_columns=4)
        return Plot(self._stem("training-loss"), figure, f"The loss on the training rows.{self._spread_note}")

    def groups(self) -> Plot | None:
        """The main metric by group of facts, if any was scored."""
        name = self.comparison.main_metrics[0]
        scored = [split for split in self.comparison.splits if any(each.has(split, name) for each in self.settings)]
        groups = {whole: [split for split in scored if split.startswith(f"{whole}/")] for whole in self.splits}
        if not (groups := {whole: parts for whole, parts in groups.items() if parts}):
            return None
        metric = self.comparison.task.metric(name)
        figure, (row,) = plots.panels(self._titled(f"{metric.label} by group"), 1, len(groups), size=(3.9, 3.2))
        for axes, (whole, parts) in zip(row, groups.items(), strict=True):
            for setting, colour, label in self._lines:
                finals = [setting.final(part, name) for part in parts]
                plots.points(axes, range(len(parts)), finals, colour, label=label)
            ticks = [part.partition("/")[2].replace("_", " ") for part in parts]
            axes.set_xticks(range(len(parts)), ticks, rotation=25, horizontalalignment="right")
            axes.set(title=split_name(whole), xlabel="Group")
            plots.score_axis(axes, metric, self.settings)
        plots.legend(figure, max_columns=10)
        caption = f"Final {name} in each group. Facts are numbered from the most frequent.{self._spread_note}"
        return Plot(self._stem(f"{name}-by-group"), figure, caption)

    def _final_scores(self, axes: Axes, splits: list[str], name: str) -> None:
        """Labelled bars for a few settings, lines for many."""
        places, width = np.arange(len(self.settings)), 0.8 / len(splits)
        for index, split in enumerate(splits):
            finals = [setting.final(split, name) for setting in self.settings]
            if len(finals) > MAX_BARS:
                plots.points(axes, places, finals, "black", linestyle=plots.SPLIT_LINES.get(split, "-."))
                plots.key(axes, f"final {split_name(split)}", linestyle=plots.SPLIT_LINES.get(split, "-."))
                continue
            for place, final, (_, colour, _) in zip(places, finals, self._lines, strict=True):
                if np.isfinite(final).all():
                    centre = place + (index + 0.5) * width - 0.4
                    axes.bar(centre, final.mean(), 0.92 * width, color=colour, alpha=0.35 if split == ID else 1)
                    axes.vlines(centre, final.min(), final.max(), color="black", linewidth=1)
                    axes.annotate(
                        f"{split_name(split)}\n{final.mean():.2f}",
                        (centre, final.max()),
                        (0, 6),
                        textcoords="offset points",
                        horizontalalignment="center",
                        fontsize=11 if len(finals) <= 2 else 7.5,
                        bbox={"facecolor": "white", "edgecolor": "none", "pad": 0},  # so that no line crosses it
                    )
        every = math.ceil(len(places) / 10)
        axes.set_xticks(places[::every], self._ticks[::every], rotation=20 * (len("".join(self._ticks[::every])) > 36))
        axes.set(xlabel=self.comparison.axis_label, xlim=(-0.6, len(places) - 0.4))
        axes.set_title("At the end of training")

    @cached_property
    def _lines(self) -> list[tuple[Setting, str, str | None]]:
        """Each setting with its colour and, as far as a legend has room, its label."""
        every = math.ceil(len(self.settings) / MAX_LEGEND)
        return [
            (setting, colour, None if index % every else self.comparison.describe(setting, [self.comparison.axis]))
            for index, (setting, colour) in enumerate(zip(self.settings, plots.ramp(len(self.settings)), strict=True))
        ]

    @property
    def _ticks(self) -> list[str]:
        axis = self.comparison.axis
        return [show(setting.options.get(axis)) if axis else "" for setting in self.settings]

    @property
    def _axis_name(self) -> str:
        task = self.comparison.task
        return task.axis_name if self.comparison.axis == task.axis else self.comparison.axis

    @property
    def _spread_note(self) -> str:
        has_seeds = any(len(setting.runs) > 1 for setting in self.settings)
        return f" {plots.SHADES}" if has_seeds else ""

    def _stem(self, shown: str) -> str:
        return file_stem(f"{shown} {self.name}".strip())

    def _titled(self, title: str) -> str:
        """With the series' name, and whatever names all of its settings."""
        comparison = self.comparison
        fixed = [name for name in comparison.task.named_by if name not in comparison.varied]
        name = ", ".join(filter(None, [comparison.describe(self.settings[0], fixed), self.name]))
        return f"{title} ({name})" if name else title
