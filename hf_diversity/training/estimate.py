"""How long a grid will take on this machine, from timing a few steps of each shape."""

import time
from collections.abc import Sequence

from hf_diversity.training import hardware
from hf_diversity.training.assembly import Placement, new_learner, tokens_of
from hf_diversity.training.config import RunConfig
from hf_diversity.training.grid import my_share, place
from hf_diversity.training.lifecycle import evaluation_steps, start_of
from hf_diversity.training.options import SweepLaunch
from hf_diversity.training.sweep import plan_jobs, share_cores

TIMED_SECONDS, MAX_TIMED_RUNS = 0.2, 27
SCORING_COST = 1.5  # a test row, generated and then read for the loss, in trained rows


def estimate_seconds(configs: Sequence[RunConfig], launch: SweepLaunch) -> float:
    """The training that is left of `configs` in `launch.output_dir`."""
    assert launch.output_dir
    num_workers, num_threads = share_cores(my_share(configs, launch.shard), launch)
    hardware.use_threads(num_threads)
    timings: dict[object, tuple[float, float]] = {}
    workers = [0.0] * num_workers
    for job in plan_jobs(place(configs, launch.output_dir), launch):
        config, run = next(iter(job.items()))
        if (shape := (config.model, config.batch_size, tokens_of(config, launch).shape, len(job))) not in timings:
            timings[shape] = _time(list(job), launch)
        start, (per_step, per_evaluation) = start_of(config, run).step, timings[shape]
        num_evals = sum(step > start for step in evaluation_steps(config.max_steps, config.num_evals))
        num_evals += config.is_pretrained and not start
        workers[workers.index(min(workers))] += (config.max_steps - start) * per_step + num_evals * per_evaluation
    return max(workers)


def _time(configs: Sequence[RunConfig], launch: SweepLaunch) -> tuple[float, float]:
    """Seconds for a step and for an evaluation. A few runs stand for a larger stack, which might not fit."""
    timed = [config.with_training(max_steps=1) for config in configs[:MAX_TIMED_RUNS]]  # so that nothing is compiled
    placement = Placement(hardware.choose_device(launch.use_cpu), reuses_base=True)
    learner, scale = new_learner(timed, [None] * len(timed), launch, placement), len(configs) / len(timed)
    (batch,) = learner.batches(0, 1)
    learner.step(batch, 0)
    began, num_steps = time.perf_counter(), 0
    while time.perf_counter() - began < TIMED_SECONDS:
        learner.step(batch, num_steps := num_steps + 1)
    learner.is_finite()  # waits for the device
    stepped = time.perf_counter()
    per_step = (stepped - began) / num_steps * scale
    if tests := getattr(learner.tokens[0], "tests", None):  # an untrained model rambles, so its time would mislead
        return per_step, per_step * SCORING_COST * sum(len(each.rows) for each in tests.values()) / timed[0].batch_size
    learner.evaluate(1)
    return per_step, (time.perf_counter() - stepped) * scale
