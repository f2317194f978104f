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

from hf_diversity.core.options import InputError
from hf_diversity.kernels.packed_attention import KVCache, is_packed

ENOUGH_TOKENS = {"cpu": 1_024, "cuda": 4_096}  # a larger pass of a pretrained model is no faster
ENOUGH_SLOTS = {"cpu": 128, "cuda": 512}


def check_room(num_bytes: float, device: torch.device, name: str) -> None:
    if num_bytes > (total := _total(device)):
        raise InputError(
            f"the weights of {name} take {num_bytes / 1e9:.0f} GB, and the {device.type} has {total / 1e9:.0f} GB; "
            "add --load_in_4bit or --fp16, or use a smaller model"
        )


def fit_training(model: Any, longest: int, device: torch.device, dtype: torch.dtype, num_shards: int = 1) -> int:
    """The tokens in a pass. If a row of `longest` tokens needs it, this makes the model recompute its activations."""
    config = model.config.get_text_config()
    width, depth = config.hidden_size, config.num_hidden_layers
    inner = getattr(config, "intermediate_size", None) or 4 * width
    per_layer = (6 * width + 4 * inner) * dtype.itemsize * (1 if is_packed(model) else 2)
    per_layer += 16 * inner * getattr(config, "state_size", 0)  # a state-space layer keeps its state at each token
    room, for_logits = 0.8 * _room(model, device, num_shards), 14 * config.vocab_size
    fitting = room / (depth * per_layer + for_logits)
    if fitting < longest:
        recompute_activations(model)
        fitting = room / (depth * width * 4 + 2 * per_layer + for_logits)
    return max(longest, min(int(fitting), ENOUGH_TOKENS[device.type]))


def recompute_activations(model: Any) -> None:
    """A packed model has no dropout, and a CUDA graph could not record the generator's state."""
    recomputed = partial(checkpoint, use_reentrant=False, preserve_rng_state=not is_packed(model))
    for layer in model.modules():
        if isinstance(layer, GradientCheckpointingLayer) and not isinstance(layer.forward, partial):
            layer.forward = partial(recomputed, layer.forward)


def fit_generation(model: Any, capacity: int, dtype: torch.dtype) -> int:
    """How many rows of `capacity` tokens are generated at once."""
    per_row = 2 * capacity * math.prod(KVCache.token_shape(model.config)) * dtype.itemsize
    return max(1, min(int(0.7 * _room(model, model.device) / per_row), ENOUGH_SLOTS[model.device.type]))


def _room(model: Any, device: torch.device, num_shards: int = 1) -> float:
    """Bytes beside the weights, their gradients and AdamW's moments.

    This counts from the device's size and not from what is free, so that a resumed run rounds as the first one did.
    """
    sharers = 1 if device.type == "cuda" else 2 * int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    held = sum(each.numel() * each.element_size() * (4 if each.requires_grad else 1) for each in model.parameters())
    return _total(device) / sharers - held / num_shards


def _total(device: torch.device) -> float:
    if device.type != "cuda":
        return psutil.virtual_memory().total
    return torch.cuda.get_device_properties(device).total_memory * torch.cuda.get_per_process_memory_fraction(device)
