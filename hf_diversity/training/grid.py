"""From options to a grid of runs and their folders. Nothing here imports torch."""

import itertools
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hf_diversity.core.digests import digest_of
from hf_diversity.core.options import InputError
from hf_diversity.core.runs import Run, find_runs
from hf_diversity.training.config import RunConfig
from hf_diversity.training.presets import run_config
from hf_diversity.training.stages import as_stored

MAX_RUNS = 10_000


def grid(**options: Any) -> list[RunConfig]:
    """One config for each combination. An option whose value is a list is an axis."""
    axes = {name: value if _is_axis(name, value) else [value] for name, value in options.items()}
    for name in (name for name, values in axes.items() if not values):
        raise InputError(f"{name} is an empty list; give it a value or leave it out")
    if (size := math.prod(map(len, axes.values()))) > MAX_RUNS:
        raise InputError(f"the grid has {size:,} runs, and the limit is {MAX_RUNS:,}; split it into several sweeps")
    configs = (run_config(**dict(zip(axes, values, strict=True))) for values in itertools.product(*axes.values()))
    return list(dict.fromkeys(configs))


def check_folder(config: RunConfig, run: Run) -> None:
    """Refuse a folder that holds anything but this run, or this run with fewer steps."""
    run.check(as_stored(config.identity, run))


def place(configs: Sequence[RunConfig], output_dir: Path) -> dict[RunConfig, Run]:
    """A folder for each config: the one in `output_dir` that holds it already, or a new one named after its axes."""
    if Run(output_dir).exists or output_dir.is_file():
        raise InputError(f"{output_dir} is a single run or a file, not a sweep's folder; choose another output_dir")
    found = {run: run.config for run in find_runs(output_dir)}
    stored: dict[str, dict[str, Run]] = {}  # for each set of defaults
    varied, runs = varied_options(configs), {}
    for config in configs:
        if (kind := repr(defaults := config.defaults)) not in stored:
            stored[kind] = {_key(options, defaults): run for run, options in found.items()}
        run = stored[kind].get(_key(config.options, defaults)) or Run(output_dir / run_name(config, varied))
        check_folder(config, run)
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
    names = dict.fromkeys(name for config in configs for name in config.options)
    if all(config.data_seed == config.seed for config in configs):
        names.pop("data_seed", None)
    return [name for name in names if len({repr(config.options.get(name)) for config in configs}) > 1]


def run_name(config: RunConfig, varied: Sequence[str] = ()) -> str:
    """Such as `structure=MC1Pos10,div=0.1,seed=0`. Values that make poor names are replaced by a digest."""
    names = [name for name in dict.fromkeys([*config.task.NAMED_BY, "seed", *varied]) if name in config.options]
    values = [str(config.options[name]).replace(",", "+") for name in names]
    values = [value if re.fullmatch(r"[\w.+-]{1,32}", value) else digest_of(value, 8) for value in values]
    name = ",".join(f"{name}={value}" for name, value in zip(names, values, strict=True))
    return name if len(name) <= 200 else f"{name[:190]},{digest_of(name, 8)}"


def default_output_dir(configs: Sequence[RunConfig], stem: str) -> Path:
    """The same settings find the same folder again, and other settings get their own."""
    keys = sorted(_key(config.options, config.defaults) for config in configs)
    return Path("runs") / f"{stem}-{digest_of(' '.join(keys), 8)}"


def _key(options: Mapping[str, Any], defaults: Mapping[str, Any]) -> str:
    """Defaults are left out, so that a run keeps its key when a later release adds an option."""
    defaults = {**defaults, "task": options.get("task"), "data_seed": options.get("seed")}
    chosen = {name: value for name, value in options.items() if name not in defaults or value != defaults[name]}
    return f"{options.get('task')} {sorted(chosen.items())}"


def _is_axis(name: str, value: Any) -> bool:
    """A mask, chains or slots are lists themselves, so their axis is a list of files."""
    if name in ("exposure", "chains", "slots"):
        return isinstance(value, list) and all(isinstance(each, str | Path) for each in value)
    return isinstance(value, list | tuple | range) and name != "earlier_stages"
