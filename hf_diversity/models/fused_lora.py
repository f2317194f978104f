"""The fast form of a model: the same modules and weights, with fewer passes over memory.

PEFT computes `x W + (x A) B s` as two full-size outputs, a scaling and a sum, with casts to float32 between them. Here
the adapter's small product is written first, and the frozen product is accumulated onto it inside the matrix kernel.
The backward pass does the same. Activations and norms that transformers spells out become single operators.
"""

from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from peft.tuners import lora
from torch import Tensor
from torch.nn import functional
from transformers.activations import NewGELUActivation

from hf_diversity.kernels.packed_attention import use_packed_attention

# The architectures in which only attention mixes tokens, and that the tests compare with the plain path.
FAST_MODEL_TYPES = ("gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3")
_FIXED_ROPE_TYPES = ("default", "linear", "llama3", "yarn")  # the others change with a batch's longest row


def has_fast_form(model: Any, longest: int) -> bool:
    """Whether `make_fast` leaves the results for rows of up to `longest` tokens as they are."""
    config, adapters = model.config, getattr(model, "peft_config", {}).values()
    rope = getattr(config, "rope_parameters", None) or {}
    return (
        config.model_type in FAST_MODEL_TYPES
        and not hasattr(config, "auto_map")
        and not getattr(model, "is_quantized", False)
        and all(map(_treats_tokens_alike, adapters))
        and rope.get("rope_type", "default") in _FIXED_ROPE_TYPES
        and longest <= (getattr(config, "sliding_window", None) or longest)
    )


def make_fast(model: Any) -> None:
    """Change how `model` computes, for good. What it saves stays the same."""
    use_packed_attention(model)
    for module in model.modules():
        if isinstance(module, lora.Linear) and _is_plain_lora(module):
            module.forward = partial(_adapted, module)  # type: ignore[method-assign]
        elif isinstance(module, NewGELUActivation):
            module.forward = partial(functional.gelu, approximate="tanh")
        elif type(module).__name__.endswith("RMSNorm"):
            module.forward = partial(_rms_norm, module)


def _treats_tokens_alike(adapter: Any) -> bool:
    """Prompt and prefix tuning add tokens to a row, and aLoRA acts only after some of them."""
    return adapter.peft_type == "LORA" and not getattr(adapter, "alora_invocation_tokens", None)


def _is_plain_lora(layer: Any) -> bool:
    """A saved adapter may be of a kind, such as DoRA, that is left to PEFT."""
    return list(layer.lora_A) == ["default"] and not layer.lora_variant and layer.lora_B["default"].bias is None


def _rms_norm(norm: Any, hidden: Tensor) -> Tensor:
    return functional.rms_norm(hidden, norm.weight.shape, norm.weight, norm.variance_epsilon)


def _adapted(layer: Any, inputs: Float[Tensor, "... inner"]) -> Float[Tensor, "... outer"]:
    base, down, up = layer.base_layer, layer.lora_A["default"].weight, layer.lora_B["default"].weight
    frozen = base.weight if layer.fan_in_fan_out else base.weight.T
    adapter = down.to(inputs.dtype), up.to(inputs.dtype), layer.scaling["default"]
    return _Adapted.apply(inputs.flatten(0, -2), *adapter, frozen, base.bias).unflatten(0, inputs.shape[:-1])


class _Adapted(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        inputs: Float[Tensor, "token inner"],
        down: Float[Tensor, "rank inner"],
        up: Float[Tensor, "outer rank"],
        scale: float,
        frozen: Float[Tensor, "inner outer"],
        bias: Tensor | None,
    ) -> Float[Tensor, "token outer"]:
        narrow = (inputs @ down.T).mul_(scale)
        context.save_for_backward(inputs, narrow, down, up, frozen)
        context.scale = scale
        return functional.linear(narrow, up, bias).addmm_(inputs, frozen)

    @staticmethod
    def backward(context: Any, grad: Float[Tensor, "token outer"]) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        inputs, narrow, down, up, frozen = context.saved_tensors
        narrow_grad = (grad @ up).mul_(context.scale)
        inputs_grad = (narrow_grad @ down).addmm_(grad, frozen.T) if context.needs_input_grad[0] else None
        return inputs_grad, narrow_grad.T @ inputs, grad.T @ narrow, None, None, None
