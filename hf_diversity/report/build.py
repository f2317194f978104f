"""The report of a run or a sweep: final scores, the headline, every metric, and how the runs were made."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hf_diversity.core.runs import Run, find_runs, require_runs
from hf_diversity.data.folders import TRAIN
from hf_diversity.report.figures import MAX_BARS, SeriesFigures
from hf_diversity.report.options import PlotOptions
from hf_diversity.report.page import Block, Notice, Page, Plot, Section, file_stem, write_page
from hf_diversity.report.plots import COLOURS
from hf_diversity.report.relations import STEP, Relation
from hf_diversity.report.settings import Comparison, comparisons_of, show
from hf_diversity.report.table import Table, final_scores, run_warnings, score_table
from hf_diversity.tasks.descriptions import split_name

MAX_DETAILED = 6  # series that get figures of their own, and rows of panels


def write_report(folder: Path) -> Path:
    """Write `report.html` and `figures/` for the runs in or below `folder`, and return the page's path."""
    folder = Path(folder)
    require_runs(folder)
    return write_page(folder, "report", lambda: _page(folder))


def provenance(runs: Sequence[Run]) -> Section:
    """Every value that an option, a library's version or the device takes in `runs`."""
    records = [run.record for run in runs]
    configs = [record["config"] for record in records]
    machines = [record["versions"] | {"device": record["device"]} for record in records]
    return Section("Config and versions", [_values("option", configs), _values("made with", machines)])


def _page(folder: Path) -> Page:
    runs = find_runs(folder)
    comparisons = comparisons_of(runs)
    notices = [Notice(warning) for warning in run_warnings(runs)]
    if not comparisons:
        notices.append(Notice("No scores have been recorded."))
    sections = [Section("Runs to check", notices)]
    for comparison in comparisons:
        task, own = str(comparison.settings[0].options.get("task")), _task_sections(comparison)
        sections += [_with_prefix(section, task) for section in own] if len(comparisons) > 1 else own
    subtitle = f"{len(runs)} run{'s' * (len(runs) > 1)} in {folder.resolve().name}"
    return Page("Training report", subtitle, [*sections, provenance(runs)])


def _task_sections(comparison: Comparison) -> list[Section]:
    task, series = comparison.task, [SeriesFigures(comparison, name) for name in comparison.series]
    opening: list[Block] = [
        replace(score_table(comparison, ranges=True), name="final-scores", data=final_scores(comparison))
    ]
    if meanings := [(split, meaning) for split, meaning in task.split_meanings.items() if split in comparison.splits]:
        opening.append("; ".join(f"{split_name(split)}: {meaning}" for split, meaning in meanings) + ".")
    if len(series) > 1 or len(comparison.settings) > MAX_BARS:
        opening += [_shared(comparison, metric=metric) for metric in comparison.main_metrics]
    if len(series) > 1:
        detailed = series if len(series) <= MAX_DETAILED else []
        details = {
            "Curves": _shared_curves(comparison),
            "By group": [each.groups() for each in detailed],
            "Heatmaps": [each.heatmaps() for each in detailed if len(each.settings) > MAX_BARS],
        }
    else:
        (only,) = series
        opening.append(only.headline())
        details = {
            "By group": [only.groups()],
            "Heatmaps": [only.heatmaps()],
            "Curves": [only.curves(), only.training_loss()],
        }
    return [
        Section(task.title, opening),
        *(Section(title, list(filter(None, each))) for title, each in details.items()),
    ]


def _shared_curves(comparison: Comparison) -> list[Any]:
    """All settings in one panel if they are few, and otherwise a row of panels for each value of the axis."""
    values = {repr(setting.options.get(comparison.axis)) for setting in comparison.settings}
    row = comparison.axis if len(comparison.settings) > len(COLOURS) else None
    if row and (len(values) > MAX_DETAILED or len(comparison.series) > 2 * len(COLOURS)):
        return ["There are too many curves to draw at once. `hf-diversity report --x step --where …` draws some."]
    if all(len(setting.steps) < 3 for setting in comparison.settings):
        return []
    has_loss = any(setting.has(TRAIN, "loss") for setting in comparison.settings)
    return [_shared(comparison, x=STEP, row=row, split=split) for split in (None, *[TRAIN] * has_loss)]


def _shared(comparison: Comparison, **options: Any) -> Plot:
    """Its name differs from that of the same figure when a user asks for it."""
    plot = Relation(comparison, PlotOptions(**options)).draw()
    return replace(plot, name=f"overview-{plot.name}")


def _with_prefix(section: Section, task: str) -> Section:
    """Keeps the files of several tasks apart."""
    blocks = [
        replace(block, name=file_stem(f"{task} {block.name}"))
        if isinstance(block, Plot | Table) and block.name
        else block
        for block in section.blocks
    ]
    return Section(section.title, blocks)


def _values(heading: str, records: Sequence[dict]) -> Table:
    names = dict.fromkeys(name for record in records for name in record)
    rows = [
        [name, " | ".join(dict.fromkeys(_in_full(record[name]) for record in records if name in record))]
        for name in names
    ]
    return Table([heading, "values"], rows)


def _in_full(value: object) -> str:
    """Text is shown whole. A long list, such as an exposure mask, is in the run's own record."""
    return value if isinstance(value, str) else show(value)
