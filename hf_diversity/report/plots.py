"""The parts that every figure is made of: a grid of panels, curves with their spread, and reference lines."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from hf_diversity.report.settings import Curves, Setting
from hf_diversity.tasks.descriptions import ID, OOD, STRUCTURAL, Metric

STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "pdf.fonttype": 42,  # TrueType, which publishers ask for
    "axes.titlesize": 10.5,
    "axes.titley": 1.0,  # a fixed place saves measuring every panel
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.titlesize": 13,
    "legend.frameon": False,
    "text.parse_math": False,  # a $ in an option's value is a dollar sign
}
# Okabe and Ito's colours, which colour-blind readers can tell apart
COLOURS = BLUE, RED, GREEN, ORANGE, PURPLE, SKY, BLACK = (
    "#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#000000",
)  # fmt: skip
GREY = "#6b7078"
SHADES = "Lines are means over seeds, and shades span the seeds."
SPLIT_LINES = {ID: "--", OOD: "-", STRUCTURAL: ":"}
SPLIT_COLOURS = {ID: GREY, OOD: BLUE, STRUCTURAL: PURPLE}


def panels(title: str, num_rows: int, num_columns: int, size: tuple[float, float] = (3.5, 2.6)) -> tuple[Figure, Any]:
    """A titled figure and its axes, indexed by row and column. `size` is one panel's, in inches."""
    width = max(6.5, size[0] * num_columns)
    figure = Figure(figsize=(width, size[1] * num_rows + 0.9), layout="constrained")
    figure.suptitle(textwrap.fill(title, int(width * 8.5)))
    return figure, figure.subplots(num_rows, num_columns, squeeze=False)


def ramp(count: int) -> list[str]:
    """Colours for ordered values, from light orange for the lowest to dark blue. They darken steadily."""
    colours = LinearSegmentedColormap.from_list("ramp", [ORANGE, "#c8566b", "#5a50b0", "#08306b"])
    return [to_hex(colours(place)) for place in np.linspace(1, 0, count)[::-1]]


def legend(figure: Figure, max_columns: int = 6) -> None:
    """One legend below the panels, with each label once."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= {label: handle for label, handle in zip(labels, handles, strict=True) if label not in entries}
    if entries:
        num_columns = math.ceil(len(entries) / math.ceil(len(entries) / max_columns))
        figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=num_columns)


def key(axes: Axes, label: str, color: str = "black", **style: Any) -> None:
    """A legend entry for a kind of line."""
    axes.plot([], [], label=label, color=color, **style)


def band(axes: Axes, places: Any, values: Float[np.ndarray, "seed place"], colour: str, **style: Any) -> None:
    """The mean over seeds as a line, and their range as a shade. Infinite values leave a gap."""
    values = np.where(np.isfinite(values), values, np.nan)
    style.setdefault("marker", "o" if len(places) <= 2 else None)
    axes.plot(places, values.mean(0), color=colour, **style)
    if len(values) > 1:
        axes.fill_between(places, values.min(0), values.max(0), color=colour, alpha=0.16, linewidth=0)


def curve(axes: Axes, curves: Curves, colour: str, **style: Any) -> None:
    """A score over training."""
    band(axes, curves.steps, curves.values, colour, **style)


def points(axes: Axes, places: Any, samples: Sequence[np.ndarray], colour: str, **style: Any) -> None:
    """A line through the means of `samples`, which may have different numbers of seeds, and their range."""
    summaries = [[each.min(), each.mean(), each.max()] if len(each) else [np.nan] * 3 for each in samples]
    lowest, mean, highest = np.where(np.isfinite(summaries), summaries, np.nan).reshape(-1, 3).T
    style.setdefault("marker", "o")
    axes.plot(places, mean, color=colour, markersize=4, **style)
    axes.fill_between(places, lowest, highest, color=colour, alpha=0.16, linewidth=0)


def step_axis(axes: Axes, log: bool = True) -> None:
    if not axes.dataLim.x1 > 0:  # nothing is drawn, and a log scale needs a positive range
        axes.set_xlim(1, 10)
    if log and axes.dataLim.x0 > 0:  # fine-tuning is also scored at step 0
        axes.set_xscale("log")
        first, last = axes.get_xlim()
        axes.xaxis.set_major_locator(LogLocator(subs=(1,) if last > 300 * first else (1, 3), numticks=12))
        axes.xaxis.set_minor_locator(NullLocator())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda step, _: short_count(step)))
    axes.set_xlabel("Training step")


def count_axis(axes: Axes, counts: Sequence[int], label: str) -> None:
    """A logarithmic x axis, marked at those of the rising `counts` that have room for a label."""
    ticks, gap = [counts[-1]], (counts[-1] / counts[0]) ** (1 / 12)
    for count in reversed(counts[:-1]):
        if count * gap < ticks[-1]:
            ticks.append(count)
    axes.set(xscale="log", xlabel=label)
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())


def score_axis(axes: Axes, metric: Metric, settings: Iterable[Setting] = ()) -> None:
    """Label and scale the y axis, and draw chance if `settings` agree on it."""
    if metric.chance and len(levels := {metric.chance(setting.options) for setting in settings}) == 1:
        axes.axhline(levels.pop(), color=GREY, linewidth=0.9, linestyle=(0, (1, 2)), label="chance", zorder=1)
    axes.set_ylabel(metric.label)
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    axes.grid(axis="y", color="#eceef1")
    axes.set_axisbelow(True)
    if metric.is_share:
        axes.set_ylim(-0.04, 1.06)
        axes.set_yticks([0, 0.5, 1])


def share_range(row: Sequence[Axes]) -> None:
    """Give panels one y range, so that they can be compared by eye."""
    limits = [limit for axes in row for limit in axes.get_ylim()]
    for axes in row:
        axes.set_ylim(min(limits), max(limits))


def short_count(count: float) -> str:
    """Such as 300, 3k or 2.5M."""
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if count >= size:
            return f"{count / size:.3g}{suffix}"
    return f"{count:g}"
