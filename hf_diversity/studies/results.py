"""A study's runs as its claims and figures see them, and the analyses that are kept beside each run."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from hf_diversity.core.files import write_file
from hf_diversity.core.runs import ANALYSIS, Run
from hf_diversity.report.settings import Curves, Setting, settings_of
from hf_diversity.training.config import RunConfig


class Missing(LookupError):
    """A measurement needs a run that this scale does not have, or that diverged."""


@dataclass(frozen=True)
class Analysis:
    """A measurement of one finished run. Its result is stored, so later reports need neither weights nor a GPU."""

    name: str
    compute: Callable[..., Any]
    """Takes the run, `use_cpu` and the options, and returns what JSON can hold."""
    seconds: float
    """A rough cost for one run on two cores."""
    options: Mapping[str, int] = field(default_factory=dict)

    def path(self, run: Run) -> Path:
        stem = ",".join([self.name, *(f"{name}={value}" for name, value in self.options.items())])
        return run.path / ANALYSIS / f"{stem}.json"

    def is_stored(self, run: Run) -> bool:
        return self.path(run).exists()

    def store(self, run: Run, use_cpu: bool) -> None:
        self.path(run).parent.mkdir(exist_ok=True)
        with filelock.FileLock(self.path(run).with_name(f".{self.name}.lock")):
            if not self.is_stored(run):
                write_file(self.path(run), json.dumps(self.compute(run, use_cpu, **self.options)))

    def load(self, run: Run) -> Any:
        return json.loads(self.path(run).read_bytes())


@dataclass(frozen=True, eq=False)
class Results:
    """Settings are picked by their options, as in `results.final("test_ood", "acc_fact", div=0.1)`."""

    planned: Mapping[RunConfig, Run]
    analyses: Mapping[str, Analysis] = field(default_factory=dict)

    @cached_property
    def finished(self) -> list[Run]:
        return [run for run in self.planned.values() if run.status == "finished"]

    @cached_property
    def by_seed(self) -> dict[int, "Results"]:
        return {
            seed: Results({config: run for config, run in self.planned.items() if config.seed == seed}, self.analyses)
            for seed in self.values("seed")
        }

    def values(self, option: str, **where: Any) -> list[Any]:
        """The values of `option` that were planned, in order."""
        options = (config.options for config in self.planned)
        return sorted({each[option] for each in options if where.items() <= each.items()})

    def select(self, **where: Any) -> list[Setting]:
        """The settings that have a finished run, in the order of the grid."""
        return [setting for setting in self._settings if where.items() <= setting.options.items()]

    def one(self, **where: Any) -> Setting:
        if not (settings := self.select(**where)):
            raise Missing(f"no finished run has {', '.join(f'{name}={value}' for name, value in where.items())}")
        (setting,) = settings
        return setting

    def curves(self, split: str, metric: str, **where: Any) -> Curves:
        return self.one(**where).curves(split, metric)

    def final(self, split: str, metric: str, **where: Any) -> float:
        return float(self.curves(split, metric, **where).final.mean())

    def average(self, split: str, metric: str, **where: Any) -> float:
        """The mean over training, with every step weighing the same. Of two accuracies, the faster has the higher."""
        curves = self.curves(split, metric, **where)
        return float(np.trapezoid(curves.values.mean(0), curves.steps) / np.ptp(curves.steps))

    def analysed(self, name: str, setting: Setting) -> list[Any]:
        """An analysis's result for each seed of `setting`."""
        return [self.analyses[name].load(run) for run in setting.runs]

    @cached_property
    def _settings(self) -> list[Setting]:
        return settings_of(self.finished)
