"""From what a user gave to a run's config: which task, which preset, and what a parent run hands down."""

from collections.abc import Mapping
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from hf_diversity.core.options import InputError, unknown
from hf_diversity.core.runs import Run
from hf_diversity.models.options import ModelOptions
from hf_diversity.models.pretrained_options import PretrainedOptions
from hf_diversity.tasks.base import Task
from hf_diversity.tasks.registry import TASKS, task_class, task_name
from hf_diversity.training.config import ALL_BUT_TASKS, RunConfig
from hf_diversity.training.stages import parent_of

PRESETS = {path.name.removesuffix(".yaml"): path for path in (resources.files("hf_diversity") / "presets").iterdir()}
NO_PRESET = "none"


def run_config(preset: str | None = None, *, pretrained: bool | None = None, **options: Any) -> RunConfig:
    """The config of one run: a preset, with `options` on top. A recipe says which kind of model it trains."""
    preset, kind, start = starting_point(preset, pretrained, options)
    options.pop("task", None)
    start = {name: value for name, value in start.items() if any(name in each.model_fields for each in ALL_BUT_TASKS)}
    if "positions" in options and start.get("model_type") == "llama":
        del start["model_type"]  # that option chooses between two GPT-2s
    if "num_train_epochs" in options:
        start.pop("max_steps", None)
    if "use_peft" in options and not PretrainedOptions(use_peft=options["use_peft"]).use_peft:
        start.pop("learning_rate", None)  # an adapter's would ruin the weights
    if not (parent := None if preset == NO_PRESET else _parent_task(kind, options)):
        return RunConfig.of(kind, start | kind.give_way(preset_task(preset, kind), options) | options)
    handed_down = {name: value for name, value in parent if name not in ("seed", "earlier_stages", "div_schedule")}
    config = RunConfig.of(kind, start | {"data_seed": parent.seed} | kind.give_way(handed_down, options) | options)
    return replace(config, task=config.task.after(parent))


def starting_point(
    preset: str | None, pretrained: bool | None, options: Mapping[str, Any]
) -> tuple[str, type[Task], dict[str, Any]]:
    """The preset and the task that a user named or implied, and that preset's values."""
    if preset is not None and (preset := str(preset).lower()) not in (*PRESETS, NO_PRESET):
        raise unknown("preset", preset, PRESETS)
    if pretrained is None and preset is None:
        pretrained = _implied_kind(options)
    start = _read(preset) if preset else {"task": "circuits" if pretrained else "ssdm"}
    kind = task_class(options.get("task") or ("table" if "dataset" in options else start.get("task", "ssdm")))
    if preset is None:
        start = _read(preset := _default_preset(kind, pretrained))
    if preset != NO_PRESET:
        _check_kind(preset, "model_name_or_path" in start, pretrained, options)
    return preset, kind, start


def preset_task(preset: str, kind: type[Task]) -> dict[str, Any]:
    """A preset's fields for its own task. With another task, only its model and its training apply."""
    values = _read(preset)
    is_own = TASKS.get(values.get("task", "")) is kind
    return {name: value for name, value in values.items() if is_own and name in kind.model_fields}


def stored_task(kind: type[Task], config: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a stored run's task."""
    return {name: config[name] for name in kind.model_fields if name in config} | {"seed": config["data_seed"]}


def _implied_kind(options: Mapping[str, Any]) -> bool | None:
    if options.keys() & PretrainedOptions.model_fields.keys():
        return True
    return False if options.keys() & ModelOptions.model_fields.keys() else None


def _default_preset(kind: type[Task], pretrained: bool | None) -> str:
    if pretrained in (None, "model_name_or_path" in _read(kind.PRESET)):
        return kind.PRESET
    return "finetune" if pretrained else "scratch"


def _check_kind(preset: str, is_pretrained: bool, wanted: bool | None, options: Mapping[str, Any]) -> None:
    if not is_pretrained and (wanted or "model_name_or_path" in options):
        raise InputError(f"preset={preset} trains a model from scratch; use it with pretrain, or use preset=finetune")
    if is_pretrained and wanted is False:
        raise InputError(f"preset={preset} tunes a pretrained model; use it with finetune, or use preset=scratch")


def _parent_task(kind: type[Task], options: Mapping[str, Any]) -> Task | None:
    """A checkpoint's parent is the run that holds it. Files are named anew for each stage, and not handed down."""
    if not isinstance(init_from := options.get("init_from"), str | Path) or "dataset" in kind.model_fields:
        return None
    folder = parent_of(Path(init_from).expanduser().resolve(), options)
    run = next((run for run in (Run(folder), Run(folder.parent)) if run.exists), None)
    return kind(**stored_task(kind, run.config)) if run and run.config.get("task") == task_name(kind) else None


def _read(preset: str) -> dict[str, Any]:
    return {} if preset == NO_PRESET else yaml.safe_load(PRESETS[preset].read_bytes())
