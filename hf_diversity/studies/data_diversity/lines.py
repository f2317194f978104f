"""The panel that most of this paper's figures share: a final score against one option, a line for each series."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from matplotlib.axes import Axes

from hf_diversity.report import plots
from hf_diversity.report.settings import Setting
from hf_diversity.tasks.descriptions import ID, OOD, description_of

SPLIT_TITLES = {OOD: "Novel structures", ID: "Seen structures, new operands"}
COLOURS = (plots.BLUE, plots.ORANGE, plots.GREEN)
TUNED_METRICS = {"acc_answer": "Generated answers (higher is better)", "loss": "Held-out loss (lower is better)"}


def component_name(depth: int) -> str:
    return f"{depth}-layer components"


def model_name(name_or_path: str) -> str:
    return Path(name_or_path).name


def final_lines(
    axes: Axes, lines: Mapping[str, Sequence[Setting]], option: str, split: str, metric: str, zoom: bool = False
) -> None:
    """With `zoom`, an accuracy's axis spans the scores, not all of 0 to 1."""
    for (label, settings), colour in zip(lines.items(), COLOURS, strict=False):
        places = [setting.options[option] for setting in settings]
        plots.points(axes, places, [setting.final(split, metric) for setting in settings], colour, label=label)
    if drawn := [setting for settings in lines.values() for setting in settings]:
        described = description_of(drawn[0].options).metric(metric)
        plots.score_axis(axes, replace(described, is_share=False) if zoom else described, drawn)
        if zoom and described.is_share:
            lowest, highest = axes.get_ylim()
            axes.set_ylim(max(lowest, -0.04 * highest), highest)
