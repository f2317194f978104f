"""How should a budget be spent? Train short pilots, and compare them on held-out rows.

The folder holds the pilots' run folders, `report.html`, `figures/` and `plan.json`; for a table, also the pilots' rows
and the selected file.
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
from hf_diversity.curation.recommendation import Recommendation
from hf_diversity.data.tables import Source, check_output
from hf_diversity.training.config import RunConfig
from hf_diversity.training.grid import default_output_dir
from hf_diversity.training.options import SweepLaunch

RUNS, RESULT = "pilots", "plan.json"


def plan(source: "Source | None" = None, test: "Source | None" = None, **options: Any) -> Advice | Recommendation:
    """Race selections of your own rows in `source`, or else compare numbers of structures on synthetic circuits.

    The options are those of `hf-diversity plan`. Called again, it trains only the pilots that are missing.
    """
    if "budget" not in options:
        raise InputError("budget is missing; give the number of training rows that you can afford, such as 2000")
    for name in options.keys() & SET_BY_PLAN:
        raise InputError(f"{name} is set for each pilot; give your rows as source, and the N to try as num_structures")
    if "model" in options:
        options["model_name_or_path"] = options.pop("model")
    launch, wishes = SweepLaunch.take(options), PlanOptions.take(options)
    found: Advice | Recommendation
    if source is None:
        found, folder = _on_circuits(launch, wishes, options | ({} if test is None else {"test": test}))
    else:
        found, folder = _on_table(source, options.pop("test_dataset", test), launch, wishes, options)
    write_file(folder / RESULT, json.dumps(found.as_json(), indent=1) + "\n")
    return found


def _on_table(
    source: Source, test: "Source | None", launch: SweepLaunch, wishes: PlanOptions, options: dict[str, Any]
) -> tuple[Recommendation, Path]:
    output, overwrite = options.pop("output", None), options.pop("overwrite", False)
    if "num_pilots" in wishes.model_fields_set:
        raise InputError("num_pilots is for circuits; for your own rows, name the N to try as num_structures")
    wishes.metric_for("table")
    table = TablePilots(source, test, wishes, options)
    table.check_budgets()
    folder = launch.output_dir or Path("runs") / f"plan-{table.identity}"
    suffix = Path(str(source)).suffix if isinstance(source, str | Path) else ""
    own = folder / f"selected{suffix if suffix in ('.json', '.csv', '.tsv', '.parquet') else '.jsonl'}"
    is_own = not output and (folder / RESULT).exists()  # then the file is this plan's earlier result
    output = Path(output or own).expanduser()
    check_output(output, overwrite or (folder / RESULT).exists(), source, test, table.selecting.variants)
    from hf_diversity.curation.plan_table import Racer

    return Racer(table, launch, folder).recommend(output, overwrite or is_own), folder


def _on_circuits(launch: SweepLaunch, wishes: PlanOptions, options: dict[str, Any]) -> tuple[Advice, Path]:
    for name in [
        *options.keys() & {*SelectOptions.model_fields, "test", "output"},
        *["other_budgets"] * bool(wishes.other_budgets),
    ]:
        raise InputError(f"{name} is for your own rows; give their file first, or leave it out")
    pilots = circuit_pilots(wishes, options)
    folder = launch.output_dir or default_output_dir(pilots.every, "plan")
    wishes.metric_for(pilots.every[0].options["task"])  # a misspelt one is refused before any training

    from hf_diversity.curation.plan_page import write_plan_page
    from hf_diversity.training.sweep import train_grid

    runs = train_grid(pilots.every, launch.model_copy(update={"output_dir": folder / RUNS}))
    advice = advise(pilots, runs, wishes)
    return dataclasses.replace(advice, report=write_plan_page(folder, advice, pilots, list(runs.values()))), folder


def advise(pilots: Pilots, runs: Mapping[RunConfig, Run], options: PlanOptions) -> Advice:
    """A seed in which a pilot diverged is left out at every N, so that the rest stay paired."""
    if waiting := sum(not runs[config].has_ended for config in pilots.every):
        raise InputError(f"{waiting} pilots are left to other processes; run this again once they have ended")
    metric = options.metric_for(pilots.every[0].options["task"])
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
