"""The optimiser and its schedule, the same for one model under `Trainer` and for a stack."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import get_scheduler
from transformers.pytorch_utils import Conv1D

from hf_diversity.kernels.muon import Muon

Optimizers = tuple[torch.optim.Optimizer, Any]
UPDATE_OPTIONS = (
    "optim", "learning_rate", "lr_scheduler_type", "warmup_steps", "weight_decay", "adam_beta1", "adam_beta2",
)  # fmt: skip


class Section(NamedTuple):
    """Neighbouring runs of a stack that agree in `UPDATE_OPTIONS`, and so share an optimiser."""

    runs: slice
    weights: dict[str, Tensor]
    """Views of the stack's."""
    optimizer: torch.optim.Optimizer
    scheduler: Any


def update_rule(config: Any) -> tuple[Any, ...]:
    return tuple(getattr(config, name) for name in UPDATE_OPTIONS)


def new_sections(configs: Sequence[Any], model: Any, weights: Mapping[str, Tensor]) -> list[Section]:
    sections: list[Section] = []
    for _, alike in itertools.groupby(configs, update_rule):
        start = sections[-1].runs.stop if sections else 0
        runs = slice(start, start + len(list(alike)))
        own = {name: weight.detach()[runs].requires_grad_(weight.requires_grad) for name, weight in weights.items()}
        sections.append(Section(runs, own, *new_optimizers(configs[start], model, own)))
    return sections


def new_optimizers(config: Any, model: Any, weights: Mapping[str, Tensor]) -> Optimizers:
    """`weights` are the model's, by name, alone or stacked. No optimiser mixes the runs, so one can serve many.

    Weight decay is on the weights of linear layers. Muon takes those too, but for the output head.
    """
    linear = [name for name, module in model.named_modules() if isinstance(module, nn.Linear | Conv1D)]
    matrices = {f"{name}.weight" for name in linear} | {name for name in weights if name.endswith(".in_proj_weight")}
    trained = {name: weight for name, weight in weights.items() if weight.requires_grad}

    def group(names: Any, **settings: Any) -> dict[str, Any]:
        return {"params": [weight for name, weight in trained.items() if name in names], **settings}

    decayed, rest = {"weight_decay": config.weight_decay}, group(trained.keys() - matrices, weight_decay=0.0)
    betas = config.adam_beta1, config.adam_beta2
    optimizer: torch.optim.Optimizer
    if config.optim == "muon":
        hidden = {name for name in matrices if not name.startswith(_head_prefix(model, linear))}
        groups = [group(hidden, **decayed, muon=True), group(matrices - hidden, **decayed), rest]
        optimizer = Muon(groups, config.learning_rate, betas)
    elif config.optim == "sgd":
        optimizer = torch.optim.SGD([group(matrices, **decayed), rest], config.learning_rate)
    else:
        optimizer = torch.optim.AdamW([group(matrices, **decayed), rest], config.learning_rate, betas, fused=True)
    schedule = "constant_with_warmup" if config.lr_scheduler_type == "constant" else config.lr_scheduler_type
    return optimizer, get_scheduler(schedule, optimizer, config.warmup_steps, config.max_steps)


def _head_prefix(model: Any, linear: list[str]) -> str:
    """The head is the layer that the model names as its output embeddings, or else its last linear one."""
    head = model.get_output_embeddings()
    return next((name for name, module in model.named_modules() if module is head), linear[-1] if linear else "") + "."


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
