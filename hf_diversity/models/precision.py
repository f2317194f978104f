"""Computing in 16 bits, with logits in 32.

Top logits can lie near −100, where bfloat16 counts in steps of 0.5, so that many tokens would tie. The output layer
therefore adds up its 16-bit inputs in float32 and keeps that result.
"""

from contextlib import AbstractContextManager
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

_ALIGNMENT = 64  # a GPU's fastest matrix kernels refuse odd sizes, such as GPT-2's 50,257 tokens


def has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def autocast(device: torch.device, dtype: torch.dtype | None) -> AbstractContextManager[Any]:
    is_low = dtype in (torch.bfloat16, torch.float16)
    return torch.autocast(device.type, dtype if is_low else torch.bfloat16, enabled=is_low)


def keep_logits_in_float32(model: Any, dtype: torch.dtype, is_whole: bool = True) -> None:
    """`is_whole` says that the output layer will not be sharded, so a frozen one can be copied in a better size."""
    head = model.get_output_embeddings()
    head = getattr(head, "base_layer", head)
    if dtype == torch.float32 or type(head) is not torch.nn.Linear:
        return
    aligned = None
    if is_whole and head.weight.is_cuda and not head.weight.requires_grad and head.out_features % 8:
        aligned = torch.nn.functional.pad(head.weight, (0, 0, 0, -head.out_features % _ALIGNMENT))

    def forward(hidden: Tensor) -> Tensor:
        weight = head.weight if aligned is None else aligned
        with autocast(hidden.device, None):
            logits = _WideProduct.apply(hidden.flatten(0, -2).to(dtype), weight.to(dtype))[:, : head.out_features]
        return (logits if head.bias is None else logits + head.bias).unflatten(0, hidden.shape[:-1])

    head.forward = forward  # type: ignore[method-assign,assignment]


class _WideProduct(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, hidden: Float[Tensor, "token width"], weight: Float[Tensor, "vocab width"]
    ) -> Float[Tensor, "token vocab"]:
        context.save_for_backward(hidden, weight)
        if hidden.is_cuda:
            return torch.mm(hidden, weight.T, out_dtype=torch.float32)
        return hidden.float() @ weight.float().T

    @staticmethod
    def backward(context: Any, grad: Float[Tensor, "token vocab"]) -> tuple[Tensor, Tensor | None]:  # type: ignore[override]
        hidden, weight = context.saved_tensors
        grad = grad.to(hidden.dtype)
        return grad @ weight, grad.T @ hidden if context.needs_input_grad[1] else None
