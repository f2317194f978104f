"""The commands behind the scripts in recipes/: read the flags, train one model, print its scores, write its report."""

import os
from collections.abc import Sequence

from hf_diversity.cli.flags import Parser
from hf_diversity.core.options import InputError, Options


def pretrain(parser: Parser, arguments: Sequence[str]) -> None:
    """Train a small model from scratch: on the SSDM, on circuits or on your own rows."""
    _recipe(parser, arguments, ["ssdm", "traces", "table", "circuits", "gsm8k"], pretrained=False)


def classify(parser: Parser, arguments: Sequence[str]) -> None:
    """Train a one-layer encoder to give a circuit's value modulo 10."""
    _recipe(parser, arguments, ["classify"], pretrained=False, task="classify")


def finetune(parser: Parser, arguments: Sequence[str]) -> None:
    """Tune a pretrained language model with LoRA: on circuits, on GSM8K or on your own rows."""
    _recipe(parser, arguments, ["table", "circuits", "gsm8k", "ssdm"], pretrained=True)


def add_task_flags(parser: Parser, arguments: Sequence[str], tasks: Sequence[str], nargs: str = "?") -> None:
    """For the built-in `tasks`, and for any other that the arguments name."""
    from hf_diversity.tasks.registry import TASKS, task_class

    text = f"What is learned: {', '.join(TASKS)}, or package.module:Class. --dataset implies table."
    parser.add_flag("task", text, nargs)
    parser.add_options("the task", map(task_class, [*parser.peek(arguments, "task"), *tasks]), nargs)


def add_run_flags(
    parser: Parser, arguments: Sequence[str], tasks: Sequence[str], models: Sequence[type[Options]], nargs: str = "?"
) -> None:
    from hf_diversity.training.options import TrainingOptions
    from hf_diversity.training.presets import PRESETS

    if {"-h", "--help"} & set(arguments):
        tasks, models = _that_apply(parser, arguments, tasks, models)
    text = (
        "The settings to start from. Name one, or a task, to see only its flags and defaults. Default: the task's own."
    )
    parser.add_flag("preset", text, nargs, choices=sorted(PRESETS))
    parser.add_flag("config", "A YAML file of options, or a run's run.json. Flags win over it.")
    parser.add_options("the training", [TrainingOptions], nargs)
    add_task_flags(parser, arguments, tasks, nargs)
    parser.add_options("the model", models, nargs)


def _that_apply(
    parser: Parser, arguments: Sequence[str], tasks: Sequence[str], models: Sequence[type[Options]]
) -> tuple[Sequence[str], Sequence[type[Options]]]:
    """For --help: the tasks and the kind of model that the arguments leave open. Also shows the preset's defaults."""
    from hf_diversity.models.options import ModelOptions
    from hf_diversity.models.pretrained_options import PretrainedOptions
    from hf_diversity.tasks.registry import task_name
    from hf_diversity.training.config import ALL_BUT_TASKS
    from hf_diversity.training.options import TuningOptions
    from hf_diversity.training.presets import preset_task, starting_point

    given = {name: found[0] for name in ("preset", "task", "dataset") if (found := parser.peek(arguments, name))}
    pretrained = None if len(models) > 1 else models[0] is PretrainedOptions
    only = {"task": tasks[0]} if len(tasks) == 1 else {}
    preset, kind, start = starting_point(given.get("preset"), pretrained, only | given)
    if is_pretrained := "model_name_or_path" in start:
        parser.shown_defaults = {name: field.default for name, field in TuningOptions.model_fields.items()}
    if given or pretrained is not None:
        shared = {
            name: value for name, value in start.items() if any(name in each.model_fields for each in ALL_BUT_TASKS)
        }
        parser.shown_defaults |= kind.DEFAULTS | shared | (preset_task(preset, kind) if given or only else {})
    if "preset" in given:
        models = [PretrainedOptions if is_pretrained else ModelOptions]
    return [task_name(kind)] if given else tasks, models


def _recipe(parser: Parser, arguments: Sequence[str], tasks: Sequence[str], pretrained: bool, **fixed: str) -> None:
    from hf_diversity.core.runs import Run
    from hf_diversity.models.options import ModelOptions
    from hf_diversity.models.pretrained_options import PretrainedOptions
    from hf_diversity.training.grid import check_folder, default_output_dir, run_name
    from hf_diversity.training.options import RecipeLaunch
    from hf_diversity.training.presets import run_config

    add_run_flags(parser, arguments, tasks, [PretrainedOptions if pretrained else ModelOptions])
    parser.add_flag("per_device_train_batch_size", "Sets batch_size to this times the processes and the passes.")
    parser.add_options("how it is carried out", [RecipeLaunch])
    options = parser.read(arguments)
    for name, value in fixed.items():
        if options.setdefault(name, value) != value:
            raise InputError(f"{parser.prog} has {name}={value}; for {name}={options[name]} use pretrain or finetune")

    launch = RecipeLaunch.take(options)
    if per_device := options.pop("per_device_train_batch_size", None):
        if "batch_size" in options or not str(per_device).isdigit():
            raise InputError("give either batch_size or per_device_train_batch_size, as a whole number")
        num_parts = int(os.environ.get("WORLD_SIZE", 1)) * (launch.gradient_accumulation_steps or 1)
        options["batch_size"] = int(per_device) * num_parts
    config = run_config(pretrained=pretrained, **options)
    run = Run(launch.output_dir or default_output_dir([config], run_name(config)))
    check_folder(config, run)

    from hf_diversity.report.build import write_report
    from hf_diversity.report.table import final_table, headlines
    from hf_diversity.training.trainer import train

    if train(config, run, launch):
        print(
            *headlines(run), f"\n{final_table([run])}\n\nRun:    {run.path}\nReport: {write_report(run.path)}", sep="\n"
        )
        if run.status == "diverged":
            raise InputError(f"the run diverged by step {run.record['step']}; lower learning_rate or set max_grad_norm")
