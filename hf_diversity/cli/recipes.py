"""The commands behind the scripts in recipes/: read the flags, train one model, print its scores, write its report."""

import importlib
import os
from collections.abc import Sequence

from hf_diversity.cli.flags import Parser
from hf_diversity.core.options import InputError


def pretrain(parser: Parser, arguments: Sequence[str]) -> None:
    """Train a small GPT-2 from scratch, on the SSDM or on circuit traces."""
    _recipe(parser, arguments, preset="quick", tasks=["ssdm", "traces"])


def classify(parser: Parser, arguments: Sequence[str]) -> None:
    """Train a one-layer encoder to give a circuit's value modulo 10."""
    _recipe(parser, arguments, preset="classify", tasks=["classify"])


def finetune(parser: Parser, arguments: Sequence[str]) -> None:
    """Tune a pretrained language model with LoRA: on circuits, on GSM8K or on your own rows."""
    _recipe(parser, arguments, preset="finetune", tasks=["circuits", "gsm8k", "table"])


def _recipe(parser: Parser, arguments: Sequence[str], preset: str, tasks: Sequence[str]) -> None:
    from hf_diversity.core.runs import Run
    from hf_diversity.training.grid import PRESETS, TASKS, default_output_dir, run_config, run_name
    from hf_diversity.training.options import RecipeLaunch

    parser.add_flag("preset", f"The settings to start from: {', '.join(sorted(PRESETS))}. Default: {preset}.")
    parser.add_flag("config", "A YAML file of options. Flags win over it.")
    parser.add_options("the run (a preset may change these defaults)", [TASKS[task] for task in tasks])
    parser.add_flag("per_device_train_batch_size", "Sets batch_size to this times the number of processes.")
    parser.add_options("how it is carried out", [RecipeLaunch])
    options = {"preset": preset} | parser.read(arguments)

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
