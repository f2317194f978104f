"""One run under transformers' `Trainer`, which brings the launcher's processes, mixed precision and the trackers.

The plain path is `Trainer`'s own step, and DDP and FSDP are accelerate's. The fast path, for one process, takes only
its gradients from elsewhere. Either way a callback hands each step to the lifecycle, which also resumes the run.
"""

import contextlib
import dataclasses
import functools
import os
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from transformers import PrinterCallback, ProgressCallback, Trainer, TrainerCallback, TrainingArguments

from hf_diversity.core.options import InputError
from hf_diversity.core.runs import Run
from hf_diversity.data.collation import Batch, summed_loss
from hf_diversity.training import hardware, publishing
from hf_diversity.training.assembly import Placement, check
from hf_diversity.training.callback import log_scores
from hf_diversity.training.config import RunConfig
from hf_diversity.training.grid import check_folder
from hf_diversity.training.learner import Learner
from hf_diversity.training.lifecycle import Lifecycle, explaining_memory, is_done, lacks_weights, tell
from hf_diversity.training.options import RecipeLaunch
from hf_diversity.training.single_learner import SingleLearner

_CHECKPOINTING = (
    f"{'activation' if hasattr(TrainingArguments, 'activation_checkpointing') else 'gradient'}_checkpointing"
)
HEADLINES = tuple(f"test_{split}_{name}" for split in ("id", "ood") for name in ("acc_fact", "acc_trace", "accuracy"))


def train(config: RunConfig, run: Run, launch: RecipeLaunch) -> bool:
    """Train or resume the run. Returns whether this is the main process."""
    hardware.use_threads(hardware.num_cores())
    transformers.logging.disable_progress_bar()
    launch = _with_launchers_precision(launch)
    args = training_arguments(config, run, launch)
    is_main = args.process_index == 0
    with explaining_memory(config):
        notes = [] if is_done(config, run) else check(config, launch)[0].notes()  # before the lock makes a folder
        repository = publishing.create_repository(run, launch) if is_main and launch.push_to_hub else None
        with run.locked() if is_main else contextlib.nullcontext():
            check_folder(config, run)
            if message := lacks_weights(run):
                raise InputError(message)
            trainer = None if is_done(config, run) else new_trainer(config, run, launch, args)
            if args.world_size > 1:  # every process has read the folder before the first writes to it
                torch.distributed.barrier()
            if trainer:
                tell(notes if is_main else [])
                trainer.train() if len(trainer.train_dataset) else trainer.lifecycle.begin()
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
    if repository and run.status == "finished":
        publishing.upload(run, repository)
    return is_main


def new_trainer(config: RunConfig, run: Run, launch: RecipeLaunch, args: TrainingArguments) -> "PlainTrainer":
    is_sharded = args.world_size > 1 and os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true"
    may_pack = not (is_sharded or launch.fp16 or launch.gradient_checkpointing)
    is_fast = launch.fast and may_pack and args.world_size == 1 and (launch.gradient_accumulation_steps or 1) == 1
    placement = Placement(args.device, args.process_index, args.world_size, not is_fast, is_sharded, may_pack)
    lifecycle = Lifecycle({config: run}, launch, placement)
    return (FastTrainer if is_fast else PlainTrainer)(lifecycle, args, launch)


class TrainingRows(Dataset):
    """The rows that are left of a run. They are read in order, and each is a function of its index."""

    def __init__(self, learner: Learner, start: int) -> None:
        size = learner.training.batch_size
        self.learner, self.indices = learner, range(start * size, learner.training.max_steps * size)

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Batch:
        return {name: rows[0] for name, rows in self.__getitems__([index]).items()}

    def __getitems__(self, indices: list[int]) -> Batch:
        batch = self.learner.draw(self.indices[indices[0]], self.indices[indices[-1]] + 1)
        return {name: rows[0] for name, rows in batch.items()}


class PlainTrainer(Trainer):
    """A stock `Trainer` with our optimiser, and with the mean loss over all the labels of a step."""

    def __init__(self, lifecycle: Lifecycle, args: TrainingArguments, launch: RecipeLaunch) -> None:
        self.lifecycle, learner = lifecycle, lifecycle.learner
        self.pass_losses: list[Tensor] = []
        rows, callbacks = TrainingRows(learner, lifecycle.start), [LifecycleCallback(self)]
        super().__init__(args=args, train_dataset=rows, callbacks=callbacks, **self.configure(learner, args, launch))
        self.optimizer, self.lr_scheduler = learner.optimizer, learner.scheduler
        for callback in (ProgressCallback, PrinterCallback):
            self.remove_callback(callback)
        if not launch.disable_tqdm:
            self.add_callback(Progress())
        if plugin := getattr(self.accelerator.state, "fsdp_plugin", None):
            if plugin.fsdp_version != 2:
                raise InputError("the accelerate config has fsdp_version 1; set it to 2 under fsdp_config")
            if plugin.mixed_precision_policy:  # or FSDP would round the logits
                plugin.mixed_precision_policy = dataclasses.replace(plugin.mixed_precision_policy, output_dtype=None)

    def configure(self, learner: Any, args: TrainingArguments, launch: RecipeLaunch) -> dict[str, Any]:
        """Fit `args` to the learner, and return the rest of the Trainer's arguments."""
        own, longest = args.per_device_train_batch_size, learner.tokens[0].longest_trained
        fitting = (
            count for count in range(1, own + 1) if not own % count and own // count * longest <= learner.max_tokens
        )
        args.gradient_accumulation_steps = launch.gradient_accumulation_steps or next(fitting, own)
        args.per_device_train_batch_size //= args.gradient_accumulation_steps
        args.mixed_precision = {torch.bfloat16: "bf16", torch.float16: "fp16"}.get(
            learner.predictor.autocast_dtype, "no"
        )
        if launch.gradient_checkpointing and not learner.model.supports_gradient_checkpointing:
            raise InputError(f"{type(learner.model).__name__} has no gradient checkpointing; leave that flag out")
        return {"model": learner.model, "data_collator": learner.predictor.collate, "compute_loss_func": self.mean_loss}

    def mean_loss(self, outputs: Any, labels: Tensor, num_items_in_batch: Tensor) -> Tensor:
        loss = summed_loss(outputs.logits, labels) / num_items_in_batch
        self.pass_losses.append(loss.detach().clone())
        return loss

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        """Trainer's own means would count the steps before a resumed run's start."""
        logs.pop("train_loss", None)
        if "loss" in logs:
            (logs["loss"],) = self.lifecycle.training_losses(self.state.global_step)
        super().log(logs, *args, **kwargs)

    def floating_point_ops(self, inputs: Batch) -> int:
        """The stock form walks the whole model at every step, which takes as long as a step on a GPU."""
        return 0


class FastTrainer(PlainTrainer):
    """The learner computes and clips the gradients, in the precision that it has chosen."""

    def configure(self, learner: Any, args: TrainingArguments, launch: RecipeLaunch) -> dict[str, Any]:
        args.max_grad_norm, args.mixed_precision = 0.0, "no"
        return {"model": learner.model, "data_collator": _with_run_axis}

    def get_train_dataloader(self) -> DataLoader:
        """Batches stay on the CPU, where they are packed, or copied into a CUDA graph's own memory."""
        size, is_pinned = self.args.per_device_train_batch_size, self.args.dataloader_pin_memory
        return DataLoader(self.train_dataset, size, collate_fn=self.data_collator, pin_memory=is_pinned)

    def get_batch_samples(self, epoch_iterator: Any, *_: Any) -> tuple[list[Batch], None]:
        return [next(epoch_iterator)], None

    def training_step(self, model: Any, inputs: Batch, num_items_in_batch: Any = None) -> Tensor:
        self.pass_losses.append(self.lifecycle.learner.backward(inputs, self.state.global_step + 1)[0])
        return self.pass_losses[-1]

    def _get_grad_norm(self, model: Any, grad_norm: Any = None) -> Any:
        """As `floating_point_ops`. This is the one private method that we override."""
        return grad_norm


class LifecycleCallback(TrainerCallback):
    def __init__(self, trainer: PlainTrainer) -> None:
        self.trainer, self.lifecycle = trainer, trainer.lifecycle

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        state.global_step = self.lifecycle.start
        self.lifecycle.begin()

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if isinstance(learner := self.lifecycle.learner, SingleLearner) and not learner.predictor.is_packed:
            learner.seed_dropout(state.global_step + 1)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        loss = functools.reduce(torch.add, self.trainer.pass_losses)
        self.trainer.pass_losses.clear()
        loss = self.trainer.accelerator.reduce(loss, "sum") if args.world_size > 1 else loss
        for scores in self.lifecycle.after_step(state.global_step, loss[None]):
            log_scores(scores, state, control, self.trainer)
        control.should_training_stop |= not self.lifecycle.live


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


def training_arguments(config: RunConfig, run: Run, launch: RecipeLaunch) -> TrainingArguments:
    on_gpu = torch.cuda.is_available() and not launch.use_cpu
    if launch.fp16 and not on_gpu:
        raise InputError("fp16 needs a GPU, whose loss scaling keeps small gradients; on a CPU use bf16, or neither")
    args = TrainingArguments(
        output_dir=str(run.path),
        max_steps=config.max_steps,
        learning_rate=config.learning_rate,
        max_grad_norm=config.max_grad_norm,
        use_cpu=not on_gpu,
        use_cache=True,  # for the saved config; each step says otherwise
        report_to=publishing.trackers(launch),
        run_name=launch.run_name,
        logging_steps=launch.logging_steps,
        logging_nan_inf_filter=False,
        save_strategy="no",  # the lifecycle saves, atomically
        train_sampling_strategy="sequential",
        remove_unused_columns=False,
        label_names=["labels"],
        dataloader_pin_memory=on_gpu,
        accelerator_config={"non_blocking": on_gpu},
        **{_CHECKPOINTING: launch.gradient_checkpointing},
    )
    if config.batch_size % (args.world_size * (passes := launch.gradient_accumulation_steps or 1)):
        raise InputError(
            f"batch_size={config.batch_size} cannot be shared by {args.world_size} processes"
            + f" with gradient_accumulation_steps={passes}" * (passes > 1)
            + f"; use a multiple of {args.world_size * passes}"
        )
    args.per_device_train_batch_size = config.batch_size // args.world_size
    args._n_gpu = min(args.n_gpu, 1)  # or Trainer would multiply the batch by the number of visible GPUs
    return args


def _with_launchers_precision(launch: RecipeLaunch) -> RecipeLaunch:
    """`accelerate launch --mixed_precision` counts unless a flag of ours says otherwise."""
    asked = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
    if asked not in ("bf16", "fp16") or launch.model_fields_set & {"bf16", "fp16"}:
        return launch
    return launch.model_copy(update={asked: True})


def _with_run_axis(batch: Batch) -> Batch:
    return {name: rows[None] for name, rows in batch.items()}
