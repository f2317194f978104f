"""Train a grid of runs: skip what has ended, resume the rest, and keep the whole machine busy.

A GPU trains runs of one shape as a stack. Stacking gains nothing on a CPU, so there each core trains its own run.
"""

import contextlib
import gc
import itertools
import os
import signal
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import joblib
import numpy as np
import psutil
import torch
import transformers
from tqdm import tqdm

from hf_diversity.core.runs import Busy, Run
from hf_diversity.models.build import can_stack
from hf_diversity.training import hardware, publishing
from hf_diversity.training.assembly import Placement, check
from hf_diversity.training.config import RunConfig
from hf_diversity.training.grid import check_folder, my_share, place
from hf_diversity.training.lifecycle import Lifecycle, explaining_memory, is_done, lacks_weights, start_of, tell
from hf_diversity.training.optimizer import UPDATE_OPTIONS, update_rule
from hf_diversity.training.options import SweepLaunch

Job = dict[RunConfig, Run]
MAX_STACK_SIZE = 128
OWN_TO_EACH_RUN = {"seed", "data_seed", "initializer_range", "init_from", "init_parts", *UPDATE_OPTIONS}  # of a stack
BYTES_PER_WORKER = 1.5e9
DEAF_TO_CTRL_C = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}  # the sweep stops them


def train_grid(configs: Sequence[RunConfig], launch: SweepLaunch) -> dict[RunConfig, Run]:
    """Train this process's share of `configs` in `launch.output_dir`, and return the runs of all of them."""
    assert launch.output_dir
    runs = place(configs, launch.output_dir)
    publishing.trackers(launch)
    tell(list(filter(None, map(lacks_weights, runs.values()))))
    jobs = plan_jobs(runs, launch, tell)
    num_workers, num_threads = share_cores(my_share(configs, launch.shard), launch)
    while jobs:
        with explaining_memory(next(iter(jobs[0]))), _progress(jobs, launch.disable_tqdm) as counters:
            joblib.Parallel(min(num_workers, len(jobs)), batch_size=1, **DEAF_TO_CTRL_C)(
                joblib.delayed(_work)(job, launch, num_threads, counters, index, os.getpid())
                for index, job in enumerate(jobs)
            )
        for run in (run for job in jobs for config, run in job.items() if not is_done(config, run)):
            tell([f"Waiting for the process that is training {run.path}"])
            with run.locked(wait=True):
                pass
        jobs = plan_jobs(runs, launch)  # what that process left undone
    return runs


def plan_jobs(runs: Job, launch: SweepLaunch, say: Callable[[list[str]], object] = list) -> list[Job]:
    """The stacks that this process has left to train. Each of their runs is checked, and `say` is given the notes."""
    stacks_well = launch.fast and hardware.choose_device(launch.use_cpu).type == "cuda"
    size = launch.stack_size or (MAX_STACK_SIZE if stacks_well else 1)
    groups: dict[object, Job] = defaultdict(dict)
    stackable: dict[object, bool] = {}
    notes: list[str] = []
    for config in my_share(list(runs), launch.shard):
        if is_done(config, runs[config]) or lacks_weights(runs[config]):
            continue
        with explaining_memory(config):
            tokens, model = check(config, launch)
        shared = [
            value for part in (config.model, config.training) for name, value in part if name not in OWN_TO_EACH_RUN
        ]
        if (key := (*shared, tokens.shape)) not in stackable:
            stackable[key] = size > 1 and model is not None and can_stack(model)
            if size > 1 and model is not None and not stackable[key]:
                notes.append(f"model_type={config.model_type} cannot be stacked, so each of its runs trains alone.")
        notes += tokens.notes()
        groups[(key, start_of(config, runs[config]).step) if stackable[key] else config][config] = runs[config]
    say(list(dict.fromkeys(notes)))
    return [job for group in groups.values() for job in _split(group, size)]


def share_cores(configs: Sequence[RunConfig], launch: SweepLaunch) -> tuple[int, int]:
    """Workers, and threads for each. Sums round by their thread count, so it ignores how many runs have ended."""
    cores = hardware.num_cores()
    if hardware.choose_device(launch.use_cpu).type == "cuda":
        return 1, min(cores, 4)
    if any(config.is_pretrained for config in configs):  # a pretrained model is loaded once, and uses every core
        return 1, cores
    num_runs = len(configs)
    workers = max(
        1, min(num_runs, launch.num_workers or min(cores, int(psutil.virtual_memory().total / BYTES_PER_WORKER)))
    )
    return workers, max(1, cores // workers)


def _split(job: Job, size: int) -> list[Job]:
    """As few stacks of at most `size` as can be, as even as can be. Runs that can share an optimiser are neighbours."""
    members, count = sorted(job, key=update_rule), -(-len(job) // size)
    edges = [len(job) * index // count for index in range(count + 1)]
    return [{config: job[config] for config in members[start:stop]} for start, stop in itertools.pairwise(edges)]


def _work(job: Job, launch: SweepLaunch, num_threads: int, counters: Path, index: int, parent: int) -> None:
    steps_done = np.memmap(counters, np.int64, "r+")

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
                check_folder(config, run)
                mine[config] = run
        train_job(mine, launch, report)


def train_job(job: Job, launch: SweepLaunch, count_steps: Callable[[int], object] = int) -> None:
    """Train the job as one stack or, if that overflows the GPU, as two."""
    by_start: dict[int, Job] = defaultdict(dict)
    for config, run in job.items():
        if not is_done(config, run):
            by_start[start_of(config, run).step][config] = run
    for stack in by_start.values():
        if next(iter(stack)).is_pretrained or torch.cuda.is_initialized():
            gc.collect()  # the last run's modules refer to themselves, and hold its memory
            torch.cuda.empty_cache()
        try:
            _train_stack(stack, launch, count_steps)
            continue
        except torch.OutOfMemoryError:
            if len(stack) == 1:
                raise
        for half in _split(stack, -(-len(stack) // 2)):
            train_job(half, launch, count_steps)


def _train_stack(stack: Job, launch: SweepLaunch, count_steps: Callable[[int], object]) -> None:
    lifecycle = Lifecycle(stack, launch, Placement(hardware.choose_device(launch.use_cpu), reuses_base=True))
    lifecycle.begin()
    learner, start = lifecycle.learner, lifecycle.start
    for step, batch in enumerate(learner.batches(start, learner.training.max_steps), start + 1):
        lifecycle.after_step(step, learner.step(batch, step))
        count_steps(len(stack))
        if not lifecycle.live:
            break
    for run in stack.values():
        publishing.report_run(run, launch)


@contextlib.contextmanager
def _progress(jobs: Sequence[Job], disable: bool) -> Iterator[Path]:
    """One bar for all workers. They count their steps in a file, which a thread reads."""
    total = sum(config.max_steps - start_of(config, run).step for job in jobs for config, run in job.items())
    count, done = sum(map(len, jobs)), threading.Event()
    title = f"Training {count} run{'s' * (count > 1)}"
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,  # a worker that failed may hold its map
        tqdm(desc=title, total=total, unit="step", smoothing=0.05, disable=disable) as bar,
    ):
        np.zeros(len(jobs), np.int64).tofile(counters := Path(folder) / "steps")

        def follow() -> None:
            while not done.wait(1):
                bar.update(min(total, int(np.fromfile(counters, np.int64).sum())) - bar.n)

        (follower := threading.Thread(target=follow, daemon=True)).start()
        try:
            yield counters
        finally:
            done.set()
            follower.join()
        bar.update(total - bar.n)
