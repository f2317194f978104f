"""What the analyses share: they read a causal model at one slot, so they show it only the tokens up to that slot."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from hf_diversity.core.options import InputError
from hf_diversity.evaluation.rollout import check_fits
from hf_diversity.ssdm.world import World

CPU_BATCH_TOKENS = 2**11  # few enough for a small model's activations to stay in the processor's cache
ACCELERATOR_BATCH_TOKENS = 2**15


@contextmanager
def probing(model: Any, world: World) -> Iterator[None]:
    """Check that the model fits the world, and run it without dropout or gradients."""
    check_fits(model, world.options.vocab_size, world.options.seq_len)
    was_training = model.training
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        model.train(was_training)


def batches(prefixes: Int[np.ndarray, "row position"], device: torch.device) -> tuple[Tensor, ...]:
    num_tokens = CPU_BATCH_TOKENS if device.type == "cpu" else ACCELERATOR_BATCH_TOKENS
    return torch.from_numpy(prefixes).to(device, torch.long).split(max(1, num_tokens // prefixes.shape[1]))


def collected(outputs: list[Tensor]) -> Float[Tensor, "row ..."]:
    """What was read from each batch, in one tensor on the CPU."""
    joined = torch.cat(outputs).float().cpu()
    if not joined.isfinite().all():
        raise InputError("the model's outputs hold NaN or infinity, so it has diverged; use an earlier checkpoint")
    return joined


def check_count(name: str, count: Any, least: int) -> None:
    if not isinstance(count, Integral) or int(count) < least:
        raise InputError(f"{name}={count!r} will not do; use a whole number of at least {least}")
