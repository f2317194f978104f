"""The run folder: every trainer writes it, and reports read nothing else. docs/runs.md describes the format."""

import json
import os
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import filelock

from hf_diversity.core.files import PARTIAL, write_file
from hf_diversity.core.options import InputError, Options

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
RECORD, SCORES, LOCK = "run.json", "scores.jsonl", ".lock"
LIBRARIES = ("hf-diversity", "torch", "transformers", "accelerate", "numpy", "numba")

Status = Literal["running", "finished", "diverged"]
SplitScores = dict[str, dict[str, float]]  # split -> metric -> value


@dataclass(frozen=True)
class Run:
    path: Path

    @property
    def exists(self) -> bool:
        return (self.path / RECORD).exists()

    @property
    def record(self) -> dict[str, Any]:
        (record,) = _read_json(self.path / RECORD)
        if not isinstance(record, dict) or "format_version" not in record:
            raise InputError(f"{self.path / RECORD} was not written by hf_diversity; move it or use another folder")
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.path} has format version {record['format_version']}; upgrade hf_diversity")
        return record

    @property
    def config(self) -> dict[str, Any]:
        return self.record["config"]

    @property
    def status(self) -> Status | None:
        return self.record["status"] if self.exists else None

    @property
    def has_ended(self) -> bool:
        return self.status in ("finished", "diverged")

    @property
    def scores(self) -> dict[int, SplitScores]:
        """The scores so far, by step."""
        path = self.path / SCORES
        return {line["step"]: line["scores"] for line in _read_json(path, lines=True)} if path.exists() else {}

    def check(self, config: Options, alone: bool = True) -> None:
        """Refuse a folder that holds another run or, if the run needs it `alone`, anybody else's files."""
        found = list(self.path.glob("*"))  # first, since another process may begin this run at any moment
        if self.exists:
            if differences := self.differences(config):
                raise InputError(
                    f"{self.path} holds a different run ({'; '.join(differences[:3])}); choose another output_dir"
                )
        elif self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file; choose a folder as output_dir")
        elif alone and any(path.suffix != PARTIAL and path.name != LOCK for path in found):
            raise InputError(f"{self.path} is not empty and is no run folder; choose another output_dir")

    def differences(self, config: Options) -> list[str]:
        """An option that is newer than the stored run counts as having had its default there."""
        stored, defaults = self.config, {name: field.default for name, field in type(config).model_fields.items()}
        return [
            f"its {name} is {before!r:.40}, not {value!r:.40}"
            for name, value in config.model_dump(mode="json").items()
            if (before := stored.get(name, defaults[name])) != value
        ]

    @contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        """Raises `Busy` while another process is writing this run, unless told to `wait`."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / LOCK).acquire(blocking=wait)
        except filelock.Timeout:
            raise Busy(f"another process is training {self.path}; wait for it, or choose another output_dir") from None
        with held:
            yield

    def start(self, config: Options, device: str, step: int = 0) -> None:
        """Begin, or go on from `step`. Scores after that step belong to work that is about to be redone."""
        versions = {"python": platform.python_version()} | {name: metadata.version(name) for name in LIBRARIES}
        record = {"config": config.model_dump(mode="json"), "versions": versions, "device": device}
        self._write_record({"format_version": FORMAT_VERSION, "status": "running", **record})
        self._write_scores({earlier: scores for earlier, scores in self.scores.items() if earlier <= step})

    def add_scores(self, step: int, scores: SplitScores) -> None:
        self._write_scores(self.scores | {step: scores})

    def end(self, status: Status, step: int) -> None:
        self._write_record(self.record | {"status": status, "step": step})

    def _write_record(self, record: dict[str, Any]) -> None:
        write_file(self.path / RECORD, json.dumps(record, indent=1) + "\n")

    def _write_scores(self, by_step: Mapping[int, SplitScores]) -> None:
        lines = (json.dumps({"step": step, "scores": scores}) + "\n" for step, scores in by_step.items())
        write_file(self.path / SCORES, "".join(lines))


class Busy(InputError):
    """Another process holds a run's lock."""


def find_runs(folder: str | Path) -> list[Run]:
    """The runs in or below `folder`. Unlike `rglob`, `walk` does not mind another process removing a checkpoint."""
    return [Run(path) for path in sorted(Path(parent) for parent, _, names in os.walk(folder) if RECORD in names)]


def require_runs(folder: str | Path) -> list[Run]:
    """As `find_runs`, for a folder that the user has named."""
    if runs := find_runs(folder):
        return runs
    raise InputError(f"there is no run in {folder}; give the output_dir of a recipe or a sweep")


def load_results(folder: str | Path) -> "pd.DataFrame":
    """The scores of all runs in or below `folder`: the config's columns, then run, step, split, metric and value."""
    runs = require_runs(folder)
    import pandas as pd

    names = [run.path.relative_to(folder).as_posix() for run in runs]
    configs = pd.DataFrame([{option: _hashable(value) for option, value in run.config.items()} for run in runs])
    scores = [
        (name, step, split, metric, value)
        for name, run in zip(names, runs, strict=True)
        for step, splits in run.scores.items()
        for split, metrics in splits.items()
        for metric, value in metrics.items()
    ]
    return configs.assign(run=names).merge(pd.DataFrame(scores, columns=["run", "step", "split", "metric", "value"]))


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _read_json(path: Path, lines: bool = False) -> list[Any]:
    content = path.read_bytes()
    try:
        return [
            json.loads(part) for part in (content.splitlines() if lines else [content]) if not lines or part.strip()
        ]
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}); restore it, or delete its folder to train it again") from None
