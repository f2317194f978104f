"""Telling logits that are off by one position from those of a bad model.

A bad model misplaces some facts. Shifted logits misplace nearly all, to the same side, and explain the generic tokens
no worse when they are moved back.
"""

from collections.abc import Mapping, Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from hf_diversity.core.options import InputError

SHIFTS = {-1: "before", 1: "after"}
NEARLY_ALL = 0.9


def shift_evidence(
    rows: Mapping[str, Tensor], sequences: Int[Tensor, "row position"], logits: Float[Tensor, "row half vocab"]
) -> Float[Tensor, "row shift 2"]:
    """Whether the slot's fact token is expected there instead (NaN if unknown), and the generic tokens' gain."""
    half, every, num_generic = logits.shape[1], torch.arange(len(logits)), int(rows["num_generic"][0])
    tokens, slot = sequences[:, half:], rows["target_position"] - half
    is_generic = (tokens >= 0) & (tokens < num_generic)
    generic = logits[..., :num_generic].float().log_softmax(-1).nan_to_num(-30).clamp(min=-30)

    def fact_share(position: Tensor) -> Tensor:
        return logits[every, position.clamp(0, half - 1)].float().softmax(-1)[:, num_generic:].sum(-1)

    def fit(shift: int) -> Tensor:
        return generic.roll(-shift, 1).gather(2, tokens.clamp(0, num_generic - 1)[..., None])[..., 0]

    evidence, positions = [], torch.arange(half)
    for shift in SHIFTS:
        is_inside = (positions + shift >= 0) & (positions + shift < half)
        is_moved = (fact_share(slot + shift) > 0.5) & (fact_share(slot) < 1 - NEARLY_ALL)
        is_known = is_inside[slot] & (tokens[every, slot] >= num_generic)
        counted = is_generic & is_inside & (positions + shift != slot[:, None])
        gain = ((fit(shift) - fit(0)) * counted).sum(1)
        evidence.append(torch.stack([is_moved.float().where(is_known, torch.nan), gain], 1))
    return torch.stack(evidence, 1)


def refuse_shifted(batches: Sequence[Float[Tensor, "row shift 2"]]) -> None:
    means = torch.cat([torch.empty(0, len(SHIFTS), 2), *batches]).nanmean(0).tolist()
    for side, (share_moved, gain) in zip(SHIFTS.values(), means, strict=True):
        if share_moved >= NEARLY_ALL and gain > -0.01:
            raise InputError(
                f"logits are shifted by one: they expect each target one position {side} its slot. Pass the model's "
                "output as it is, in which position i predicts token i + 1, or the logits of hf_diversity.complete"
            )
