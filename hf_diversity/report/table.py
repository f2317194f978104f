"""The final scores as a table, for the terminal and for the page."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from hf_diversity.core.runs import Run
from hf_diversity.evaluation.verdicts import in_words
from hf_diversity.report.settings import Comparison, comparisons_of, show
from hf_diversity.tasks.descriptions import ID, OOD, split_name

MISSING = "-"


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    name: str = ""
    """The stem of its files. Without one it is only shown."""
    data: Sequence[Sequence[Any]] = ()
    """A header and rows for programs to read, if the cells above are meant for people."""

    def __str__(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        padded = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return "\n".join([self.caption, *padded]).strip()


def final_table(runs: list[Run]) -> str:
    """The ID and OOD scores at the end: every metric of one setting, or the main metrics of several."""
    tables = [str(score_table(comparison, ranges=False)) for comparison in comparisons_of(runs)]
    return "\n\n".join([*(tables or ["No scores have been recorded."]), *run_warnings(runs)])


def headlines(run: Run) -> list[str]:
    """Each split's main score in words, if the run has ended and was scored on answers."""
    if run.status != "finished":
        return []
    scores = run.scores
    last = [(split, each) for split, each in scores[max(scores)].items() if "acc_answer_low" in each]
    return [f"{split}: {in_words(each, scores.get(0, {}).get(split))}" for split, each in last]


def score_table(comparison: Comparison, ranges: bool) -> Table:
    over_seeds = "mean (lowest to highest) over seeds" if ranges else "mean over seeds"
    if len(comparison.settings) == 1:
        (setting,), splits = comparison.settings, comparison.whole_splits
        rows = [
            [metric, *(spread(setting.final(split, metric), ranges) for split in splits)]
            for metric in dict.fromkeys([comparison.main_metrics[0], *comparison.metrics])
        ]
        seeds = f", {over_seeds} ({len(setting.runs)})" if len(setting.runs) > 1 else ""
        return Table(["metric", *map(split_name, splits)], rows, f"Scores at step {setting.steps[-1]:,}{seeds}")

    names = [*comparison.series_options, comparison.axis]
    splits = [split for split in (ID, OOD) if split in comparison.splits] or comparison.whole_splits
    columns = [(split, metric) for metric in comparison.main_metrics for split in splits]
    rows = [
        [
            *(show(setting.options.get(name)) for name in names),
            str(len(setting.runs)),
            f"{setting.steps[-1]:,}",
            *(spread(setting.final(*column), ranges) for column in columns),
        ]
        for settings in comparison.series.values()
        for setting in settings
    ]
    header = [*names, "seeds", "step", *(f"{metric} {split_name(split)}" for split, metric in columns)]
    has_seeds = any(len(setting.runs) > 1 for setting in comparison.settings)
    return Table(header, rows, f"Final scores, {over_seeds}" if has_seeds else "Final scores")


def final_scores(comparison: Comparison) -> list[list[Any]]:
    """A header, and a row for each setting, split and metric."""
    names = comparison.telling(comparison.varied)
    rows = [
        [
            *(setting.options.get(name) for name in names),
            *(split, metric, setting.steps[-1], len(setting.runs)),
            *(float(summary(setting.final(split, metric))) for summary in (np.mean, np.min, np.max)),
        ]
        for setting in comparison.ordered(names)
        for split, metrics in setting.scored.items()
        for metric in metrics
    ]
    return [[*names, "split", "metric", "step", "seeds", "mean", "lowest", "highest"], *rows]


def spread(values: Float[np.ndarray, " seed"], ranges: bool = True, style: str = ".3f") -> str:
    """Such as `0.931 (0.902 to 0.957)`."""
    if not len(values) or np.isnan(values).any():
        return MISSING
    mean = f"{values.mean():{style}}"
    return f"{mean} ({values.min():{style}} to {values.max():{style}})" if ranges and len(values) > 1 else mean


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def run_warnings(runs: Sequence[Run]) -> list[str]:
    """Name the runs that did not finish."""
    warnings = []
    for status, word in (("diverged", "Diverged"), ("running", "Unfinished")):
        if named := [_name(run) for run in runs if run.status == status]:
            warnings.append(f"{word}, and left out wherever another seed has finished: {'; '.join(named)}")
    return warnings


def _name(run: Run) -> str:
    step = run.record.get("step", max(run.scores, default=0))
    return f"{run.path.resolve().name} (step {step:,})"
