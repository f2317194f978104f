"""Runs that go on from others: a child of `init_from`, and a run whose `max_steps` is raised."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hf_diversity.core.options import InputError, is_same
from hf_diversity.core.runs import Identity, Run, find_runs


def parent_of(init_from: Path, options: Mapping[str, Any]) -> Path:
    """In a sweep's folder, the run with the child's seed. If there are several, the child's options choose."""
    if Run(init_from).exists or not (runs := find_runs(init_from)):
        return init_from
    seed = str(options.get("seed", 0))
    configs = {run.path: config for run in runs if str((config := run.config).get("seed")) == seed}
    if not configs:
        raise InputError(f"init_from={init_from} has no run with seed={seed}; train one, or name a single run")
    first = next(iter(configs.values()))
    varied = [name for name in first if any(config.get(name) != first[name] for config in configs.values())]
    alike = [
        path
        for path, config in configs.items()
        if all(is_same(config.get(name), options[name]) for name in varied if name in options)
    ]
    if len(alike) != 1:
        raise InputError(
            f"init_from={init_from} has {len(configs)} runs with seed={seed}, which differ in {', '.join(varied)}; "
            "give this run the values of one of them, or name a folder with one run for each seed"
        )
    return alike[0]


def as_stored(identity: Identity, run: Run) -> Identity:
    """`identity` with the stored run's `max_steps`, if the run may simply go on from there."""
    if (
        not run.exists
        or run.status == "diverged"
        or (steps := run.config.get("max_steps", 0)) >= identity.config["max_steps"]
    ):
        return identity
    shorter = identity._replace(config=identity.config | {"max_steps": steps})
    if run.differences(shorter):
        return identity
    if (schedule := identity.config["lr_scheduler_type"]) != "constant":
        reason = f"its {schedule} schedule ends at that step, so a longer run takes other steps from the start"
    elif run.status == "finished" and not (run.path / "optimizer.pt").exists():
        reason = "it has no optimizer.pt, which the next step needs"
    else:
        return shorter
    raise InputError(
        f"{run.path} has max_steps={steps} and cannot go on: {reason}; choose another output_dir for the longer run"
    )
