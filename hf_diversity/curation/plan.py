"""How should a budget be split? Train short pilots at several N, and compare them on held-out rows.

The folder holds the pilots' run folders, `report.html`, `figures/` and `plan.json`; for a table, also `data/`.
"""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hf_diversity.core.files import write_file
from hf_diversity.core.options import InputError
from hf_diversity.core.runs import Run
from hf_diversity.curation.advice import Advice
from hf_diversity.curation.options import SelectOptions
from hf_diversity.curation.pilot_tables import TablePilots
from hf_diversity.curation.pilots import SET_BY_PLAN, Pilots, PlanOptions, circuit_pilots
from hf_diversity.curation.structures import StructureFunction
from hf_diversity.data.tables import Source
from hf_diversity.training.config import RunConfig
from hf_diversity.training.grid import default_output_dir
from hf_diversity.training.options import SweepLaunch

RUNS, RESULT = "pilots", "plan.json"


def plan(source: "Source | None" = None, *, structure: StructureFunction | None = None, **options: Any) -> Advice:
    """Advice for your own rows in `source`, or else for synthetic circuits.

    The options are those of `hf-diversity plan`. Called again, it trains only the pilots that are missing.
    """
    if "budget" not in options:
        raise InputError("budget is missing; give the number of training rows that you can afford, such as 2000")
    for name in options.keys() & SET_BY_PLAN:
        raise InputError(f"{name} is set for each pilot; give your rows as source, and the N to try as num_structures")
    if "model" in options:
        options["model_name_or_path"] = options.pop("model")
    launch, wishes = SweepLaunch.take(options), PlanOptions.take(options)
    if source is None:
        for name in options.keys() & SelectOptions.model_fields.keys():
            raise InputError(f"{name} is for your own rows; give their file first, or leave it out")
        pilots = circuit_pilots(wishes, options)
        folder = launch.output_dir or default_output_dir(pilots.every, "plan")
    else:
        table = TablePilots(source, wishes, options, structure)
        folder = launch.output_dir or Path("runs") / f"plan-{table.identity[:8]}"
        pilots = table.write(folder)
    wishes.metric_for(pilots.every[0])  # a misspelt one is refused before any training

    from hf_diversity.curation.plan_page import write_plan_page
    from hf_diversity.training.sweep import train_grid

    runs = train_grid(pilots.every, launch.model_copy(update={"output_dir": folder / RUNS}))
    advice = advise(pilots, runs, wishes)
    advice = dataclasses.replace(advice, report=write_plan_page(folder, advice, pilots, list(runs.values())))
    write_file(folder / RESULT, json.dumps(advice.as_json(), indent=1) + "\n")
    return advice


def advise(pilots: Pilots, runs: Mapping[RunConfig, Run], options: PlanOptions) -> Advice:
    """A seed in which a pilot diverged is left out at every N, so that the rest stay paired."""
    if waiting := sum(not runs[config].has_ended for config in pilots.every):
        raise InputError(f"{waiting} pilots are left to other processes; run this again once they have ended")
    metric = options.metric_for(pilots.every[0])
    scores = [
        [runs[config].scores[config.max_steps][pilots.split][metric] for config in paired]
        for paired in zip(*pilots.configs.values(), strict=True)
        if all(runs[config].status == "finished" for config in paired)
    ]
    if len(scores) < 2:
        raise InputError(
            f"pilots diverged in {options.num_seeds - len(scores)} of {options.num_seeds} seeds, at "
            f"learning_rate={pilots.every[0].learning_rate:g}; lower it"
        )
    return Advice(options.budget, metric, list(pilots.configs), np.array(scores), options.confidence)
