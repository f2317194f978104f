"""One run under transformers' `Trainer`, which brings the launcher's processes, trackers and resuming.

Only the gradients come from elsewhere: from a `Stack` of one, the same that a sweep uses.
"""

import contextlib
import functools
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers import PrinterCallback, ProgressCallback, Trainer, TrainerCallback, TrainingArguments
from transformers.integrations import get_available_reporting_integrations

from hf_diversity.core.options import InputError
from hf_diversity.core.runs import Run
from hf_diversity.training import checkpoints, hardware
from hf_diversity.training.callback import ScoreCallback
from hf_diversity.training.optimizer import new_optimizers
from hf_diversity.training.options import RecipeLaunch, RunConfig
from hf_diversity.training.stack import IGNORED, Batch, Stack
from hf_diversity.training.task import Task, evaluation_steps, task_of


def train(config: RunConfig, run: Run, launch: RecipeLaunch) -> bool:
    """Train or resume the run. Returns whether this is the main process."""
    hardware.use_threads(hardware.num_cores())
    transformers.logging.disable_progress_bar()
    trainer = FastTrainer(task_of(config), run, launch)
    is_main = trainer.is_world_process_zero()
    with run.locked() if is_main else contextlib.nullcontext():
        run.check(config)
        has_ended, start = run.has_ended, checkpoints.last_step(run)
        trainer.accelerator.wait_for_everyone()
        if not has_ended:
            if is_main:
                run.start(config, hardware.device_name(trainer.args.device), start)
            trainer.train(resume_from_checkpoint=str(checkpoints.folder(run, start)) if start else None)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    return is_main


class LeanTrainer(Trainer):
    """What the recipes' trainers share: our progress bar, and no bookkeeping that a step does not need."""

    def __init__(self, *args: Any, disable_tqdm: bool, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for callback in (ProgressCallback, PrinterCallback):
            self.remove_callback(callback)
        if not disable_tqdm:
            self.add_callback(Progress())

    # The stock forms of these two walk the whole model at every step, which takes as long as a step on a GPU.

    def floating_point_ops(self, inputs: Batch) -> int:
        return 0

    def _get_grad_norm(self, model: Any, grad_norm: Any = None) -> Any:
        return grad_norm


class FastTrainer(LeanTrainer):
    def __init__(self, task: Task, run: Run, launch: RecipeLaunch) -> None:
        self.task, self.launch, config = task, launch, task.config
        task.check()
        args = training_arguments(config, run, launch)
        model = task.new_model().to(args.device)
        super().__init__(
            model,
            args,
            data_collator=_as_drawn,
            train_dataset=TrainingRows(task),
            processing_class=task.tokenizer(),
            optimizers=new_optimizers(config, model, dict(model.named_parameters())),
            disable_tqdm=launch.disable_tqdm,
        )
        self._parameters = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self.add_callback(ScoreCallback(lambda _: task.score([task], self.stack)[0], config.num_evals, self))
        self.add_callback(Keeper(self, run))

    @functools.cached_property
    def stack(self) -> Stack:
        return Stack([self.model], self.args.device, self.launch.fast, self.args.max_steps, [self.task.config.seed])

    def training_step(self, model: Any, inputs: Batch, num_items_in_batch: Any = None) -> Tensor:
        batch = {name: rows[None] for name, rows in inputs.items()}
        losses, grads = self.stack.gradients(batch, self.state.global_step + 1, self.args.process_index)
        own = [grads[name][0] for name in self._parameters]
        if self.args.world_size > 1:
            own = self._average(own, (inputs.get("labels", inputs["input_ids"]) != IGNORED).sum())
        for weight, grad in zip(self._parameters.values(), own, strict=True):
            weight.grad = grad
        return losses[0]

    def _average(self, grads: list[Tensor], num_labels: Tensor) -> list[Tensor]:
        """The gradient of the mean loss over all processes' labels, by one all-reduce."""
        total = torch.cat([*(grad.flatten() for grad in grads), grads[0].new_ones(1)]) * num_labels
        total = self.accelerator.reduce(total, "sum")
        parts = (total[:-1] / total[-1]).split([grad.numel() for grad in grads])
        return [part.view_as(grad) for part, grad in zip(parts, grads, strict=True)]


class TrainingRows(torch.utils.data.Dataset):
    """Read in order, with a row a function of its index, so that a resumed run skips ahead at once."""

    def __init__(self, task: Task) -> None:
        self.task = task

    def __len__(self) -> int:
        return self.task.config.max_steps * self.task.config.batch_size

    def __getitems__(self, indices: list[int]) -> Batch:
        return {name: torch.from_numpy(rows) for name, rows in self.task.rows(indices[0], indices[-1] + 1).items()}


class Keeper(TrainerCallback):
    """Writes the checkpoints and the final model, and ends a run whose weights are no longer finite."""

    def __init__(self, trainer: FastTrainer, run: Run) -> None:
        self.trainer, self.run, config = trainer, run, trainer.task.config
        self.save_steps = trainer.launch.steps_between_saves(config)
        self.scored = evaluation_steps(config.max_steps, config.num_evals)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        state.logging_steps = args.logging_steps  # this launch's, not the checkpoint's

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any = None, **given: Any) -> None:
        step, saves = state.global_step, state.global_step % self.save_steps == 0
        if not (saves or step in self.scored):
            return
        diverged = not self.trainer.stack.is_finite()
        control.should_training_stop |= diverged
        if not state.is_world_process_zero:
            return
        if diverged:
            self.run.end("diverged", step)
        elif step == state.max_steps:
            checkpoints.finish(self.run, step, model, given["processing_class"])
        elif saves:
            states = given["optimizer"].state_dict(), given["lr_scheduler"].state_dict()
            checkpoints.save(self.run, step, model, given["processing_class"], *states)


class Progress(ProgressCallback):
    """The stock bar, with the latest loss and accuracies beside it and no printed dictionaries."""

    def __init__(self) -> None:
        super().__init__()
        self.shown: dict[str, str] = {}

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        for name, value in logs.items():
            if name == "loss" or name.endswith(HEADLINES):
                self.shown[name.removeprefix("eval_test_")] = f"{value:.3f}"
        if self.training_bar is not None:
            self.training_bar.set_postfix(self.shown, refresh=False)


HEADLINES = tuple(f"test_{split}_{name}" for split in ("id", "ood") for name in ("acc_fact", "acc_trace", "accuracy"))


def _as_drawn(batch: Batch) -> Batch:
    return batch


def trackers(launch: RecipeLaunch) -> list[str]:
    installed, names = get_available_reporting_integrations(), launch.report_to.split(",")
    for name in set(names) - {"none", "all", *installed}:
        raise InputError(
            f"report_to={name} is no installed tracker; install it, or use {' or '.join([*installed, 'none'])}"
        )
    return installed if "all" in names else [name for name in names if name != "none"]


def training_arguments(config: RunConfig, run: Run, launch: RecipeLaunch) -> TrainingArguments:
    on_gpu = torch.cuda.is_available() and not launch.use_cpu
    args = TrainingArguments(
        output_dir=str(run.path),
        max_steps=config.max_steps,
        learning_rate=config.learning_rate,
        max_grad_norm=config.max_grad_norm,
        use_cpu=not on_gpu,
        report_to=trackers(launch),
        run_name=launch.run_name,
        logging_steps=launch.logging_steps,
        logging_nan_inf_filter=False,
        save_strategy="no",  # Keeper saves, atomically
        train_sampling_strategy="sequential",
        remove_unused_columns=False,
        dataloader_pin_memory=on_gpu,
        accelerator_config={"non_blocking": on_gpu},
    )
    if config.batch_size % args.world_size:
        raise InputError(
            f"batch_size={config.batch_size} cannot be shared by {args.world_size} processes; use a multiple"
        )
    args.per_device_train_batch_size = config.batch_size // args.world_size
    args._n_gpu = min(args.n_gpu, 1)  # or Trainer would multiply the batch by the number of visible GPUs
    return args
