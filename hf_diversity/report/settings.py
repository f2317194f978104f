"""Runs, grouped so that only seeds are ever averaged.

A `Setting` is the runs whose configs are equal but for the seed. A `Comparison` is the settings of one task, laid out
along one axis: settings that differ in anything else are in different series.
"""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from hf_diversity.core.runs import Run, SplitScores
from hf_diversity.data.folders import TRAIN
from hf_diversity.tasks.descriptions import BOOKKEEPING, SPLIT_NAMES, Config, Description, description_of

SEEDS = ("seed", "data_seed", "training_seed")
COPY = "copy"  # the made-up option that keeps apart runs with equal configs and equal seeds


@dataclass(frozen=True)
class Curves:
    """One score over training, a row per seed. NaN where it was not recorded."""

    steps: Int[np.ndarray, " step"]
    values: Float[np.ndarray, "seed step"]

    @property
    def final(self) -> Float[np.ndarray, " seed"]:
        return self.values[:, -1]

    def nearest(self, share: float) -> int:
        """The index of the evaluation that is closest to this share of the run."""
        return int(np.abs(self.steps - share * self.steps[-1]).argmin())


@dataclass(frozen=True, eq=False)
class Setting:
    options: Config
    runs: Sequence[Run]
    """The runs that count, by seed: the finished ones, or else those that have come as far as a score."""
    histories: Sequence[Mapping[int, SplitScores]]

    @cached_property
    def steps(self) -> list[int]:
        """The steps at which every seed was scored."""
        return sorted(set.intersection(*map(set, self.histories)))

    @cached_property
    def scored(self) -> dict[str, list[str]]:
        """The metrics of each split."""
        found: dict[str, dict[str, float]] = defaultdict(dict)
        for history in self.histories:
            for step in self.steps:
                for split, scores in history[step].items():
                    found[split] |= scores
        return {split: list(scores) for split, scores in found.items()}

    def has(self, split: str, metric: str) -> bool:
        return metric in self.scored.get(split, ())

    def curves(self, split: str, metric: str) -> Curves:
        values = [[run[step].get(split, {}).get(metric, np.nan) for step in self.steps] for run in self.histories]
        return Curves(np.array(self.steps), np.array(values, dtype=float))

    def final(self, split: str, metric: str) -> Float[np.ndarray, " seed"]:
        return self.curves(split, metric).final


@dataclass(frozen=True, eq=False)
class Comparison:
    task: Description
    settings: Sequence[Setting]

    @cached_property
    def varied(self) -> list[str]:
        return varied_options([setting.options for setting in self.settings], first=self.task.named_by)

    @cached_property
    def axis(self) -> str:
        """The task's own axis, unless that is fixed and something else varies."""
        if self.task.axis in self.varied or not self.varied:
            return self.task.axis
        return self.telling(self.varied)[-1]

    @property
    def axis_label(self) -> str:
        return self.task.axis_label if self.axis == self.task.axis else self.axis

    @cached_property
    def series_options(self) -> list[str]:
        """The options that name a series. Those that only follow from them are left out."""
        if self.axis != self.task.axis:
            return self.telling(self.varied)[:-1]
        return self.telling([name for name in self.varied if name not in (self.axis, *self.task.follows_axis)])

    @cached_property
    def series(self) -> dict[str, list[Setting]]:
        """By name, each in the order of the axis."""
        names, series = self.series_options, defaultdict(list)
        for setting in self.ordered([*names, self.axis]):
            series[self.describe(setting, names)].append(setting)
        return dict(series)

    @cached_property
    def splits(self) -> list[str]:
        """Whole splits, ID first, and then the groups of facts in them. The training loss alone makes no split."""
        scored = [pair for setting in self.settings for pair in setting.scored.items()]
        found = dict.fromkeys(split for split, names in scored if (split, names) != (TRAIN, ["loss"]))
        ordered = dict.fromkeys([*(split for split in SPLIT_NAMES if split in found), *found])
        return sorted(ordered, key=lambda split: "/" in split)

    @property
    def whole_splits(self) -> list[str]:
        return [split for split in self.splits if "/" not in split]

    @cached_property
    def metrics(self) -> list[str]:
        found = dict.fromkeys(
            name for setting in self.settings for split in self.splits for name in setting.scored.get(split, ())
        )
        own = [name for name in found if name not in self.task.metrics and not name.startswith(BOOKKEEPING)]
        described = [name for name in self.task.metrics if name in found]
        return own + described if self.task.is_open or not described else described

    @property
    def main_metrics(self) -> list[str]:
        """A task's own metrics lead and, where the references are free prose, the loss."""
        is_prose = any(setting.has(split, "open_ended") for setting in self.settings for split in self.splits)
        own = [name for name in self.metrics if name not in self.task.metrics][:3]
        main = [*own, *["loss"] * is_prose, *self.task.main_metrics]
        return [name for name in dict.fromkeys(main) if name in self.metrics] or self.metrics[:3]

    def describe(self, setting: Setting, names: Iterable[str]) -> str:
        """Such as `MC10Pos10, DIV 0.1, num_layers 4`."""
        short = dict.fromkeys(self.task.named_by, "") | {self.task.axis: self.task.axis_name}
        return ", ".join(f"{short.get(name, name)} {show(setting.options.get(name))}".strip() for name in names if name)

    def ordered(self, names: Sequence[str]) -> list[Setting]:
        return sorted(self.settings, key=lambda each: _order(each.options, names))

    def telling(self, names: Sequence[str]) -> list[str]:
        """Those of `names` that tell apart settings which the ones before them do not."""
        telling: list[str] = []
        for name in names:
            before, after = (
                {_identity([setting.options.get(each) for each in chosen]) for setting in self.settings}
                for chosen in (telling, [*telling, name])
            )
            if len(after) > len(before):
                telling.append(name)
        return telling


def settings_of(runs: Iterable[Run]) -> list[Setting]:
    """A run without scores is in no setting, and neither is an unfinished or diverged one beside a finished one."""
    groups = defaultdict(list)
    copies: Counter[str] = Counter()
    for run in runs:
        if run.exists and (history := run.scores):
            record = run.record
            copies[_identity(record["config"])] += 1
            options = record["config"] | {COPY: copies[_identity(record["config"])]}
            seed = options.get("seed", 0)
            options = {name: value for name, value in options.items() if name not in SEEDS}
            groups[_identity(options)].append((seed, record["status"], run, history, options))
    settings = []
    for group in groups.values():
        best = next(
            status for status in ("finished", "running", "diverged") if any(each[1] == status for each in group)
        )
        kept = sorted((each for each in group if each[1] == best), key=lambda each: each[0])
        _, _, members, histories, (options, *_) = zip(*kept, strict=True)
        together = Setting(options, members, histories)
        apart = [Setting(options | {"seed": seed}, [run], [history]) for seed, _, run, history, _ in kept]
        settings += [together] if together.steps else apart
    return [setting for setting in settings if setting.scored]


def comparisons_of(runs: Iterable[Run]) -> list[Comparison]:
    """One for each task."""
    by_task = defaultdict(list)
    for setting in settings_of(runs):
        by_task[str(setting.options.get("task"))].append(setting)
    return [Comparison(description_of(settings[0].options), settings) for settings in by_task.values()]


def varied_options(configs: Sequence[Config], first: Sequence[str] = ()) -> list[str]:
    names = dict.fromkeys([*first, *(name for config in configs for name in config)])
    return [name for name in names if len({_identity(config.get(name)) for config in configs}) > 1]


def show(value: Any) -> str:
    """An option's value in few characters. Values that differ stay different."""
    if isinstance(value, float) and float(short := f"{value:g}") == value:
        return short
    text = "none" if value is None else str(value)
    if len(text) <= 32:
        return text
    digest = hashlib.sha256(text.encode()).hexdigest()[:6]
    return f"…{text[-20:]} #{digest}" if isinstance(value, str) else f"#{digest}"


def _identity(value: Any) -> str:
    """An option that a stored run lacks equals None."""
    if isinstance(value, dict):
        value = {name: each for name, each in value.items() if each is not None}
    return json.dumps(value, sort_keys=True)


def _order(options: Config, names: Iterable[str]) -> list[tuple[bool, float, str]]:
    values = [options.get(name) for name in names]
    return [(True, each, "") if isinstance(each, int | float) else (False, 0, show(each)) for each in values]
