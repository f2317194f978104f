"""The report of a run or a sweep: final scores, the headline, every metric, and how the runs were made."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hf_diversity.core.runs import Run, find_runs, require_runs
from hf_diversity.report.figures import MAX_BARS, SeriesFigures
from hf_diversity.report.options import PlotOptions
from hf_diversity.report.page import Block, Notice, Page, Section, write_page
from hf_diversity.report.relations import Relation
from hf_diversity.report.settings import Comparison, comparisons_of, show
from hf_diversity.report.table import Table, run_warnings, score_table
from hf_diversity.tasks.descriptions import split_name

MAX_DETAILED = 6  # series; more would take minutes to draw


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
    for number, comparison in enumerate(comparisons, 1):
        sections += _task_sections(comparison, f"-task{number}" if len(comparisons) > 1 else "")
    subtitle = f"{len(runs)} run{'s' * (len(runs) > 1)} in {folder.resolve().name}"
    return Page("Training report", subtitle, [*sections, provenance(runs)])


def _task_sections(comparison: Comparison, suffix: str) -> list[Section]:
    task, count = comparison.task, len(comparison.series)
    series = [
        SeriesFigures(comparison, name, suffix + (f"-{number}" if count > 1 else ""))
        for number, name in enumerate(comparison.series, 1)
    ]
    opening: list[Block] = [score_table(comparison, ranges=True)]
    if meanings := [(split, meaning) for split, meaning in task.split_meanings.items() if split in comparison.splits]:
        opening.append("; ".join(f"{split_name(split)}: {meaning}" for split, meaning in meanings) + ".")
    if count > 1 or len(comparison.settings) > MAX_BARS:
        overview = Relation(comparison, PlotOptions()).draw()
        opening.append(replace(overview, name=f"overview{suffix}-{overview.name}"))
    opening += [each.headline() for each in series if count <= MAX_DETAILED]
    if count > MAX_DETAILED:
        opening.append(
            Notice(
                f"Of {count} series, the first {MAX_DETAILED} have figures below. `hf-diversity report` draws others "
                "with --x, --hue and --where."
            )
        )
    details = {
        "By group": SeriesFigures.groups,
        "Heatmaps": SeriesFigures.heatmaps,
        "Curves": SeriesFigures.curves,
        "Training loss": SeriesFigures.training_loss,
    }
    return [
        Section(task.title, opening),
        *(Section(title, list(filter(None, map(draw, series[:MAX_DETAILED])))) for title, draw in details.items()),
    ]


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
