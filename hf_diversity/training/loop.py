"""The sweep's training loop: one stack of runs, from their last checkpoint to their end."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from hf_diversity.core.runs import Run
from hf_diversity.training import checkpoints, hardware
from hf_diversity.training.optimizer import clip_each_run, map_moments, new_optimizers
from hf_diversity.training.options import Launch
from hf_diversity.training.stack import Batch, Stack
from hf_diversity.training.task import Task, evaluation_steps

TOKENS_PER_BLOCK = 2**17  # of each run; batches are drawn many steps at a time


class StackTrainer:
    """Trains tasks that differ only in what `RunConfig.STACKS_OVER` allows."""

    def __init__(self, tasks: Sequence[Task], launch: Launch, num_steps: int) -> None:
        self.tasks, self.launch, self.config = tasks, launch, tasks[0].config
        for task in tasks:
            task.stacked_with = tasks
        models = [task.new_model() for task in tasks]
        seeds = [task.config.seed for task in tasks]
        self.stack = Stack(models, hardware.choose_device(launch.use_cpu), launch.fast, num_steps, seeds)
        self.optimizer, self.scheduler = new_optimizers(self.config, models[0], self.stack.weights)

    def train(self, runs: Sequence[Run], start: int, count_steps: Callable[[int], None]) -> None:
        """`runs` are locked, and each has a checkpoint at `start` unless that is 0."""
        if start:
            self._resume(runs, start)
        for run, task in zip(runs, self.tasks, strict=True):
            run.start(task.config, hardware.device_name(self.stack.device), start)
        live, last = dict(enumerate(runs)), self.config.max_steps
        scored, save_steps = evaluation_steps(last, self.config.num_evals), self.launch.steps_between_saves(self.config)

        for step, batch in enumerate(self.batches(start, last), start + 1):
            self.step(batch, step)
            count_steps(len(runs))
            if step in scored or step % save_steps == 0:
                for index in (~self.stack.is_finite()).nonzero()[:, 0].tolist():
                    if index in live:
                        live.pop(index).end("diverged", step)
            if not live:
                return
            if step in scored:
                scores = self.tasks[0].score(self.tasks, self.stack)
                for index, run in live.items():
                    run.add_scores(step, scores[index])
            if step % save_steps == 0 and step < last:
                self._save(live, step)

        self.stack.update_models()
        for index, run in live.items():
            checkpoints.finish(run, last, self.stack.models[index], self.tasks[index].tokenizer())

    def step(self, batch: Batch, step: int) -> None:
        _, grads = self.stack.gradients(batch, step)
        for name, weight in self.stack.weights.items():
            weight.grad = grads[name] if weight.requires_grad else None
        if self.config.max_grad_norm:
            trained = (weight.grad for weight in self.stack.weights.values() if weight.grad is not None)
            clip_each_run(trained, self.config.max_grad_norm)
        self.optimizer.step()
        self.scheduler.step()

    def batches(self, start: int, stop: int) -> Iterator[Batch]:
        """The batches of steps `start + 1` to `stop`. Threads draw the next block while this one is trained on."""
        size, device = self.config.batch_size, self.stack.device
        block_steps = math.ceil(TOKENS_PER_BLOCK / (size * self.tasks[0].rows(0, 1)["input_ids"].size))

        def draw(first: int) -> Batch:
            last = min(first + block_steps, stop)
            parts = list(drawers.map(lambda task: task.rows(first * size, last * size), self.tasks))
            block = {name: torch.from_numpy(np.stack([part[name] for part in parts])) for name in parts[0]}
            return {name: rows.pin_memory() if device.type == "cuda" else rows for name, rows in block.items()}

        with ThreadPoolExecutor(4) as drawers, ThreadPoolExecutor(1) as ahead:
            coming = ahead.submit(draw, start)
            for first in range(start, stop, block_steps):
                block = {name: rows.to(device, non_blocking=True) for name, rows in coming.result().items()}
                if first + block_steps < stop:
                    coming = ahead.submit(draw, first + block_steps)
                for row in range(0, block["input_ids"].shape[1], size):
                    yield {name: rows[:, row : row + size] for name, rows in block.items()}

    def _save(self, live: dict[int, Run], step: int) -> None:
        self.stack.update_models()
        state = map_moments(torch.Tensor.cpu, self.optimizer.state_dict())
        for index, run in live.items():
            own = map_moments(lambda moment, index=index: moment[index].clone(), state)
            model, tokenizer = self.stack.models[index], self.tasks[index].tokenizer()
            checkpoints.save(run, step, model, tokenizer, own, self.scheduler.state_dict())

    def _resume(self, runs: Sequence[Run], step: int) -> None:
        states = [checkpoints.load(run, step, model) for run, model in zip(runs, self.stack.models, strict=True)]
        self.stack.update_weights()
        self.optimizer.load_state_dict(map_moments(lambda *moments: torch.stack(moments), *(own for own, _ in states)))
        self.scheduler.load_state_dict(states[0][1])
