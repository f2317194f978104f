"""Muon (Jordan et al., 2024) with AdamW for the other weights, as one optimiser that also takes a stack's weights.

Muon replaces a matrix's momentum by the nearest orthogonal matrix, nearly. It is scaled to the size of an AdamW update,
so that the two share a learning rate and a weight decay: `torch.optim.Muon` with `adjust_lr_fn="match_rms_adamw"`.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.optim.adamw import adamw

NEWTON_SCHULZ, NUM_ITERATIONS = (3.4445, -4.7750, 2.0315), 5
MAX_BATCH = 2**24  # numbers that are orthogonalised together


class Muon(torch.optim.Optimizer):
    """Groups with `muon=True` hold matrices, after any leading axes. Their momentum is `betas[0]`."""

    def __init__(self, groups: list[dict[str, Any]], lr: float, betas: tuple[float, float]) -> None:
        # With `fused`, a loaded count of steps goes to its weight's device.
        super().__init__(groups, {"lr": lr, "betas": betas, "weight_decay": 0.0, "muon": False, "fused": True})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        loss = closure and torch.enable_grad()(closure)()
        for group in self.param_groups:
            if weights := [weight for weight in group["params"] if weight.grad is not None]:
                (self._muon if group["muon"] else self._adamw)(
                    weights, group["lr"], group["weight_decay"], *group["betas"]
                )
        return loss

    def _muon(self, weights: list[Any], lr: float, decay: float, momentum: float, _: float) -> None:
        for batch in _batches(weights):
            grads: list[Any] = [weight.grad for weight in batch]
            buffers = self._moments(batch, "momentum_buffer")
            torch._foreach_lerp_(buffers, grads, 1 - momentum)
            nesterov = torch.stack(
                [_whole(grad.lerp(mean, momentum)) for grad, mean in zip(grads, buffers, strict=True)]
            )
            updates = [_like(weight, update) for weight, update in zip(batch, orthogonalize(nesterov), strict=True)]
            if decay:
                torch._foreach_mul_(batch, 1 - lr * decay)
            torch._foreach_add_(batch, updates, alpha=-lr * 0.2 * math.sqrt(max(batch[0].shape[-2:])))

    def _adamw(self, weights: list[Any], lr: float, decay: float, beta1: float, beta2: float) -> None:
        for weight in (weight for weight in weights if not self.state[weight]):
            self.state[weight]["step"] = torch.zeros((), device=weight.device)
        adamw(
            weights, [weight.grad for weight in weights], self._moments(weights, "exp_avg"),
            self._moments(weights, "exp_avg_sq"), [], [self.state[weight]["step"] for weight in weights], fused=True,
            amsgrad=False, beta1=beta1, beta2=beta2, lr=lr, weight_decay=decay, eps=1e-8, maximize=False,
        )  # fmt: skip

    def _moments(self, weights: list[Tensor], name: str) -> list[Tensor]:
        for weight in (weight for weight in weights if name not in self.state[weight]):
            self.state[weight][name] = torch.zeros_like(weight)
        return [self.state[weight][name] for weight in weights]


def orthogonalize(matrices: Float[Tensor, "*batch row column"]) -> Float[Tensor, "*batch row column"]:
    """Bring the singular values near 1, by Newton-Schulz iteration. float32 is the faster type on most CPUs."""
    is_tall, (a, b, c) = matrices.shape[-2] > matrices.shape[-1], NEWTON_SCHULZ
    x = matrices.flatten(0, -3).float()
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(NUM_ITERATIONS):
        gram = x.mT @ x if is_tall else x @ x.mT
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, x, factor, beta=a) if is_tall else torch.baddbmm(x, factor, x, beta=a)
    return x.view(matrices.shape).to(matrices.dtype)


def _batches(weights: list[Tensor]) -> Iterator[list[Tensor]]:
    alike = defaultdict(list)
    for weight in weights:
        alike[weight.shape, weight.dtype, weight.device].append(weight)
    for members in alike.values():
        size = max(1, MAX_BATCH // members[0].numel())
        yield from (members[start : start + size] for start in range(0, len(members), size))


def _whole(tensor: Any) -> Tensor:
    """FSDP gives each process a slice of a matrix, as a DTensor."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def _like(weight: Any, whole: Tensor) -> Tensor:
    if not hasattr(weight, "full_tensor"):
        return whole
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(whole, weight.device_mesh, weight.placements, src_data_rank=None)
