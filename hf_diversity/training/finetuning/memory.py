"""How much work fits on the device at once.

A step whose activations would not fit is cut into several passes, whose gradients add up. That costs no arithmetic.
Recomputing activations costs half as much again, so it is used only if a single row would not fit otherwise.
"""

import math
import os
from functools import partial
from typing import Any

import psutil
import torch
from torch.utils.checkpoint import checkpoint
from transformers import GradientCheckpointingLayer

from hf_diversity.training.finetuning.attention import KVCache, is_packed

ENOUGH_TOKENS = {"cpu": 1_024, "cuda": 4_096}  # a larger pass is no faster
ENOUGH_SLOTS = {"cpu": 128, "cuda": 512}


def compute_dtype(device: torch.device) -> torch.dtype:
    has_bfloat16 = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
    return torch.bfloat16 if has_bfloat16 else torch.float32


def fit_training(model: Any, longest: int, num_shards: int = 1) -> int:
    """The tokens in a pass. If a row of `longest` tokens needs it, this makes the model recompute its activations."""
    config = model.config.get_text_config()
    width, depth = config.hidden_size, config.num_hidden_layers
    inner = getattr(config, "intermediate_size", None) or 4 * width
    per_layer = (6 * width + 4 * inner) * compute_dtype(model.device).itemsize * (1 if is_packed(model) else 2)
    room, for_logits = 0.8 * _room(model, num_shards), 12 * config.vocab_size
    fitting = room / (depth * per_layer + for_logits)
    if fitting < longest:
        recompute_activations(model)
        fitting = room / (depth * width * 4 + 2 * per_layer + for_logits)
    return max(longest, min(int(fitting), ENOUGH_TOKENS[model.device.type]))


def recompute_activations(model: Any) -> None:
    """transformers' own switch works only in training mode, which would bring dropout with it."""
    for layer in model.modules():
        if isinstance(layer, GradientCheckpointingLayer):
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False, preserve_rng_state=False)


def fit_generation(model: Any, capacity: int) -> int:
    """How many rows of `capacity` tokens are generated at once."""
    per_row = 2 * capacity * math.prod(KVCache.token_shape(model.config)) * compute_dtype(model.device).itemsize
    return max(1, min(int(0.7 * _room(model) / per_row), ENOUGH_SLOTS[model.device.type]))


def _room(model: Any, num_shards: int = 1) -> float:
    """Bytes beside the weights, their gradients and AdamW's moments.

    This counts from the device's size and not from what is free, so that a resumed run rounds as the first one did.
    """
    device = model.device
    if device.type == "cuda":
        share = torch.cuda.get_per_process_memory_fraction(device)
        total = torch.cuda.get_device_properties(device).total_memory * share
    else:
        total = psutil.virtual_memory().total / 2 / int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    held = sum(each.numel() * each.element_size() * (4 if each.requires_grad else 1) for each in model.parameters())
    return total - held / num_shards
