"""AdamW and its schedule, the same for one model under `Trainer` and for a stack."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from transformers import get_scheduler
from transformers.pytorch_utils import Conv1D

from hf_diversity.training.options import RunConfig

Optimizers = tuple[torch.optim.Optimizer, Any]


def new_optimizers(config: RunConfig, model: torch.nn.Module, weights: Mapping[str, Tensor]) -> Optimizers:
    """AdamW acts on each number alone, so one optimiser over stacked `weights` equals one for each run."""
    linear = {
        f"{name}.weight" for name, module in model.named_modules() if isinstance(module, torch.nn.Linear | Conv1D)
    }
    trained = {name: weight for name, weight in weights.items() if weight.requires_grad}
    groups = [
        {"params": [weight for name, weight in trained.items() if name in linear], "weight_decay": config.weight_decay},
        {"params": [weight for name, weight in trained.items() if name not in linear], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, config.learning_rate, (config.adam_beta1, config.adam_beta2), fused=True)
    schedule = "constant_with_warmup" if config.lr_scheduler_type == "constant" else config.lr_scheduler_type
    return optimizer, get_scheduler(schedule, optimizer, config.warmup_steps, config.max_steps)


def clip_each_run(grads: Iterable[Tensor], max_norm: float) -> None:
    """`clip_grad_norm_`, for gradients whose first axis is the run."""
    flat = [grad.flatten(1) for grad in grads]
    scales = (max_norm / (torch.cat(flat, 1).norm(dim=1, keepdim=True) + 1e-6)).clamp(max=1)
    for grad in flat:
        grad.mul_(scales)


def map_moments(function: Any, *states: dict[str, Any]) -> dict[str, Any]:
    """An optimiser state whose moments are `function` of the states' moments. This stacks and unstacks them."""
    return states[0] | {
        "state": {
            index: {
                name: value.cpu() if name == "step" else function(*(state["state"][index][name] for state in states))
                for name, value in entry.items()
            }
            for index, entry in states[0]["state"].items()
        }
    }
