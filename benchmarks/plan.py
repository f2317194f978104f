"""How much accuracy does the recommendation of `plan` lose against the best selection of a full grid?

    python benchmarks/plan.py DATA_FOLDER [--seeds 0 1 2 3] [--settings cogs:1000 scan:400] [--max_steps 500]

`plan` sees all of a dataset, without its true structures. The grid then trains every selection in full, with other
seeds, on the splits of selection.py. A score is the mean of the accuracies on usual rows and on novel structures. The
best selection is the best of noisy means, so the loss is overstated a little. The same command resumes.
"""

import argparse
import contextlib
import io
import json
from pathlib import Path

import numpy as np
import selection

import hf_diversity
from hf_diversity.curation.pilot_tables import STRATEGIES
from hf_diversity.report.table import Table

SETTINGS = ["cogs:1000", "scan:400", "advising:400", "cogs:500", "scan:800", "advising:800"]
PLAN_SEED = 2_000
ARMS = {"random": selection.ARMS["random"]} | {
    f"--balance {balance} --pick {pick}": lambda trial, how=(balance, pick): [
        choice.row for choice in trial.pool.select(trial.budget, *how, trial.seed)
    ]
    for balance, pick in STRATEGIES
}


def remembered(path, compute):
    if not path.exists():
        with contextlib.redirect_stdout(io.StringIO()):
            result = compute()
        path.write_text(json.dumps(result))
    return json.loads(path.read_text())


def measure(name, budget, arguments):
    folder, sizes = arguments.output_dir / f"{name}-{budget}", selection.SIZES.setdefault(("scratch", name), {})
    sizes |= {option: value for option in ("hidden_size", "max_steps") if (value := getattr(arguments, option))}
    training = selection.TRAINING["scratch"] | sizes | {"match": "text", "num_workers": 1, "disable_tqdm": True}
    rows = [{"prompt": each.prompt, "completion": each.completion} for each in selection.load(name, arguments.data)[0]]
    plan = remembered(
        folder / "advice.json",
        lambda: hf_diversity.plan(rows, budget=budget, seed=PLAN_SEED, output_dir=folder, **training).as_json(),
    )
    scores = {arm: [] for arm in ARMS}
    for seed in arguments.seeds:
        trial = selection.Trial(name, seed, arguments)
        trial.budget = budget
        for number, arm in enumerate(ARMS):
            run = arguments.output_dir / f"{name}-{budget}-grid{number}-seed{seed}"
            result = remembered(run / "result.json", lambda given=(trial, arm, "scratch", run): selection.run(*given))
            scores[arm].append((result["usual"] + result["novel"]) / 2)
    means = {arm: np.mean(each) for arm, each in scores.items()}
    print(name, budget, {arm: round(float(mean), 3) for arm, mean in means.items()}, flush=True)
    got, (low, high) = means[plan["selection"]], plan["interval"]
    expected = f"{plan['gain']:+.2f} ({low:+.2f} to {high:+.2f})" + " in loss" * (plan["metric"] == "loss")
    found = f"{got - means['random']:+.3f}", max(means, key=means.get), f"{max(means.values()) - got:.3f}"
    return [name, f"{budget:,}", plan["selection"], str(len(plan["pilots"])), expected, *found]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="The folder that public_data.py describes.")
    parser.add_argument("--settings", nargs="+", default=SETTINGS, help="Each as DATASET:BUDGET.")
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2, 3])
    parser.add_argument("--hidden_size", type=int, help="Default: as in selection.py.")
    parser.add_argument("--max_steps", type=int, help="Of a full run. Default: as in selection.py.")
    parser.add_argument("--output_dir", type=Path, default=Path("runs/plan"))
    arguments = parser.parse_args(namespace=argparse.Namespace(model="scratch"))
    selection.ARMS |= ARMS
    rows = [measure(name, int(budget), arguments) for name, budget in (each.split(":") for each in arguments.settings)]
    header = ["data", "budget", "recommended", "pilots", "expected gain", "gain in the grid", "best", "lost"]
    print(Table(header, rows))


if __name__ == "__main__":
    main()
