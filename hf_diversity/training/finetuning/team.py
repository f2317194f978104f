"""The processes that train one run together, and how they share its weights.

By default each process holds the whole model and they add up their gradients (DDP). Under an accelerate config of type
FSDP each holds a share of every layer instead, through torch's `fully_shard`. Files always hold whole tensors, so a
run that was begun one way can go on in another.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from transformers import GradientCheckpointingLayer


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1
    shards: bool = False

    def gather(self, value: Any) -> list[Any]:
        """Every process's value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def add_up(self, tensor: Tensor) -> Tensor:
        """In place."""
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def place(self, model: Any) -> None:
        """Move the model to the device, or this process's share of it."""
        if self.shards:
            mesh = distributed.device_mesh.init_device_mesh(self.device.type, (self.size,))
            layers = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]
            for module in (*layers, model):
                fully_shard(module, mesh=mesh)
            distributed.fsdp.register_fsdp_forward_method(model, "generate")
        else:
            model.to(self.device)


@contextlib.contextmanager
def unsharded(model: Any) -> Iterator[None]:
    """Hold all weights for a while, so that each process can generate at its own pace."""
    modules = [module for module in model.modules() if isinstance(module, FSDPModule)]
    for module in modules:
        module.set_reshard_after_forward(False, recurse=False)
        module.unshard()
    yield
    for module in modules:
        module.set_reshard_after_forward(module is not model, recurse=False)
        module.reshard()


def whole(tensor: Tensor) -> Tensor:
    """Every process must call this."""
    return tensor.full_tensor().cpu() if isinstance(tensor, DTensor) else tensor


def shared_like(weight: Tensor, tensor: Tensor) -> Tensor:
    """The inverse of `whole`."""
    return distribute_tensor(tensor, weight.device_mesh, weight.placements) if isinstance(weight, DTensor) else tensor
