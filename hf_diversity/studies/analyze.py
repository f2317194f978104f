"""Figures 9 and 10 of *Stats or Facts* for any one SSDM run."""

import csv
import io
from pathlib import Path

from hf_diversity.core.files import write_file
from hf_diversity.core.options import InputError
from hf_diversity.core.runs import Run, find_runs
from hf_diversity.report.build import provenance
from hf_diversity.report.page import Page, Section, write_page
from hf_diversity.ssdm.described import world_options_in
from hf_diversity.studies.options import AnalyzeOptions
from hf_diversity.studies.results import ANALYSIS
from hf_diversity.studies.stats_or_facts import analyses
from hf_diversity.studies.stats_or_facts.figures import probes


def analyze(run_folder: str | Path, options: AnalyzeOptions | None = None) -> Path:
    """Write a page, its figures and a CSV table for each into the run's `analysis/`, and return the page's path."""
    run, options = _finished_run(Path(run_folder)), options or AnalyzeOptions()
    world = world_options_in(run.config)
    tables = []
    for analysis in (analyses.silhouettes(options.rows_per_pair), analyses.ablation(options.rows_per_fact)):
        analysis.store(run, options.use_cpu)
        tables.append(analysis.load(run))
        write_file(run.path / ANALYSIS / f"{analysis.name}.csv", _as_csv(tables[-1]))

    def page() -> Page:
        sections = [
            Section("Hidden states", [probes.clustering_of_run(tables[0])]),
            Section("Attention heads", [probes.heads_of_run(tables[1], f"{world.structure}, DIV {world.div:.3g}")]),
        ]
        return Page("Inside the model", run.path.resolve().name, [*sections, provenance([run])])

    return write_page(run.path / ANALYSIS, "analysis", page)


def _finished_run(folder: Path) -> Run:
    run = Run(folder)
    if not run.exists:
        remedy = f"give one of its runs, such as {inside[0].path}" if (inside := find_runs(folder)) else None
        raise InputError(f"{folder} is no run folder; {remedy or 'give the output_dir of a recipe'}")
    if run.status != "finished":
        raise InputError(f"{folder} has status {run.status}, so it has no final model; give a finished run")
    return run


def _as_csv(records: analyses.Records) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()
