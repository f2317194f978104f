"""A callback that makes a user's own `Trainer` score the SSDM and write a run folder."""

import itertools
from collections.abc import Mapping, Sized
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field
from transformers import TrainerCallback

from hf_diversity.core.digests import digest_of
from hf_diversity.core.options import InputError
from hf_diversity.core.runs import Identity, Run, SplitScores
from hf_diversity.data.folders import TRAIN
from hf_diversity.evaluation.rollout import check_fits
from hf_diversity.evaluation.ssdm import EvalSet, apply_single, evaluate
from hf_diversity.ssdm.recognition import MAX_ROWS, mismatch
from hf_diversity.ssdm.world import World
from hf_diversity.tasks.ssdm import SSDMTask
from hf_diversity.training import hardware
from hf_diversity.training.lifecycle import evaluation_steps

RECORDED_ARGUMENTS = ("lr_scheduler_type", "warmup_steps", "max_grad_norm", "label_smoothing_factor", "bf16", "fp16")
OPTIMIZER_SETTINGS = ("weight_decay", "betas", "eps", "momentum", "nesterov")


def as_logs(scores: SplitScores) -> dict[str, float]:
    return {f"eval_{split}_{name}": value for split, values in scores.items() for name, value in values.items()}


def log_scores(scores: SplitScores, state: Any, control: Any, trainer: Any) -> None:
    if trainer:
        wanted = control.should_log
        trainer.log(as_logs(scores))
        control.should_log = wanted  # `log` clears it
    else:
        state.log_history.append(as_logs(scores) | {"step": state.global_step})


class CallbackOptions(SSDMTask):
    num_evals: int = Field(24, ge=1, le=10_000)


class SSDMCallback(TrainerCallback):
    """Scores every SSDM metric on every test split at log-spaced steps of your own `Trainer`.

    Give it the options of the world that you train on, such as `div`, and optionally `test_size`, `greedy` and
    `num_evals`. The Trainer's `output_dir` becomes a run folder, which `load_results` and `hf-diversity report` read.
    Its record holds the training arguments and your `labels`, so runs that differ in either are never averaged.
    With a `trainer`, the scores also reach its trackers. `check_data=False` allows rows of another world.
    """

    def __init__(
        self, trainer: Any = None, labels: Mapping[str, Any] | None = None, check_data: bool = True, **options: Any
    ) -> None:
        self.trainer, self.labels, self.check_data = trainer, dict(labels or {}), check_data
        for name, value in self.labels.items():
            if not isinstance(name, str) or not isinstance(value, str | int | float):
                raise InputError(f"labels has {name!r}: {value!r:.40}; give names, each with a text or a number")
        self.options = CallbackOptions(**options)
        self.check_data &= not self.options.div_schedule  # whose rows are of several worlds
        self.eval_set = EvalSet(World.from_options(self.options), self.options.test_size, self.options.greedy)
        self.steps: set[int] = set()

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **given: Any) -> None:
        self.steps, run = evaluation_steps(state.max_steps, self.options.num_evals), Run(Path(args.output_dir))
        check_fits(model, self.options.vocab_size, self.options.seq_len)
        rows = _sample(given["train_dataloader"].dataset) if self.check_data else None
        if rows is not None and (difference := mismatch(self.eval_set.world, rows)):
            raise InputError(
                f"the training rows are not of the world with div={self.options.div:g} and seed={self.options.seed}: "
                f"{difference}; give SSDMCallback the options that you gave load_dataset"
            )
        identity = self._identity(args, state, model, given["optimizer"])
        if not state.is_world_process_zero:
            return
        run.check(identity, alone=False)
        if run.has_ended and not state.global_step:
            raise InputError(f"{run.path} holds the scores of a finished run; choose another output_dir")
        run.start(identity, hardware.device_name(args.device), state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        """Every process runs the model, since under FSDP each holds only a part of it."""
        if state.global_step not in self.steps:
            return
        was_training = model.training
        (scores,) = evaluate([self.eval_set], apply_single(model.eval()), args.device)
        model.train(was_training)
        if state.is_world_process_zero:
            Run(Path(args.output_dir)).add_scores(state.global_step, scores)
            log_scores(scores, state, control, self.trainer)
        control.should_log = True  # which brings the training loss

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if state.is_world_process_zero and state.global_step in self.steps and "loss" in logs:
            run = Run(Path(args.output_dir))
            run.add_scores(state.global_step, run.scores[state.global_step] | {TRAIN: {"loss": float(logs["loss"])}})

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero and state.global_step == state.max_steps:
            Run(Path(args.output_dir)).end("finished", state.global_step)

    def _identity(self, args: Any, state: Any, model: Any, optimizer: Any) -> Identity:
        """The optimiser is read as it is, since one that was passed to the Trainer does not show in its arguments."""
        optimizer, arguments = getattr(optimizer, "optimizer", optimizer), args.to_dict()
        group, shape = optimizer.param_groups[0], model.config.to_dict()
        config = {
            "task": "ssdm",
            **self.options.model_dump(mode="json"),
            "data_seed": self.options.seed,
            "training_seed": args.seed,
            "model": type(model).__name__.removeprefix("FSDP"),
            "num_parameters": model.num_parameters(),
            "max_steps": state.max_steps,
            "optim": type(optimizer).__name__.lower(),
            "learning_rate": group.get("initial_lr", group["lr"]),
            "batch_size": args.train_batch_size * args.gradient_accumulation_steps * args.world_size,
            **{name: np.asarray(group[name]).tolist() for name in OPTIMIZER_SETTINGS if name in group},
            **{name: arguments[name] for name in RECORDED_ARGUMENTS},
            "model_config": digest_of({name: shape[name] for name in sorted(shape.keys() - _NOT_OF_THE_MODEL)}, 8),
        }
        for name in self.labels.keys() & {*config, "run", "step", "split", "metric", "value"}:
            raise InputError(f"labels has {name!r}, which the record holds already; rename it")
        return Identity(config | self.labels, defaults=config)


_NOT_OF_THE_MODEL = {"_name_or_path", "architectures", "dtype", "transformers_version", "use_cache"}


def _sample(dataset: Any) -> np.ndarray | None:
    """Some training rows, or None if they are not lists of tokens of one length."""
    if isinstance(dataset, Sized):
        rows = [dataset[index] for index in range(0, len(dataset), -(-len(dataset) // MAX_ROWS))]  # type: ignore[index]
    else:
        rows = list(itertools.islice(dataset, MAX_ROWS))
    try:
        return np.stack([np.asarray(row["input_ids"]) for row in rows])
    except (KeyError, IndexError, TypeError, ValueError):
        return None
