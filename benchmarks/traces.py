"""Does every run of the `traces` preset learn, and in how much processor time? 30 runs, one after another.

    OMP_NUM_THREADS=1 python benchmarks/traces.py [--seed 4 5 6] [any option of a sweep]

A run's time includes its data, its evaluations and its checkpoints, and leaves out the imports.
"""

import tempfile
import time
from pathlib import Path

from hf_diversity import load_results
from hf_diversity.cli.flags import Parser
from hf_diversity.tasks.registry import TASKS
from hf_diversity.training.config import ALL_BUT_TASKS
from hf_diversity.training.grid import grid
from hf_diversity.training.options import SweepLaunch
from hf_diversity.training.sweep import train_grid

GRID = {
    "preset": "traces",
    "operators": "+-*",
    "budget": 10_000,
    "seed": [4, 5, 6],
    "component_depth": [1, 2],
    "num_structures": [10, 25, 100, 250, 1_000],
}
LEARNED = 0.95


def main():
    parser = Parser(description=__doc__)
    parser.add_options("the runs", [*ALL_BUT_TASKS, TASKS["traces"]], nargs="*")
    configs, seconds = grid(**GRID | parser.read(None)), []
    with tempfile.TemporaryDirectory() as folder:
        for index, config in enumerate(configs):
            began, own = time.process_time(), Path(folder, str(index))
            (run,) = train_grid([config], SweepLaunch(output_dir=own, use_cpu=True, disable_tqdm=True)).values()
            seconds.append(time.process_time() - began)
            last = {split: values.get("acc_trace") for split, values in run.scores[max(run.scores)].items()}
            where = ", ".join(f"{name} {config.options[name]}" for name in list(GRID)[3:])
            print(f"{where}: seen {last['test_id']:.3f}, novel {last['test_ood']:.3f}, {seconds[-1]:.0f} s", flush=True)
        scores = load_results(folder).query("metric == 'acc_trace'")

    seen, last = scores.query("split == 'test_id'"), scores.step.max()
    print("\nThe least score on seen structures, by step:", seen.groupby("step").value.min().round(3).to_dict())
    print(f"{(seen[seen.step == last].value >= LEARNED).sum()} of {len(configs)} runs end at {LEARNED} or more")
    print(f"A run takes {sum(seconds) / len(seconds):.0f} s on average, and at most {max(seconds):.0f} s\n")
    final = scores[scores.step == last].groupby(["split", "component_depth", "num_structures"]).value
    print(final.agg(["mean", "min", "max"]).round(3))


if __name__ == "__main__":
    main()
