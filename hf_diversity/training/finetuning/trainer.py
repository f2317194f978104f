"""What the recipe and the sweep call to tune a pretrained model.

The recipe runs under transformers' `Trainer`, which brings the launcher's processes, the logs and the trackers. A
sweep's runs are each one process's own, so they take the same steps in a plain loop. Either resumes the other.
"""

import contextlib
import gc
import os
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers import Trainer, TrainerCallback, TrainingArguments

from hf_diversity.core.runs import Run
from hf_diversity.training import hardware
from hf_diversity.training.callback import log_scores
from hf_diversity.training.finetuning.job import Job, data_of, start_tuning
from hf_diversity.training.finetuning.options import FinetuneRun
from hf_diversity.training.finetuning.problems import TRAIN
from hf_diversity.training.finetuning.rows import rows_of_step
from hf_diversity.training.finetuning.scoring import accuracy_text
from hf_diversity.training.finetuning.team import Team
from hf_diversity.training.finetuning.tuning import Tuning
from hf_diversity.training.options import RecipeLaunch, SweepLaunch
from hf_diversity.training.task import evaluation_steps
from hf_diversity.training.trainer import LeanTrainer, training_arguments

TIMED_STEPS = 2
SCORING_COST = 1.5  # a test token, generated and then read for the loss, in trained tokens


def train(config: FinetuneRun, run: Run, launch: RecipeLaunch) -> bool:
    """Train or resume the run. Returns whether this is the main process."""
    hardware.use_threads(hardware.num_cores())
    transformers.logging.disable_progress_bar()
    wants_shards = os.environ.pop("ACCELERATE_USE_FSDP", "").lower() == "true"  # `Team` shards, so Trainer must not
    args = training_arguments(config, run, launch)
    team = Team(args.device, args.process_index, args.world_size, wants_shards and args.world_size > 1)
    check(config)  # before the lock makes a folder
    with run.locked() if team.rank == 0 else contextlib.nullcontext():
        run.check(config)
        if not team.gather(run.has_ended)[0]:
            job = Job(config, run, launch, team)
            trainer = TuningTrainer(job.tuning, args, launch.disable_tqdm)
            trainer.add_callback(Keeper(job, trainer))
            job.begin()
            trainer.train(resume_from_checkpoint=str(job.checkpoint) if job.checkpoint else None)
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
    if team.rank == 0 and run.status == "finished":
        for split, before in run.scores[0].items():
            after = run.scores[config.max_steps][split]
            print(f"{split}: acc_answer went from {accuracy_text(before)} to {accuracy_text(after)}")
    return team.rank == 0


def check(config: FinetuneRun) -> None:
    """Refuse a missing model, impossible data or too long a row, without loading any weights."""
    data_of(config)


def train_in_sweep(config: FinetuneRun, run: Run, launch: SweepLaunch, count_steps: Callable[[int], None]) -> None:
    gc.collect()  # the last run's modules refer to themselves, and hold its adapter
    job = Job(config, run, launch, Team(hardware.choose_device(launch.use_cpu)), reuse=True)
    job.begin()
    for step in range(job.start, config.max_steps):
        job.tuning.step(step)
        count_steps(1)
        _, has_diverged = job.after_step(step + 1)
        if has_diverged:
            break


_seconds_per_token: dict[object, float] = {}


def estimate_seconds(config: FinetuneRun, launch: SweepLaunch) -> float:
    """A whole run, from the time that a few steps of its model take for each token."""
    data, device = data_of(config), hardware.choose_device(launch.use_cpu)
    tokens = {name: sum(len(row.tokens) for row in split.rows) for name, split in data.splits.items()}
    per_step = tokens.pop(TRAIN) / len(data.splits[TRAIN].rows) * config.batch_size
    if (
        kind := (config.model_name_or_path, config.use_peft, config.batch_size, device, launch.fast)
    ) not in _seconds_per_token:
        tuning, _ = start_tuning(config, data, launch, Team(device), reuse=True)
        seconds = []
        for _ in range(1 + TIMED_STEPS):
            began = time.perf_counter()
            float(tuning.backward(0))
            seconds.append(time.perf_counter() - began)
        timed = rows_of_step(tuning.rows, 0, config.batch_size, config.seed)
        _seconds_per_token[kind] = min(seconds) / sum(len(row.tokens) for row in timed)
    num_scorings = 1 + len(evaluation_steps(config.max_steps, config.num_evals))
    return _seconds_per_token[kind] * (config.max_steps * per_step + SCORING_COST * num_scorings * sum(tokens.values()))


class TuningTrainer(LeanTrainer):
    """Its dataset only counts the steps: `Tuning` chooses their rows, and computes, sums and clips the gradients."""

    def __init__(self, tuning: Tuning, args: TrainingArguments, disable_tqdm: bool) -> None:
        args.max_grad_norm, args.mixed_precision, args.use_cache = 0.0, "no", True
        steps = range(args.max_steps * tuning.config.batch_size)
        optimizers = tuning.optimizer, tuning.scheduler
        super().__init__(
            tuning.model,
            args,
            lambda _: {"step": torch.zeros(1)},
            steps,
            optimizers=optimizers,
            disable_tqdm=disable_tqdm,
        )
        self.tuning = tuning

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Tensor:
        return self.tuning.backward(self.state.global_step)

    def _wrap_model(self, model: Any, *_: Any, **__: Any) -> Any:
        """Trainer would wrap this for several processes, and clear its gradients at every step."""
        return torch.nn.Identity()

    def _move_model_to_device(self, *_: Any) -> None:
        """It is there already, and a move would part its gradients from their flat buffer."""

    def _load_from_checkpoint(self, *_: Any) -> None:
        """`Tuning` was built from the checkpoint. Trainer reads only the step from it."""

    _load_optimizer_and_scheduler = _load_rng_state = _load_from_checkpoint


class Keeper(TrainerCallback):
    def __init__(self, job: Job, trainer: Trainer) -> None:
        self.job, self.trainer = job, trainer

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        scores, has_diverged = self.job.after_step(state.global_step)
        control.should_training_stop |= has_diverged
        if scores:
            log_scores(scores, state, control, self.trainer)
