"""The one step interface: models with their rows and their optimiser, as the lifecycle and both loops use them."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from hf_diversity.data.collation import Batch, widened
from hf_diversity.tasks.tokens import Results, Tokens
from hf_diversity.training.checkpoints import Snapshot
from hf_diversity.training.config import RunConfig

TOKENS_PER_BLOCK = 2**17  # of each run; batches are drawn many steps at a time
States = tuple[dict[str, Any], dict[str, Any]]


class Learner(ABC):
    """Batches, losses and results have an entry for each run, even if there is only one."""

    optimizer: torch.optim.Optimizer
    scheduler: Any
    model: Any
    """These three are the first run's."""
    batch_device = torch.device("cpu")
    width = 0
    """Of every batch, if they must all have one."""

    def __init__(self, configs: Sequence[RunConfig], tokens: Sequence[Tokens], device: torch.device) -> None:
        self.configs, self.tokens, self.device, self.training = configs, tokens, device, configs[0].training
        for member in tokens:
            member.stacked_with, member.batch_size = tokens, self.training.batch_size

    @abstractmethod
    def backward(self, batch: Batch, step: int) -> Float[Tensor, " run"]:
        """Set the clipped gradient of each weight that the optimiser holds, and return the mean losses."""

    @abstractmethod
    def is_finite(self) -> Bool[Tensor, " run"]: ...

    @abstractmethod
    def evaluate(self, step: int) -> list[Results]: ...

    @abstractmethod
    def snapshots(self, with_states: bool) -> Callable[[int], Snapshot]:
        """Every process must call this. The function gives a run's snapshot by its index."""

    @abstractmethod
    def load_states(self, states: Sequence[States]) -> None: ...

    def step(self, batch: Batch, step: int) -> Float[Tensor, " run"]:
        losses = self.backward(batch, step)
        self.update()
        return losses

    def update(self) -> None:
        self.optimizer.step()
        self.scheduler.step()

    def draw(self, start: int, stop: int, mapper: Callable[..., Any] = map) -> Batch:
        """A range of each run's rows, on the CPU."""
        parts = list(mapper(lambda member: member.rows(start, stop), self.tokens))
        width = max(self.width, *(part["input_ids"].shape[1] for part in parts))
        parts = [widened(part, width) for part in parts]
        return {name: torch.from_numpy(np.stack([part[name] for part in parts])) for name in parts[0]}

    def batches(self, start: int, stop: int) -> Iterator[Batch]:
        """The batches of steps `start + 1` to `stop`. Threads draw the next block while this one is trained on."""
        size, device = self.training.batch_size, self.batch_device
        block_steps = math.ceil(TOKENS_PER_BLOCK / (size * self.tokens[0].longest))

        def draw(first: int) -> Batch:
            block = self.draw(first * size, min(first + block_steps, stop) * size, drawers.map)
            return {name: rows.pin_memory() if device.type == "cuda" else rows for name, rows in block.items()}

        with ThreadPoolExecutor(4) as drawers, ThreadPoolExecutor(1) as ahead:
            coming = ahead.submit(draw, start) if start < stop else None
            for first in range(start, stop, block_steps):
                assert coming
                block = {name: rows.to(device, non_blocking=True) for name, rows in coming.result().items()}
                if first + block_steps < stop:
                    coming = ahead.submit(draw, first + block_steps)
                for row in range(0, block["input_ids"].shape[1], size):
                    yield {name: rows[:, row : row + size] for name, rows in block.items()}


def saver(model: Any, tokenizer: Any, **settings: Any) -> Callable[[Path], None]:
    return functools.partial(_save, model, tokenizer, settings)


def _save(model: Any, tokenizer: Any, settings: dict[str, Any], folder: Path) -> None:
    model.save_pretrained(str(folder), **settings)
    tokenizer.save_pretrained(folder)
