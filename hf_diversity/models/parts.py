"""The four parts of a transformer, for starting from another model's weights and for freezing.

A layer norm belongs to the part that it serves.
"""

import re

import torch
from safetensors import SafetensorError, safe_open

from hf_diversity.core.options import InputError
from hf_diversity.models.options import ModelOptions

PATTERNS = {  # the first match counts; the names are GPT-2's and BERT's
    "embeddings": r"\b(wte|wpe|embeddings)\.",
    "attention": r"\b(ln_1|attn|attention)\.",
    "mlp": r"\b(ln_2|mlp|intermediate|output)\.",
    "head": r"\b(ln_f|lm_head|pooler|classifier)\.",
}


def in_parts(name: str, parts: str) -> bool:
    part = next(part for part, pattern in PATTERNS.items() if re.search(pattern, name))
    return parts == "all" or part in parts.split(",")


@torch.no_grad()
def inherit_and_freeze(model: torch.nn.Module, options: ModelOptions) -> None:
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(not in_parts(name, options.freeze))
    if not options.init_from:
        return
    try:
        source = safe_open(options.init_from / "model.safetensors", "pt")
    except (OSError, SafetensorError):
        raise InputError(
            f"init_from={options.init_from} has no readable model.safetensors; give a finished run or a checkpoint"
        ) from None
    names = set(source.keys())
    for name, parameter in model.named_parameters():
        if in_parts(name, options.init_parts):
            weight = source.get_tensor(name) if name in names else None
            if weight is None or weight.shape != parameter.shape:
                found = "lacks it" if weight is None else f"has {tuple(weight.shape)}"
                raise InputError(
                    f"{name} has shape {tuple(parameter.shape)}, but init_from={options.init_from} {found}; "
                    "give this run the same sizes, or leave that part out of init_parts"
                )
            parameter.copy_(weight)
