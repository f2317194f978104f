"""How long a grid will take on this machine, from timing a few steps of each shape."""

import importlib
import time
from collections.abc import Sequence

from hf_diversity.training import checkpoints, hardware
from hf_diversity.training.grid import my_share, place
from hf_diversity.training.loop import StackTrainer
from hf_diversity.training.options import RunConfig, SweepLaunch
from hf_diversity.training.sweep import Job, plan_jobs, share_cores
from hf_diversity.training.task import evaluation_steps, task_of

TIMED_SECONDS = 0.2


def estimate_seconds(configs: Sequence[RunConfig], launch: SweepLaunch) -> float:
    """The training that is left of `configs` in `launch.output_dir`."""
    assert launch.output_dir
    num_workers, num_threads = share_cores(my_share(configs, launch.shard), launch)
    hardware.use_threads(num_threads)
    timings: dict[object, tuple[float, float]] = {}
    workers = [0.0] * num_workers
    for job in plan_jobs(place(configs, launch.output_dir), launch):
        config, run = next(iter(job.items()))
        if not config.TASK_CLASS:
            workers[0] += importlib.import_module(config.TRAINER).estimate_seconds(config, launch)
            continue
        if (shape := (config.stack_key, len(job))) not in timings:
            timings[shape] = _time(job, launch)
        start, (per_step, per_evaluation) = checkpoints.last_step(run), timings[shape]
        num_evals = sum(step > start for step in evaluation_steps(config.max_steps, config.num_evals))
        workers[workers.index(min(workers))] += (config.max_steps - start) * per_step + num_evals * per_evaluation
    return max(workers)


def _time(job: Job, launch: SweepLaunch) -> tuple[float, float]:
    """Seconds for a step and for an evaluation. A few runs stand for a larger stack, which might not fit."""
    tasks = [task_of(config) for config in list(job)[:27]]
    trainer, scale = StackTrainer(tasks, launch, num_steps=0), len(job) / len(tasks)
    (batch,) = trainer.batches(0, 1)
    trainer.step(batch, 0)
    began, num_steps = time.perf_counter(), 0
    while time.perf_counter() - began < TIMED_SECONDS:
        trainer.step(batch, num_steps := num_steps + 1)
    trainer.stack.is_finite()  # waits for the device
    stepped = time.perf_counter()
    tasks[0].score(tasks, trainer.stack)
    return (stepped - began) / num_steps * scale, (time.perf_counter() - stepped) * scale
