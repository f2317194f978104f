"""Run a paper's studies, judge its claims and write one report.

The folder holds a subfolder of runs for each grid, `report.html`, `figures/` and `verdicts.json`. The report shows
every study that is complete there, whichever process or call ran it. A study whose pretrained model or data cannot be
had is reported as not run, and the others go on.
"""

import contextlib
import importlib
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tqdm import tqdm

from hf_diversity.core.files import write_file
from hf_diversity.core.options import InputError, unknown
from hf_diversity.core.runs import Run
from hf_diversity.report.build import provenance
from hf_diversity.report.page import Block, Notice, Page, Plot, Section, write_page
from hf_diversity.report.table import duration, run_warnings
from hf_diversity.studies.options import PAPERS, ReproduceOptions
from hf_diversity.studies.results import Analysis, Missing, Results
from hf_diversity.studies.study import Paper, Study
from hf_diversity.studies.verdicts import RULE, UNTESTED, Verdict, judge, short_table, verdict_table
from hf_diversity.training.config import RunConfig
from hf_diversity.training.grid import place
from hf_diversity.training.options import SweepLaunch

VERDICTS = "verdicts.json"


def reproduce(paper: str, options: ReproduceOptions) -> Path:
    """Train and analyse what is missing, print the verdicts, and return the report's path."""
    reproduction = Reproduction.of(paper, options)
    has_sequels = any(study.sequel for study in reproduction.chosen())
    reproduction.run(reproduction.chosen())
    if has_sequels:
        reproduction = reproduction.with_sequels()
        reproduction.run(reproduction.chosen())
    return reproduction.report()


@dataclass(frozen=True)
class Reproduction:
    name: str
    paper: Paper
    options: ReproduceOptions
    folder: Path
    studies: Sequence[Study]
    runs: dict[str, dict[RunConfig, Run]]
    """By subfolder."""
    obstacles: dict[str, str] = field(default_factory=dict)
    """Why a subfolder's runs could not be trained."""

    @classmethod
    def of(cls, name: str, options: ReproduceOptions) -> "Reproduction":
        """Refuses a folder that holds other runs, such as another scale's."""
        if name not in PAPERS:
            raise unknown("paper", name, PAPERS)
        paper: Paper = importlib.import_module(PAPERS[name]).PAPER
        folder = options.output_dir or Path("runs") / f"{name}-{options.scale}"
        if folder.is_file() or Run(folder).exists:
            raise InputError(f"output_dir={folder} is a file or a single run; choose a folder of its own")
        for option in options.model_fields_set - {"scale", "only", *SweepLaunch.model_fields, *paper.inputs}:
            raise InputError(f"{option} is of no use to {name}; leave it out")
        given = dict(options) | {"output_dir": folder}
        studies = paper.studies(options.scale, **{option: given[option] for option in paper.inputs})
        return cls(name, paper, options, folder, studies, _placed(studies, folder)).with_sequels()

    def with_sequels(self) -> "Reproduction":
        """With the runs that could not be planned before others had ended."""
        studies = [
            replace(study, grids={**study.grids, **study.sequel(self.results(study))}, sequel=None)
            if study.sequel and self._has_ended(study)
            else study
            for study in self.studies
        ]
        return self if studies == self.studies else replace(self, studies=studies, runs=_placed(studies, self.folder))

    def chosen(self) -> list[Study]:
        known, names = [study.name for study in self.studies], list(filter(None, self.options.only.split(",")))
        for name in (name for name in names if name not in known):
            raise unknown("study", name, dict.fromkeys(known))
        return [study for study in self.studies if study.name in (names or known)]

    def run(self, studies: Sequence[Study]) -> None:
        for study in studies:
            if study.prepare and self._untrained([study]):
                study.prepare()
        print(self._estimate(studies), flush=True)
        for subfolder in self._untrained(studies):
            from hf_diversity.training.sweep import train_grid

            if configs := self._untrained(studies).get(subfolder):  # an earlier grid may have stopped its study
                print(f"Training the {subfolder} grid ({len(configs)} runs)", flush=True)
                with self._noting_obstacles(subfolder):
                    # Part of a grid has fewer axes than the whole, so its runs may get shorter names.
                    self.runs[subfolder] |= train_grid(configs, self._launch(subfolder))
        jobs = [(analysis, run) for analysis, run in self._unanalysed(studies) if run.status == "finished"]
        for analysis, run in tqdm(jobs, "Analysing", disable=self.options.disable_tqdm or not jobs):
            analysis.store(run, self.options.use_cpu)

    def report(self) -> Path:
        return write_page(self.folder, self.name, self._page)

    def results(self, study: Study) -> Results:
        planned = {config: self.runs[name][config] for name, configs in study.grids.items() for config in configs}
        return Results(planned, {analysis.name: analysis for analysis in study.analyses})

    def _has_ended(self, study: Study) -> bool:
        return all(run.has_ended for run in self.results(study).planned.values())

    def _launch(self, subfolder: str) -> SweepLaunch:
        shared = self.options.model_dump(include=set(SweepLaunch.model_fields))
        return SweepLaunch(**shared | {"output_dir": self.folder / subfolder})

    def _unanalysed(self, studies: Sequence[Study]) -> list[tuple[Analysis, Run]]:
        jobs = {
            analysis.path(run): (analysis, run)
            for study in studies
            for run in self.results(study).planned.values()
            for analysis in study.analyses
            if not analysis.is_stored(run) and run.status != "diverged"
        }
        return list(jobs.values())

    def _untrained(self, studies: Sequence[Study]) -> dict[str, list[RunConfig]]:
        """The grids with work left, of the studies that can go on."""
        return {
            subfolder: configs
            for subfolder, configs in _grids([study for study in studies if not self._obstacle(study)]).items()
            if not all(self.runs[subfolder][config].has_ended for config in configs)
        }

    @contextlib.contextmanager
    def _noting_obstacles(self, subfolder: str) -> Iterator[None]:
        """A pretrained model or its data may be out of reach. That stops only the studies that need the grid."""
        try:
            yield
        except InputError as error:
            if not any(config.is_pretrained for config in self.runs[subfolder]):
                raise
            self.obstacles[subfolder] = str(error)
            print(f"Leaving out the {subfolder} grid: {error}", flush=True)

    def _obstacle(self, study: Study) -> str | None:
        return next((self.obstacles[subfolder] for subfolder in study.grids if subfolder in self.obstacles), None)

    def _estimate(self, studies: Sequence[Study]) -> str:
        seconds = {}
        for subfolder, configs in self._untrained(studies).items():
            from hf_diversity.training.estimate import estimate_seconds

            with self._noting_obstacles(subfolder):
                seconds[subfolder] = estimate_seconds(configs, self._launch(subfolder))
        grids = self._untrained(studies)
        training = sum(seconds[subfolder] for subfolder in grids)
        num_runs = sum(not self.runs[name][config].has_ended for name, configs in grids.items() for config in configs)
        jobs = self._unanalysed(studies)
        analysing = sum(analysis.seconds for analysis, _ in jobs)
        work = f"about {duration(training)} to train {num_runs} runs" if grids else "nothing to train"
        if jobs:
            work += f", and up to about {duration(analysing)} for {len(jobs)} analyses"
        if any(study.sequel for study in studies):
            work += ". More runs will then start from some of these"
        return f"{self.name} at scale {self.options.scale}, in {self.folder}: {work}."

    def _shortfall(self, study: Study) -> str | None:
        """Why the study cannot be shown."""
        if study.is_left_out:
            return study.caveat
        if study.sequel or not self._has_ended(study) or self._unanalysed([study]):
            return f"the study {study.name} {'was not run' if self._obstacle(study) else 'is not complete'}"
        return None

    def _page(self) -> Page:
        """Also writes and prints the verdicts, so that they come from the same state of the folder as the page."""
        verdicts: list[tuple[Study, Verdict]] = []
        sections, waiting, stopped = [], [], []
        for study in self.studies:
            if shortfall := self._shortfall(study):
                verdicts += [(study, Verdict(claim, {}, UNTESTED, shortfall)) for claim in study.claims]
                if obstacle := self._obstacle(study):
                    stopped.append(f"Not run: {study.name}: {obstacle}. {study.advice}".strip())
                elif study.is_left_out:
                    stopped.append(f"Not run: {study.name}: {shortfall}.")
                elif study.name not in waiting:
                    waiting.append(study.name)
                continue
            results = self.results(study)
            verdicts += [(study, judge(claim, results, study.caveat)) for claim in study.claims]
            notices = [Notice(f"These runs settle no claim: {study.caveat}.")] if study.caveat else []
            figures = [_drawn(figure, results, study.model) for figure in study.figures]
            sections.append(Section(study.title + f": {study.model}" * bool(study.model), [*notices, *figures]))

        every = [replace(verdict, model=study.model) for study, verdict in verdicts]
        entries = [{"study": study.name} | each.as_json() for (study, _), each in zip(verdicts, every, strict=True)]
        record = {"paper": self.name, "scale": self.options.scale, "rule": RULE, "verdicts": entries}
        write_file(self.folder / VERDICTS, json.dumps(record, indent=1, allow_nan=False) + "\n")

        runs = [run for grid in self.runs.values() for run in grid.values() if run.exists]
        warnings = run_warnings(runs) + stopped
        if waiting:
            warnings.append(f"Not complete yet: {', '.join(waiting)}. Run again with --only {','.join(waiting)}.")
        print(short_table(every), *warnings, sep="\n\n")
        opening = Section("Verdicts", [*map(Notice, warnings), RULE, verdict_table(every)])
        subtitle = f"Scale {self.options.scale}: {self.paper.scales[self.options.scale]}"
        return Page(self.paper.title, subtitle, [opening, *sections, *([provenance(runs)] if runs else [])])


def _grids(studies: Sequence[Study]) -> dict[str, list[RunConfig]]:
    """The runs that `studies` need, each once."""
    grids: dict[str, dict[RunConfig, None]] = defaultdict(dict)
    for study in studies:
        for subfolder, configs in study.grids.items():
            grids[subfolder] |= dict.fromkeys(configs)
    return {subfolder: list(configs) for subfolder, configs in grids.items()}


def _placed(studies: Sequence[Study], folder: Path) -> dict[str, dict[RunConfig, Run]]:
    return {subfolder: place(configs, folder / subfolder) for subfolder, configs in _grids(studies).items()}


def _drawn(figure: Callable[[Results], Block], results: Results, model: str) -> Block:
    try:
        block = figure(results)
    except Missing as error:
        return Notice(f"A figure is left out, because {error}.")
    if not (model and isinstance(block, Plot)):
        return block
    block.figure.suptitle(f"{block.figure.get_suptitle()} ({model})")
    return replace(block, name="-".join([block.name, *re.findall(r"\w+", model.lower().removeprefix("the "))]))
