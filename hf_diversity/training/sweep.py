"""Train a grid of runs: skip what has ended, resume the rest, and keep the whole machine busy.

A GPU trains runs of one shape as a stack. Stacking gains nothing on a CPU, so there each core trains its own run.
"""

import contextlib
import gc
import importlib
import os
import signal
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import psutil
import torch
import transformers
from tqdm import tqdm

from hf_diversity.core.runs import Busy, Run
from hf_diversity.training import checkpoints, hardware
from hf_diversity.training.grid import my_share, place
from hf_diversity.training.loop import StackTrainer
from hf_diversity.training.options import RunConfig, SweepLaunch
from hf_diversity.training.task import task_of

Job = dict[RunConfig, Run]
MAX_STACK_SIZE = 128
BYTES_PER_WORKER = 1.5e9
DEAF_TO_CTRL_C = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}  # the sweep stops them


def train_grid(configs: Sequence[RunConfig], launch: SweepLaunch) -> dict[RunConfig, Run]:
    """Train this process's share of `configs` in `launch.output_dir`, and return the runs of all of them."""
    assert launch.output_dir
    runs = place(configs, launch.output_dir)
    jobs = plan_jobs(runs, launch)
    for config in (config for job in jobs for config in job):
        if config.TASK_CLASS:
            task_of(config).check()
        else:
            importlib.import_module(config.TRAINER).check(config)
    num_workers, num_threads = share_cores(my_share(configs, launch.shard), launch)
    while jobs:
        with _progress(jobs, launch.disable_tqdm) as steps_done:
            joblib.Parallel(min(num_workers, len(jobs)), batch_size=1, **DEAF_TO_CTRL_C)(
                joblib.delayed(_work)(job, launch, num_threads, steps_done, index, os.getpid())
                for index, job in enumerate(jobs)
            )
        for run in (run for job in jobs for run in job.values() if not run.has_ended):
            print(f"Waiting for the process that is training {run.path}", file=sys.stderr, flush=True)
            with run.locked(wait=True):
                pass
        jobs = plan_jobs(runs, launch)  # what that process left undone
    return runs


def plan_jobs(runs: dict[RunConfig, Run], launch: SweepLaunch) -> list[Job]:
    """The stacks that this process has left to train."""
    stacks_well = launch.fast and hardware.choose_device(launch.use_cpu).type == "cuda"
    size = launch.stack_size or (MAX_STACK_SIZE if stacks_well else 1)
    groups = defaultdict(list)
    for config in my_share(list(runs), launch.shard):
        if not runs[config].has_ended:
            groups[config.stack_key, checkpoints.last_step(runs[config])].append(config)
    stacks = ({config: runs[config] for config in group} for group in groups.values())
    return [job for stack in stacks for job in _split(stack, size if next(iter(stack)).TASK_CLASS else 1)]


def share_cores(configs: Sequence[RunConfig], launch: SweepLaunch) -> tuple[int, int]:
    """Workers, and threads for each. Sums round by their thread count, so it ignores how many runs have ended."""
    cores = hardware.num_cores()
    if hardware.choose_device(launch.use_cpu).type == "cuda":
        return 1, min(cores, 4)
    if not all(config.TASK_CLASS for config in configs):  # a pretrained model is loaded once, and uses every core
        return 1, cores
    num_runs = len(configs)
    workers = max(
        1, min(num_runs, launch.num_workers or min(cores, int(psutil.virtual_memory().total / BYTES_PER_WORKER)))
    )
    return workers, max(1, cores // workers)


def _split(job: Job, size: int) -> list[Job]:
    """As few stacks of at most `size` as can be, as even as can be."""
    members, count = list(job.items()), -(-len(job) // size)
    return [dict(members[index::count]) for index in range(count)]


def _work(job: Job, launch: SweepLaunch, num_threads: int, steps_done: np.ndarray, index: int, parent: int) -> None:
    def report(steps: int) -> None:
        steps_done[index] += steps
        if parent not in (os.getpid(), os.getppid()):  # the sweep was killed, so its workers must free their runs
            os._exit(1)

    hardware.use_threads(num_threads)
    transformers.logging.disable_progress_bar()
    with contextlib.ExitStack() as locks:
        mine = {}
        for config, run in job.items():
            with contextlib.suppress(Busy):  # another sweep has it
                locks.enter_context(run.locked())
                run.check(config)
                mine[config] = run
        _train(mine, launch, report)


def _train(job: Job, launch: SweepLaunch, report: Any) -> None:
    """Train the job as one stack or, if that overflows the GPU, as two."""
    by_start: dict[int, Job] = defaultdict(dict)
    for config, run in job.items():
        if run.has_ended:
            continue
        if config.TASK_CLASS:
            by_start[checkpoints.last_step(run)][config] = run
        else:
            importlib.import_module(config.TRAINER).train_in_sweep(config, run, launch, report)
    for start, stack in by_start.items():
        tasks = [task_of(config) for config in stack]
        try:
            StackTrainer(tasks, launch, tasks[0].config.max_steps).train(list(stack.values()), start, report)
            continue
        except torch.OutOfMemoryError:
            if len(stack) == 1:
                raise
        gc.collect()
        torch.cuda.empty_cache()
        for half in _split(stack, -(-len(stack) // 2)):
            _train(half, launch, report)


@contextlib.contextmanager
def _progress(jobs: Sequence[Job], disable: bool) -> Iterator[np.ndarray]:
    """One bar for all workers. They count their steps in a shared array, which a thread reads."""
    total = sum(config.max_steps - checkpoints.last_step(run) for job in jobs for config, run in job.items())
    title, done = f"Training {sum(map(len, jobs))} runs", threading.Event()
    with (
        tempfile.TemporaryDirectory() as folder,
        tqdm(desc=title, total=total, unit="step", smoothing=0.05, disable=disable) as bar,
    ):
        steps_done = np.memmap(Path(folder) / "steps", np.int64, "w+", shape=len(jobs))

        def follow() -> None:
            while not done.wait(1):
                bar.update(min(total, int(steps_done.sum())) - bar.n)

        threading.Thread(target=follow, daemon=True).start()
        try:
            yield steps_done
            bar.update(total - bar.n)
        finally:
            done.set()
