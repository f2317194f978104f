"""The panel that most of this paper's figures share: a final score against one option, a line for each series."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes

from hf_diversity.report import plots
from hf_diversity.report.settings import Setting
from hf_diversity.report.tasks import task_of

COLOURS = (plots.BLUE, plots.ORANGE, plots.GREEN)
SHADES = "Lines are means over seeds, and shades span the seeds."


def component_name(depth: int) -> str:
    return f"{depth}-layer components"


def final_lines(axes: Axes, lines: Mapping[str, Sequence[Setting]], option: str, split: str, metric: str) -> None:
    for (label, settings), colour in zip(lines.items(), COLOURS, strict=False):
        places = [setting.options[option] for setting in settings]
        plots.points(axes, places, [setting.final(split, metric) for setting in settings], colour, label=label)
    if drawn := [setting for settings in lines.values() for setting in settings]:
        plots.score_axis(axes, task_of(drawn[0].options).metric(metric), drawn)
