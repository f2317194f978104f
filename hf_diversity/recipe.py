"""What the scripts under recipes/ run: read the flags, train one model, print its scores and write its report."""

import importlib
import os
from collections.abc import Sequence

from hf_diversity.flags import Parser, run_command
from hf_diversity.options import InputError
from hf_diversity.runs import Run
from hf_diversity.training.grid import PRESETS, TASKS, default_output_dir, run_config, run_name
from hf_diversity.training.options import RecipeLaunch


def main(preset: str, tasks: Sequence[str], description: str | None, arguments: Sequence[str] | None = None) -> None:
    parser = Parser(description=description)
    parser.add_flag("preset", f"The settings to start from: {', '.join(sorted(PRESETS))}. Default: {preset}.")
    parser.add_flag("config", "A YAML file of options. Flags win over it.")
    parser.add_options("the run", [TASKS[task] for task in tasks])
    parser.add_flag("per_device_train_batch_size", "Sets batch_size to this times the number of processes.")
    parser.add_options("how it is carried out", [RecipeLaunch])
    run_command(lambda: _train({"preset": preset} | parser.read(arguments)))


def _train(options: dict) -> None:
    launch = RecipeLaunch.take(options)
    if per_device := options.pop("per_device_train_batch_size", None):
        if "batch_size" in options or not str(per_device).isdigit():
            raise InputError("give either batch_size or per_device_train_batch_size, as a whole number")
        options["batch_size"] = int(per_device) * int(os.environ.get("WORLD_SIZE", 1))
    config = run_config(**options)
    run = Run(launch.output_dir or default_output_dir([config], run_name(config)))
    run.check(config)

    from hf_diversity.report.build import write_report
    from hf_diversity.report.table import final_table

    if importlib.import_module(config.TRAINER).train(config, run, launch):
        print(f"\n{final_table([run])}\n\nRun:    {run.path}\nReport: {write_report(run.path)}")
        if run.status == "diverged":
            raise InputError(f"the run diverged by step {run.record['step']}; lower learning_rate or set max_grad_norm")
