"""A run is a task, a model and their training. Its options are flat, and each belongs to one of the three."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from hf_diversity.core.digests import digest_of_files, model_files
from hf_diversity.core.options import InputError, Options, unknown
from hf_diversity.core.runs import Identity
from hf_diversity.models.options import ModelOptions
from hf_diversity.models.pretrained_options import PretrainedOptions
from hf_diversity.tasks.base import Task
from hf_diversity.tasks.registry import TASKS, task_name
from hf_diversity.training.options import RecipeLaunch, SweepLaunch, TrainingOptions, TuningOptions
from hf_diversity.training.stages import parent_of

FULL_TUNING_RATE = 2e-5
ALL_BUT_TASKS: tuple[type[Options], ...] = (ModelOptions, PretrainedOptions, TrainingOptions)


@dataclass(frozen=True)
class RunConfig:
    """An option of any part is also an attribute of the whole, such as `config.div`."""

    task: Task
    model: ModelOptions | PretrainedOptions
    training: TrainingOptions

    @classmethod
    def of(cls, kind: type[Task], options: Mapping[str, Any]) -> Self:
        """From flat options, with no preset. `model_name_or_path` makes the model a pretrained one."""
        rest, is_pretrained = dict(options), "model_name_or_path" in options
        _check_names(kind, rest, is_pretrained)
        model: ModelOptions | PretrainedOptions
        if is_pretrained:
            model = PretrainedOptions.take(rest)
            training: TrainingOptions = TuningOptions.take(
                ({} if model.use_peft else {"learning_rate": FULL_TUNING_RATE}) | rest
            )
        else:
            model, training = ModelOptions.take(kind.DEFAULTS | rest), TrainingOptions.take(dict(rest))
        data_seed = training.seed if training.data_seed is None else training.data_seed
        task = kind.take(rest | {"seed": data_seed})
        if training.num_train_epochs and "max_steps" not in options:
            training.settle(max_steps=math.ceil(training.num_train_epochs * task.epoch_size / training.batch_size))
        training.settle(data_seed=data_seed, num_train_epochs=None)
        if getattr(model, "model_type", None) == "bert" and kind.DEFAULTS.get("model_type") != "bert":
            raise InputError(f"model_type=bert is the encoder of task classify; give {task_name(kind)} a causal one")
        if is_pretrained and options.get("tokenizer_name"):
            raise InputError("tokenizer_name is for a model from scratch, and this one has its own; leave it out")
        return cls(task, model, training)

    def __getattr__(self, name: str) -> Any:
        for part in ("training", "model", "task"):
            if not name.startswith("_") and hasattr(self.__dict__.get(part), name):
                return getattr(self.__dict__[part], name)
        raise AttributeError(name)

    def __hash__(self) -> int:
        """A user's task may have lists among its fields."""
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker cannot work out the identity of a task that was typed into a notebook."""
        return type(self), (self.task, self.model, self.training), {"identity": self.identity}

    def with_training(self, **changes: Any) -> Self:
        return replace(self, training=self.training.model_copy(update=changes))

    @property
    def is_pretrained(self) -> bool:
        return isinstance(self.model, PretrainedOptions)

    @cached_property
    def options(self) -> dict[str, Any]:
        """As run.json holds them."""
        task, model, training = (part.model_dump(mode="json") for part in (self.task, self.model, self.training))
        return {"task": task_name(type(self.task))} | task | model | training

    @property
    def defaults(self) -> dict[str, Any]:
        parts: tuple[Options, ...] = self.task, self.model, self.training
        fields = (type(part).model_fields for part in parts)
        return {name: field.default for each in fields for name, field in each.items()} | self.task.DEFAULTS

    @cached_property
    def start_from(self) -> Path | None:
        """The model that `init_from` stands for."""
        init_from = getattr(self.model, "init_from", None)
        return init_from and parent_of(init_from, self.options)

    @cached_property
    def identity(self) -> Identity:
        paths = {"init_from": self.start_from, "model_type": getattr(self.model, "config_file", None)}
        for name in ("model_name_or_path", "tokenizer_name"):
            paths[name] = (given := self.options.get(name)) and Path(given).expanduser()
        inputs = {
            name: digest_of_files(model_files(path) if path.is_dir() else [path])
            for name, path in paths.items()
            if path and path.exists()
        }
        if fingerprint := self.task.fingerprint:
            inputs["task"] = fingerprint
        return Identity(self.options, self.defaults, inputs)

    @cached_property
    def _hash(self) -> int:
        return hash(repr(self.options))


def _check_names(kind: type[Task], options: Mapping[str, Any], is_pretrained: bool) -> None:
    others: list[Any] = [*ALL_BUT_TASKS, RecipeLaunch, SweepLaunch]
    taken = {name for other in others for name in other.model_fields}
    for name in kind.model_fields.keys() & {*taken, "task", "preset", "config"} - {"seed"}:
        raise InputError(f"the task {kind.__name__} has a field {name}, which is an option of every run; rename it")
    model = PretrainedOptions if is_pretrained else ModelOptions
    known = {*kind.model_fields, *model.model_fields, *TrainingOptions.model_fields}
    for name in options.keys() - known:
        if owners := [other for other, each in TASKS.items() if name in each.model_fields]:
            raise InputError(
                f"{name} belongs to task {' or '.join(owners)}, not {task_name(kind)}; set task, or leave it out"
            )
        if name in ModelOptions.model_fields:
            raise InputError(f"{name} is for a model from scratch, and this one is pretrained; leave one out")
        if name in PretrainedOptions.model_fields:
            raise InputError(f"{name} is for a pretrained model; give model_name_or_path, or leave it out")
        raise unknown("option", name, known)
