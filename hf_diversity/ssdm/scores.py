"""The scores of *Stats or Facts* (appendix C.2), each a value per example.

The completion is the second half of `sequences`, and `logits[:, i]` is the output that chose its token `i`.
The metrics, the callback, the sweep and the oracle all score through this module.
"""

from collections.abc import Mapping
from functools import cached_property

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

PerExample = Float[Tensor, " row"]

ACCURACIES = ("acc_fact", "acc_pos", "acc_pos_target", "acc_mem")
LOSSES = ("loss_fact", "loss_pos", "loss_stat", "loss_stat_reverse")


class Scores:
    """Completed rows of one world. Each public method is a score; the losses need `logits`."""

    def __init__(
        self,
        rows: Mapping[str, Tensor],
        sequences: Int[Tensor, "row position"],
        logits: Float[Tensor, "row half vocab"] | None = None,
    ) -> None:
        self._rows, self._sequences, self._given_logits = rows, sequences, logits
        self._half = sequences.shape[1] // 2
        self._every = torch.arange(len(sequences), device=sequences.device)
        self._slot = rows["target_position"]
        self._placed = sequences[self._every, self._slot]

    def all(self) -> dict[str, PerExample]:
        return {name: getattr(self, name)() for name in ACCURACIES + LOSSES}

    def acc_fact(self) -> PerExample:
        """Eq. 3: the right target is in the target slot."""
        return (self._placed == self._target).float()

    def acc_pos_target(self) -> PerExample:
        """The first term of Eq. 1: some fact token, source or target, is in the target slot."""
        return ((self._placed >= self._num_generic) & (self._placed < self._vocab_size)).float()

    def acc_pos(self) -> PerExample:
        """Eq. 1, halved to lie in [0, 1]: a fact token in the target slot, and generic tokens elsewhere."""
        return (self.acc_pos_target() + self._mean_off_slot(self._is_generic[:, self._half :].float())) / 2

    def acc_mem(self) -> PerExample:
        """The target slot holds a target that was trained in this template."""
        return ((self._rows["seen_targets"] == self._placed[:, None]).any(1) & (self._placed >= 0)).float()

    def loss_fact(self) -> PerExample:
        """Eq. 4: minus the log-probability of the right target in the target slot."""
        return -self._slot_log_probs[self._every, self._target]

    def loss_pos(self) -> PerExample:
        """Eq. 2: the same for any fact token in the target slot, plus its mean for generic tokens elsewhere."""
        fact = self._slot_log_probs[:, self._num_generic : self._vocab_size].logsumexp(-1)
        generic = self._logits[..., : self._num_generic].logsumexp(-1) - self._logits.logsumexp(-1)
        return -fact - self._mean_off_slot(generic)

    def loss_stat(self) -> PerExample:
        """Eq. 5: KL(model || chain), averaged over the completion's generic tokens. NaN if it has none."""
        return self._mean_divergence(*self._model_and_chain)

    def loss_stat_reverse(self) -> PerExample:
        """The same with KL(chain || model)."""
        return self._mean_divergence(*reversed(self._model_and_chain))

    @cached_property
    def _num_generic(self) -> int:
        return int(self._rows["num_generic"][0])

    @cached_property
    def _vocab_size(self) -> int:
        """A model may have more tokens than the world; those are neither generic nor fact tokens."""
        return self._num_generic + 2 * int(self._rows["num_facts"][0])

    @property
    def _target(self) -> Int[Tensor, " row"]:
        return self._rows["input_ids"][self._every, self._slot]

    @cached_property
    def _is_generic(self) -> Bool[Tensor, "row position"]:
        return (self._sequences >= 0) & (self._sequences < self._num_generic)

    @cached_property
    def _logits(self) -> Float[Tensor, "row half vocab"]:
        assert self._given_logits is not None
        return self._given_logits.float()

    @cached_property
    def _slot_log_probs(self) -> Float[Tensor, "row vocab"]:
        return self._logits[self._every, self._slot - self._half].log_softmax(-1)

    @cached_property
    def _model_and_chain(self) -> tuple[Float[Tensor, "row half generic"], Float[Tensor, "row half generic"]]:
        """Log-probabilities of the generic tokens. The chain continues from the last generic tokens before each."""
        positions = torch.arange(self._sequences.shape[1], device=self._sequences.device)
        last_generic = (positions * self._is_generic).cummax(1).values
        transitions, place = self._rows["transitions"], last_generic[:, self._half - 1 : -1]
        context, weight = self._sequences.gather(1, place), self._num_generic
        while weight < transitions.shape[1]:  # a chain of higher order
            place = last_generic.gather(1, (place - 1).clamp(min=0))
            context, weight = context + weight * self._sequences.gather(1, place), weight * self._num_generic
        chain = transitions[self._every[:, None], context]
        return self._logits[..., : self._num_generic].log_softmax(-1), chain.float().log()

    def _mean_divergence(self, log_p: Tensor, log_q: Tensor) -> PerExample:
        divergence = (log_p.exp() * (log_p - log_q)).masked_fill(log_p.exp() == 0, 0).sum(-1)
        counted = self._is_generic[:, self._half :]
        return divergence.masked_fill(~counted, 0).sum(1) / counted.sum(1)

    def _mean_off_slot(self, values: Float[Tensor, "row half"]) -> PerExample:
        return values.scatter(1, self._slot[:, None] - self._half, 0).sum(1) / (self._half - 1)
