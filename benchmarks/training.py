"""Milliseconds per model and step: a stock `Trainer`, the recipe and the sweep, in one run.

    python benchmarks/training.py [--preset quick] [--runs 81] [any option of the recipe]

All three train the same model on the same rows. The stock Trainer reads them ready-made from memory, and pads each
batch only to its longest row. Timing starts after a warm-up and leaves evaluation out, which is reported apart.
With OMP_NUM_THREADS=1 it counts processor time, which suits a busy machine.
"""

import functools
import itertools
import os
import statistics
import tempfile
import time
import timeit
from pathlib import Path

import joblib
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

from hf_diversity.cli.flags import Parser
from hf_diversity.core.runs import Run
from hf_diversity.data.collation import as_tensors, lengths_of
from hf_diversity.tasks.registry import TASKS
from hf_diversity.training import hardware
from hf_diversity.training.assembly import Placement, new_learner, scratch_model, tokens_of
from hf_diversity.training.config import ALL_BUT_TASKS
from hf_diversity.training.lifecycle import evaluation_steps
from hf_diversity.training.options import Launch, RecipeLaunch
from hf_diversity.training.presets import run_config
from hf_diversity.training.stack import Stack
from hf_diversity.training.trainer import new_trainer, training_arguments

ON_GPU = torch.cuda.is_available()
NUM_LAPS = 6  # the first warms up


class Stopwatch(transformers.TrainerCallback):
    """The median lap."""

    def __init__(self, lap_steps):
        self.lap_steps, self.num_steps, self.marks = lap_steps, NUM_LAPS * lap_steps, []

    def mark(self, step):
        if step % self.lap_steps == 0:
            self.marks.append(now())

    def on_step_end(self, args, state, control, **_):
        self.mark(state.global_step)
        control.should_training_stop = state.global_step == self.num_steps

    @property
    def milliseconds(self):
        return statistics.median(b - a for a, b in itertools.pairwise(self.marks)) / self.lap_steps * 1e3


def now():
    if ON_GPU:
        torch.cuda.synchronize()
    return time.process_time() if os.environ.get("OMP_NUM_THREADS") == "1" else time.perf_counter()


def floor(config):
    """The step's matrix products, at the rate of one large product. Attention is counted as nothing."""
    tokens, square = tokens_of(config, Launch()), torch.randn(2_048, 2_048)
    batch = {name: rows[None] for name, rows in as_tensors(tokens.rows(0, config.batch_size)).items()}
    with FlopCounterMode(display=False) as counter:
        Stack([scratch_model(config, tokens)], torch.device("cpu")).gradients(batch, 0)
    rate = 2 * len(square) ** 3 / min(timeit.repeat(lambda: square @ square, number=1))
    return counter.get_total_flops() / rate * 1e3


def stock(config, folder, watch):
    tokens = tokens_of(config, Launch())
    columns = as_tensors(tokens.rows(0, watch.num_steps * config.batch_size))
    input_ids, labels = columns["input_ids"].long(), columns.get("labels", columns["input_ids"]).long()
    lengths = lengths_of(columns) if labels.ndim == 2 else (input_ids != tokens.tokenizer.pad_token_id).sum(1)

    def collate(picks):
        batch = {"input_ids": input_ids[picks], "labels": labels[picks]}
        if "labels" in columns:
            batch["attention_mask"] = torch.arange(input_ids.shape[1]) < lengths[picks, None]
            longest = lengths[picks].max()
            batch = {name: rows[:, :longest].contiguous() if rows.ndim == 2 else rows for name, rows in batch.items()}
        return batch

    args = transformers.TrainingArguments(
        folder,
        max_steps=watch.num_steps,
        per_device_train_batch_size=config.batch_size,
        learning_rate=config.learning_rate,
        max_grad_norm=config.max_grad_norm,
        save_strategy="no",
        disable_tqdm=True,
        use_cpu=not ON_GPU,
    )
    trainer = transformers.Trainer(
        scratch_model(config, tokens), args, collate, range(len(input_ids)), callbacks=[watch]
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    return watch.milliseconds


def recipe(config, folder, watch):
    config, run = config.with_training(num_evals=1), Run(Path(folder))
    launch = RecipeLaunch(disable_tqdm=True, save_steps=10**9)
    trainer = new_trainer(config, run, launch, training_arguments(config, run, launch))
    trainer.add_callback(watch)
    trainer.train()
    return watch.milliseconds, evaluation_milliseconds(trainer.lifecycle.learner)


def stack(config, seeds, watch):
    options = {name: value for name, value in config.options.items() if name != "data_seed"}
    configs = [run_config("none", **options | {"seed": seed}) for seed in seeds]
    learner = new_learner(configs, [None] * len(configs), Launch(), Placement(hardware.choose_device(False)))
    for step, batch in enumerate(learner.batches(0, watch.num_steps), 1):
        learner.step(batch, step)
        watch.mark(step)
    return watch.milliseconds / len(configs), evaluation_milliseconds(learner) / len(configs)


def worker(config, seed, watch):
    hardware.use_threads(1)
    return stack(config, [seed], watch)


def sweep(config, num_runs, watch):
    """As the sweep does it: a stack on a GPU, or a run on each core."""
    if ON_GPU:
        return stack(config, range(num_runs), watch)
    cores = hardware.num_cores()
    timings = joblib.Parallel(cores)(joblib.delayed(worker)(config, seed, watch) for seed in range(cores))
    return [statistics.mean(column) / cores for column in zip(*timings, strict=True)]


def evaluation_milliseconds(learner):
    learner.evaluate(1)
    began = now()
    learner.evaluate(1)
    return (now() - began) * 1e3


def main():
    parser = Parser(description=__doc__)
    parser.add_flag("preset", "Default: paper.")
    parser.add_flag("runs", "Runs in the GPU's stack. Default: 81.")
    parser.add_flag("lap_steps", "Steps in each of the five timed laps. Default: 20, or 100 on a GPU.")
    parser.add_options("the run", [*ALL_BUT_TASKS, *TASKS.values()])
    options = {"preset": "paper", "runs": 81} | parser.read(None)
    watch = functools.partial(Stopwatch, int(options.pop("lap_steps", 100 if ON_GPU else 20)))
    num_runs, config = int(options.pop("runs")), run_config(**options)
    transformers.logging.set_verbosity_error()
    hardware.use_threads(hardware.num_cores())

    num_evals = len(evaluation_steps(config.max_steps, config.num_evals))
    with tempfile.TemporaryDirectory() as folder:
        baseline = stock(config, folder, watch())
        print(f"{options} on {hardware.device_name(hardware.choose_device(False))}, {hardware.num_cores()} cores")
        print(f"stock Trainer {baseline:8.3f} ms", flush=True)
        for name, measure in (("recipe", recipe), ("sweep", sweep)):
            step, evaluation = measure(config, folder if measure is recipe else num_runs, watch())
            share = num_evals * evaluation / (num_evals * evaluation + config.max_steps * step)
            print(f"{name:13} {step:8.3f} ms  {baseline / step:6.1f}x  evaluation: {share:.1%} of a run", flush=True)
    if not ON_GPU:
        print(f"floor         {(least := floor(config)):8.3f} ms  {baseline / least:6.1f}x")


if __name__ == "__main__":
    main()
