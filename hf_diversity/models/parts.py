"""The four parts of a transformer, for starting from another model's weights and for freezing.

A layer norm belongs to the part that it serves.
"""

import re
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from hf_diversity.core.options import InputError
from hf_diversity.models.options import ModelOptions

# The first match counts. A weight is inside the blocks if its name has a block's number.
INSIDE = {
    "attention": r"\b(ln_1|attn|attention|self_attn|self_attention|input_layernorm|self_attn_layer_norm)\.",
    "mlp": r"\b(ln_2|mlp|intermediate|output|fc[12]|final_layer_norm|post_attention_layernorm|\w+forward_layernorm)\.",
}
OUTSIDE = {
    "embeddings": r"\b(wte|wpe|embeddings?|embed_(tokens|in|positions)|word_embeddings(_layernorm)?)\.",
    "head": r"\b(ln_f|norm|norm_f|final_layer_?norm|lm_head|head|embed_out|pooler|classifier)\.",
}


def weights_in(model: Any, parts: str, option: str) -> set[str]:
    """The names of the weights in `parts`. Where the names leave any doubt, `option` is refused."""
    weights = dict(model.named_parameters(remove_duplicate=False))
    if parts in ("all", "none"):
        return set(weights) if parts == "all" else set()
    wanted, found = set(parts.split(",")), {}
    problem = f"{option}={parts} does not suit this {model.config.model_type}"
    for name in weights:
        patterns = INSIDE if re.search(r"\.\d+\.", name) else OUTSIDE
        found[name] = next((part for part, pattern in patterns.items() if re.search(pattern, name)), None)
        if name.replace("post_attention_layernorm", "post_feedforward_layernorm") in weights.keys() - {name}:
            found[name] = "attention"  # as in Gemma 2, whose norms follow the part that they serve
        if not found[name] and wanted & patterns.keys():
            raise InputError(f"{problem}: {name} is neither {' nor '.join(patterns)}; leave those parts out")
    for part in wanted - set(found.values()):
        raise InputError(f"{problem}, which has no {part}; leave that part out")
    chosen = {name for name, part in found.items() if part in wanted}
    taken = {id(weights[name]) for name in chosen}
    for name in (name for name in weights.keys() - chosen if id(weights[name]) in taken):
        raise InputError(f"{problem}: {name} is tied to a weight of those parts; name both parts, or neither")
    return chosen


@torch.no_grad()
def inherit_and_freeze(model: Any, options: ModelOptions) -> None:
    for name in weights_in(model, options.freeze, "freeze"):
        model.get_parameter(name).requires_grad_(False)
    if not options.init_from:
        return
    try:
        source = safe_open(options.init_from / "model.safetensors", "pt")
    except (OSError, SafetensorError):
        raise InputError(
            f"init_from={options.init_from} has no readable model.safetensors; give a finished run or a checkpoint"
        ) from None
    names, inherited = set(source.keys()), weights_in(model, options.init_parts, "init_parts")
    if options.init_parts == "all":  # a user's model may have drawn its buffers at random
        inherited |= names
    for name, parameter in (*model.named_parameters(), *model.named_buffers()):
        if name in inherited:
            weight = source.get_tensor(name) if name in names else None
            if weight is None or weight.shape != parameter.shape:
                found = "lacks it" if weight is None else f"has {tuple(weight.shape)}"
                raise InputError(
                    f"{name} has shape {tuple(parameter.shape)}, but init_from={options.init_from} {found}; "
                    "give this run the same sizes, or leave that part out of init_parts"
                )
            parameter.copy_(weight)
