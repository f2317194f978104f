"""From options to run configs and their folders: presets, axes and names. Nothing here imports torch."""

import hashlib
import itertools
import math
import os
import re
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from hf_diversity.core.options import InputError, unknown
from hf_diversity.core.runs import Run, find_runs
from hf_diversity.training.circuit_options import ClassifyRun, TraceRun
from hf_diversity.training.finetuning.options import FINETUNE_TASKS, implied_task
from hf_diversity.training.options import RunConfig, SSDMRun

TASKS: dict[str, type[RunConfig]] = {"ssdm": SSDMRun, "traces": TraceRun, "classify": ClassifyRun, **FINETUNE_TASKS}
MAX_RUNS = 10_000
PRESETS = {path.name.removesuffix(".yaml"): path for path in (resources.files("hf_diversity") / "presets").iterdir()}


def run_config(preset: str = "quick", **options: Any) -> RunConfig:
    """The config of one run: a preset, with `options` on top."""
    if (preset := str(preset).lower()) not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    start = _preset(preset)
    task = str(options.get("task") or implied_task(options, start["task"]))
    if task not in TASKS:
        raise unknown("task", task, TASKS)
    if task != start["task"] and preset in (kind.PRESET for kind in TASKS.values()) and TASKS[task].PRESET:
        start = _preset(TASKS[task].PRESET)  # one task's default preset gives way to another's
    for name in options.keys() - TASKS[task].model_fields.keys():
        if owners := [other for other, kind in TASKS.items() if name in kind.model_fields]:
            raise InputError(f"{name} belongs to task {' or '.join(owners)}, not {task}; set task, or leave it out")
    if task in FINETUNE_TASKS:
        start = FINETUNE_TASKS[task].fit_preset(start, options)
    if "num_train_epochs" in options:
        start.pop("max_steps", None)
    return TASKS[task](**start | options)


def grid(**options: Any) -> list[RunConfig]:
    """One config for each combination. An option whose value is a list is an axis."""
    axes = {name: value if _is_axis(name, value) else [value] for name, value in options.items()}
    for name in (name for name, values in axes.items() if not values):
        raise InputError(f"{name} is an empty list; give it a value or leave it out")
    if (size := math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise InputError(f"the grid has {size:,} runs, and the limit is {MAX_RUNS:,}; split it into several sweeps")
    configs = (run_config(**dict(zip(axes, values, strict=True))) for values in itertools.product(*axes.values()))
    return list(dict.fromkeys(configs))


def place(configs: Sequence[RunConfig], output_dir: Path) -> dict[RunConfig, Run]:
    """A folder for each config: the one in `output_dir` that holds it already, or a new one named after its axes."""
    if Run(output_dir).exists or output_dir.is_file():
        raise InputError(f"{output_dir} is a single run or a file, not a sweep's folder; choose another output_dir")
    stored = {_identity(run.config): run for run in find_runs(output_dir)}
    varied = varied_options(configs)
    runs = {}
    for config in configs:
        run = stored.get(_identity(config.model_dump(mode="json"))) or Run(output_dir / run_name(config, varied))
        run.check(config)
        runs[config] = run
    return runs


def my_share(configs: Sequence[RunConfig], shard: str | None) -> Sequence[RunConfig]:
    """The runs of shard `i/n`, and among those the ones of this process under `accelerate launch`."""
    match = re.fullmatch(r"(\d+)/(\d+)", shard or "0/1")
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"shard={shard!r} is no share; use i/n with i from 0 to n - 1, such as 0/4")
    rank, num_processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    return configs[int(match[1]) :: int(match[2])][rank::num_processes]


def varied_options(configs: Sequence[RunConfig]) -> list[str]:
    names = dict.fromkeys(name for config in configs for name, _ in config)
    return [name for name in names if len({getattr(config, name, None) for config in configs}) > 1]


def run_name(config: RunConfig, varied: Sequence[str] = ()) -> str:
    """Such as `structure=MC1Pos10,div=0.1,seed=0`. Values that make poor names are replaced by a digest."""
    names = [name for name in dict.fromkeys([*config.NAMED_BY, *varied]) if hasattr(config, name)]
    values = [str(getattr(config, name)).replace(",", "+") for name in names]
    values = [value if re.fullmatch(r"[\w.+-]{1,32}", value) else digest(value) for value in values]
    name = ",".join(f"{name}={value}" for name, value in zip(names, values, strict=True))
    return name if len(name) <= 200 else f"{name[:190]},{digest(name)}"


def default_output_dir(configs: Sequence[RunConfig], stem: str) -> Path:
    """The same settings find the same folder again, and other settings get their own."""
    return (
        Path("runs") / f"{stem}-{digest(' '.join(sorted(_identity(each.model_dump(mode='json')) for each in configs)))}"
    )


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _identity(config: Mapping[str, Any]) -> str:
    """Defaults are left out, so that a run keeps its identity when a later release adds an option."""
    fields = TASKS[config["task"]].model_fields if config.get("task") in TASKS else {}
    chosen = {name: value for name, value in config.items() if name not in fields or value != fields[name].default}
    return f"{config.get('task')} {sorted(chosen.items())}"


def _is_axis(name: str, value: Any) -> bool:
    """A mask, chains or slots are lists themselves, so their axis is a list of files."""
    if name in ("exposure", "chains", "slots"):
        return isinstance(value, list) and all(isinstance(each, str | Path) for each in value)
    return isinstance(value, list | tuple | range)


def _preset(name: str) -> dict[str, Any]:
    return yaml.safe_load(PRESETS[name].read_bytes())
