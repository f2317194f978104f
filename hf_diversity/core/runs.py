"""The run folder: every trainer writes it, and reports read nothing else. docs/runs.md describes the format."""

import contextlib
import json
import os
import platform
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import filelock

from hf_diversity.core.files import PARTIAL, write_file
from hf_diversity.core.options import InputError

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 2
RECORD, SCORES, LOCK, ANALYSIS = "run.json", "scores.jsonl", ".lock", "analysis"
LIBRARIES = ("hf-diversity", "torch", "transformers", "accelerate", "numpy", "numba")

Status = Literal["running", "finished", "diverged"]
SplitScores = dict[str, dict[str, float]]  # split -> metric -> value


class Identity(NamedTuple):
    """All that tells one run from another."""

    config: dict[str, Any]
    """Every option that decides the result."""
    defaults: Mapping[str, Any] = {}
    """An option that is newer than a stored run counts as having had its default there."""
    inputs: Mapping[str, str] = {}
    """The digest of what an option names, such as a model's folder."""


@dataclass(frozen=True)
class Run:
    path: Path

    @property
    def exists(self) -> bool:
        return (self.path / RECORD).exists()

    @property
    def record(self) -> dict[str, Any]:
        record = _parsed(self.path / RECORD, (self.path / RECORD).read_bytes())
        if not isinstance(record, dict) or "format_version" not in record:
            raise InputError(f"{self.path / RECORD} was not written by hf_diversity; move it or use another folder")
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.path} has format version {record['format_version']}; upgrade hf_diversity")
        return _from_version_1(record) if record["format_version"] == 1 else record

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
        """The scores so far, by step. A last line that was cut off is left out, for the trainer to redo."""
        path = self.path / SCORES
        if not path.exists():
            return {}
        *whole, last = path.read_bytes().strip().split(b"\n")
        lines = [_parsed(path, line) for line in whole if line.strip()]
        with contextlib.suppress(InputError):
            lines.append(_parsed(path, last))
        return {line["step"]: line["scores"] for line in lines}

    def check(self, identity: Identity, alone: bool = True) -> None:
        """Refuse a folder that holds another run or, if the run needs it `alone`, anybody else's files."""
        found = list(self.path.glob("*"))  # first, since another process may begin this run at any moment
        if self.exists:
            if differences := self.differences(identity):
                remedy = "choose another output_dir"
                remedy += f", or resume it with a recipe's --config {self.path / RECORD}" * (not self.has_ended)
                raise InputError(f"{self.path} holds a different run ({'; '.join(differences[:3])}); {remedy}")
        elif self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file; choose a folder as output_dir")
        elif alone and any(path.suffix != PARTIAL and path.name != LOCK for path in found):
            raise InputError(f"{self.path} is not empty and is no run folder; choose another output_dir")

    def differences(self, identity: Identity) -> list[str]:
        record = self.record
        stored, inputs = {**identity.defaults, **record["config"]}, record["inputs"]
        return [
            f"its {name} is {stored.get(name)!r:.40}, not {value!r:.40}"
            for name, value in identity.config.items()
            if stored.get(name) != value
        ] or [
            f"the content of its {name} has changed"
            for name, digest in identity.inputs.items()
            if inputs.get(name, digest) != digest
        ]

    @contextlib.contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        """Raises `Busy` while another process is writing this run, unless told to `wait`."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / LOCK).acquire(blocking=wait)
        except filelock.Timeout:
            raise Busy(f"another process is training {self.path}; wait for it, or choose another output_dir") from None
        with held:
            yield

    def start(self, identity: Identity, device: str, step: int = 0) -> None:
        """Begin, or go on from `step`. Scores after that step belong to work that is about to be redone."""
        versions = {"python": platform.python_version()} | {name: metadata.version(name) for name in LIBRARIES}
        record = {"config": identity.config, "inputs": dict(identity.inputs), "versions": versions, "device": device}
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
    if isinstance(value, dict):
        return json.dumps(value)
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _parsed(path: Path, content: bytes) -> Any:
    try:
        return json.loads(content)
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}); restore it, or delete its folder to train it again") from None


def _from_version_1(record: dict[str, Any]) -> dict[str, Any]:
    """Spell out what that version had no option for. An option that is still missing was None."""
    config = record["config"]
    added: dict[str, Any] = {"data_seed": config.get("seed", 0)}
    if config.get("task") == "ssdm":
        added["chain_order"] = 1
    if "model_name_or_path" in config:
        added |= {"optim": "adamw", "lora_dropout": 0.0, "load_in_4bit": False, "match": "auto"}
    elif "hidden_size" in config:
        model_type = "bert" if config.get("task") == "classify" else "gpt2"
        added |= {"optim": "adamw", "model_type": model_type, "positions": "absolute", "mlp_ratio": 4.0}
        added["tie_word_embeddings"] = False
    return record | {"format_version": FORMAT_VERSION, "config": added | config, "inputs": {}}
