"""How much accuracy does the advice of `plan` lose against the best point of a full grid?

    python benchmarks/plan.py [--seeds 3] [any option of a sweep's launch or of a decoder's run]

For each setting, the default pilots give their advice. A denser grid, which holds the pilots' N, is then trained in
full with seeds that no pilot saw. The best point is the best mean of noisy scores, so the loss is overstated a little.
All pilots are one sweep and all full runs another, so that a GPU trains each as a stack.
"""

import tempfile
import time
from pathlib import Path

import numpy as np

from hf_diversity import theory
from hf_diversity.cli.flags import Parser, run_command
from hf_diversity.curation.pilots import PlanOptions, circuit_pilots
from hf_diversity.curation.plan import advise
from hf_diversity.report.table import Table
from hf_diversity.tasks.circuits import TracesTask
from hf_diversity.training import hardware
from hf_diversity.training.config import ALL_BUT_TASKS
from hf_diversity.training.options import SweepLaunch
from hf_diversity.training.sweep import train_grid

SETTINGS = [(1_000, 1), (1_000, 2), (10_000, 1), (10_000, 2)]  # budget and component depth
FRESH_SEED = 1_000


def measure(wishes, training, launch):
    """An `Advice` for each setting, from one sweep."""
    pilots = [
        circuit_pilots(each, training | {"component_depth": depth})
        for each, (_, depth) in zip(wishes, SETTINGS, strict=True)
    ]
    began = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        launch = launch.model_copy(update={"output_dir": launch.output_dir or Path(folder)})
        runs = train_grid([config for each in pilots for config in each.every], launch)
        print(f"{len(runs)} runs of {pilots[0].every[0].max_steps:,} steps took {time.perf_counter() - began:.0f} s")
        return [advise(each, runs, options) for each, options in zip(pilots, wishes, strict=True)]


def denser(advice, depth, training):
    """The pilots' N, and the midpoints between the upper ones, where the choice is closest."""
    finer = PlanOptions(budget=advice.budget, num_pilots=2 * len(advice.counts) - 1)
    between = circuit_pilots(finer, training | {"component_depth": depth}).configs.keys() - set(advice.counts)
    return [*advice.counts, *sorted(between)[-2:]]


def compare(advice, full, depth):
    means = dict(zip(full.counts, full.scores.mean(0), strict=True))
    best, (low, high) = means[full.leader], advice.interval
    by_bound = theory.best_allocation(theory.BoundOptions(budget=advice.budget)).num_structures
    nearest = min(means, key=lambda count: abs(np.log(count / by_bound)))
    print(f"K={advice.budget}, components of depth {depth}")
    for name, each in (("pilots", advice), ("in full", full)):
        print(f"  {name}:", ", ".join(map("N={} {:.3f}".format, each.counts, each.scores.mean(0))))
    return [
        f"{advice.budget:,}",
        str(depth),
        f"{advice.leader} ({low} to {high})" if advice.can_tell else f"cannot tell (leader {advice.leader})",
        f"{full.leader} ({best:.3f})",
        *(f"{best - score:.3f}" for score in (means[advice.leader], means[nearest], means[full.counts[-1]])),
        f"{best - full.scores.mean():.3f}",
    ]


def main():
    parser = Parser(description=__doc__)
    parser.add_flag("seeds", "Fresh seeds at each point of the full grid. Default: 3.")
    parser.add_options("options", [SweepLaunch, TracesTask, *ALL_BUT_TASKS])
    training = {"operators": "+-*"} | parser.read(None)
    launch, num_seeds = SweepLaunch.take(training), training.pop("seeds", 3)
    print("Device:", hardware.device_name(hardware.choose_device(launch.use_cpu)))

    advices = measure([PlanOptions(budget=budget) for budget, _ in SETTINGS], training, launch)
    in_full = {"pilot_share": 1, "seed": FRESH_SEED, "num_seeds": num_seeds}
    grids = [
        PlanOptions(budget=budget, num_structures=denser(advice, depth, training), **in_full)
        for advice, (budget, depth) in zip(advices, SETTINGS, strict=True)
    ]
    fulls = measure(grids, training, launch)
    rows = [compare(advice, full, depth) for advice, full, (_, depth) in zip(advices, fulls, SETTINGS, strict=True)]
    header = ["K", "components", "advice", "best N", "advice loses", "bound loses", "largest N loses", "any N loses"]
    print(Table(header, rows, "Share of whole traces right on novel structures, lost against the best N"))


if __name__ == "__main__":
    run_command(main)
