"""How much accuracy does the recommendation of `plan` lose against the best selection of a full grid?

    python benchmarks/plan.py DATA_FOLDER [--seeds 0 1 2 3] [--settings cogs:1000 scan:400]

`plan` sees all of a dataset, without its true structures. The grid is a random sample and each balance of 0, 0.5 and 1
with either pick. It is trained with other seeds, on the splits of selection.py, whose runs it shares. A score is the
mean of the accuracies on usual rows and on novel structures. The best selection is the best of noisy means, so the
loss is overstated a little. The same command resumes.
"""

import time
from functools import partial
from statistics import mean

import selection

import hf_diversity
from hf_diversity.report.table import Table

SETTINGS = [*selection.SETTINGS, "cogs:500", "scan:800", "advising:800"]
ARMS = {"random": "random"} | selection.GRID
PLAN_SEED = 2_000
HEADER = ["setting", "recommended", "expected gain", "gain in the grid", "best", "lost", "pilots", "cost"]


def advise(trial, folder):
    options = selection.TRAINING[trial.model] | selection.QUIETLY | {"seed": PLAN_SEED, "output_dir": folder}
    start, rows = time.process_time(), trial.records(range(len(trial.examples)))
    return hf_diversity.plan(rows, budget=trial.budget, **options).as_json() | {"seconds": time.process_time() - start}


def measure(setting, arguments):
    trials = [selection.Trial(setting, seed, arguments) for seed in arguments.seeds]
    folder = arguments.output_dir / f"plan-{arguments.model}-{trials[0].name}-{trials[0].budget}"
    plan = selection.remembered(folder / "advice.json", partial(advise, trials[0], folder))
    grid = {flags: [selection.result_of(trial, arm) for trial in trials] for flags, arm in ARMS.items()}
    means = {flags: mean((run["usual"] + run["novel"]) / 2 for run in runs) for flags, runs in grid.items()}
    got, best, (low, high) = means[plan["selection"]], max(means, key=means.get), plan["interval"]
    expected = f"{plan['gain']:+.2f} ({low:+.2f} to {high:+.2f})" + " in loss" * (plan["metric"] == "loss")
    share = plan["seconds"] / sum(run["seconds"] for runs in grid.values() for run in runs)
    found = f"{got - means['random']:+.3f}", best, f"{means[best] - got:.3f}"
    cost = str(len(plan["pilots"])), f"{plan['seconds']:.0f} s, {share:.0%} of the grid"
    return [setting, plan["selection"], expected, *found, *cost]


def main():
    arguments = selection.new_parser(__doc__, SETTINGS).parse_args()
    print(Table(HEADER, [measure(setting, arguments) for setting in arguments.settings]))


if __name__ == "__main__":
    main()
