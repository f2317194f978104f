"""Milliseconds per model and step: a stock `Trainer`, the recipe and the sweep, in one run.

    python benchmarks/training.py [--preset quick] [--runs 81] [any option of the recipe]

All three train the same model on the same rows. The stock Trainer reads them ready-made from memory, and pads each
batch only to its longest row. Timing starts after a warm-up and leaves evaluation out, which is reported apart.
"""

import statistics
import tempfile
import time
from pathlib import Path

import joblib
import torch
import transformers

from hf_diversity.flags import Parser
from hf_diversity.runs import Run
from hf_diversity.training import hardware
from hf_diversity.training.grid import TASKS, run_config
from hf_diversity.training.loop import StackTrainer
from hf_diversity.training.options import Launch, RecipeLaunch
from hf_diversity.training.task import evaluation_steps, task_of
from hf_diversity.training.trainer import FastTrainer

ON_GPU = torch.cuda.is_available()
WARM_UP, LAPS = 20, 5
LAP_STEPS = 100 if ON_GPU else 20
NUM_STEPS = WARM_UP + LAPS * LAP_STEPS


class Stopwatch(transformers.TrainerCallback):
    """The median lap."""

    def __init__(self):
        self.marks = []

    def mark(self, step):
        if step >= WARM_UP and (step - WARM_UP) % LAP_STEPS == 0:
            self.marks.append(now())

    def on_step_end(self, args, state, control, **_):
        self.mark(state.global_step)
        control.should_training_stop = state.global_step == NUM_STEPS

    @property
    def milliseconds(self):
        return statistics.median(b - a for a, b in zip(self.marks, self.marks[1:], strict=False)) / LAP_STEPS * 1e3


def now():
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def stock(config, folder):
    task, watch = task_of(config), Stopwatch()
    columns = {name: torch.from_numpy(rows) for name, rows in task.rows(0, NUM_STEPS * config.batch_size).items()}
    input_ids, padding = columns["input_ids"].long(), task.tokenizer().pad_token_id
    labels = columns.get("labels", input_ids).long()

    def collate(picks):
        batch = {"input_ids": input_ids[picks], "labels": labels[picks]}
        if padding is not None:
            batch["attention_mask"] = batch["input_ids"] != padding
            longest = batch["attention_mask"].sum(1).max()
            batch = {name: rows[:, :longest].contiguous() if rows.ndim == 2 else rows for name, rows in batch.items()}
        return batch

    args = transformers.TrainingArguments(
        folder,
        max_steps=NUM_STEPS,
        per_device_train_batch_size=config.batch_size,
        learning_rate=config.learning_rate,
        max_grad_norm=config.max_grad_norm,
        save_strategy="no",
        disable_tqdm=True,
        use_cpu=not ON_GPU,
    )
    trainer = transformers.Trainer(task.new_model(), args, collate, range(len(input_ids)), callbacks=[watch])
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    return watch.milliseconds


def recipe(config, folder):
    config, watch = config.model_copy(update={"num_evals": 1}), Stopwatch()
    trainer = FastTrainer(task_of(config), Run(Path(folder)), RecipeLaunch(disable_tqdm=True, save_steps=10**9))
    trainer.add_callback(watch)
    trainer.train()
    return watch.milliseconds, evaluation_milliseconds([trainer.task], trainer.stack)


def stack(config, seeds):
    tasks, watch = [task_of(config.model_copy(update={"seed": seed})) for seed in seeds], Stopwatch()
    trainer = StackTrainer(tasks, Launch(), config.max_steps)
    for step, batch in enumerate(trainer.batches(0, NUM_STEPS), 1):
        trainer.step(batch, step)
        watch.mark(step)
    return watch.milliseconds / len(tasks), evaluation_milliseconds(tasks, trainer.stack) / len(tasks)


def worker(config, seed):
    hardware.use_threads(1)
    return stack(config, [seed])


def sweep(config, num_runs):
    """As the sweep does it: a stack on a GPU, or a run on each core."""
    if ON_GPU:
        return stack(config, range(num_runs))
    cores = hardware.num_cores()
    timings = joblib.Parallel(cores)(joblib.delayed(worker)(config, seed) for seed in range(cores))
    return [statistics.mean(column) / cores for column in zip(*timings, strict=True)]


def evaluation_milliseconds(tasks, stack):
    tasks[0].score(tasks, stack)
    began = now()
    tasks[0].score(tasks, stack)
    return (now() - began) * 1e3


def main():
    parser = Parser(description=__doc__)
    parser.add_flag("preset", "Default: paper.")
    parser.add_flag("runs", "Runs in the GPU's stack. Default: 81.")
    parser.add_options("the run", TASKS.values())
    options = {"preset": "paper", "runs": 81} | parser.read(None)
    num_runs, config = int(options.pop("runs")), run_config(**options)
    transformers.logging.set_verbosity_error()
    hardware.use_threads(hardware.num_cores())

    num_evals = len(evaluation_steps(config.max_steps, config.num_evals))
    with tempfile.TemporaryDirectory() as folder:
        baseline = stock(config, folder)
        print(f"{options} on {hardware.device_name(hardware.choose_device(False))}, {hardware.num_cores()} cores")
        print(f"stock Trainer {baseline:8.3f} ms", flush=True)
        for name, measure in (("recipe", lambda: recipe(config, folder)), ("sweep", lambda: sweep(config, num_runs))):
            step, evaluation = measure()
            share = num_evals * evaluation / (num_evals * evaluation + config.max_steps * step)
            print(f"{name:13} {step:8.3f} ms  {baseline / step:6.1f}x  evaluation: {share:.1%} of a run", flush=True)


if __name__ == "__main__":
    main()
