"""The gradient of the mean loss over a step's labels, however its rows are shared among passes and processes.

Every process knows all the rows of a step, and so the number of labels. Each pass adds its part of the gradient into
one flat buffer, which a single call then sums over the processes, or clips.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from hf_diversity.kernels.cuda_graphs import Tensors, can_replay, on_device
from hf_diversity.training.finetuning import batches
from hf_diversity.training.finetuning.attention import is_packed
from hf_diversity.training.finetuning.memory import fit_training
from hf_diversity.training.finetuning.rows import Row
from hf_diversity.training.finetuning.team import Team


class Gradients:
    def __init__(self, model: Any, rows: Sequence[Row], batch_size: int, team: Team) -> None:
        """`rows` are all that may be trained on."""
        self.model, self.team, self.max_rows = model, team, batch_size // team.size
        self.longest = max(len(row.tokens) for row in rows)
        self.max_tokens = fit_training(model, self.longest, team.size if team.shards else 1)
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]
        self.replays = is_packed(model) and can_replay(model)
        self._pass: Callable[[Tensors], Tensor] | None = None
        if not team.shards:
            sizes = [weight.numel() for weight in self.weights]
            self.flat = torch.zeros(sum(sizes), device=team.device)
            for weight, part in zip(self.weights, self.flat.split(sizes), strict=True):
                weight.grad = part.view_as(weight)

    def compute(self, rows: Sequence[Row], max_norm: float = 0.0) -> Tensor:
        """Set each trained weight's `grad`, clipped to `max_norm` unless that is 0, and return the mean loss."""
        self._pass = self._pass or self._prepare()
        if self.team.shards:
            self.model.zero_grad()
        else:
            self.flat.zero_()
        share = torch.tensor(1 / sum(len(row.labels) for row in rows))
        passes = batches.batches_of(self.model, rows[self.team.rank :: self.team.size], self.max_tokens, self.longest)
        loss = torch.stack([self._pass({**self._shaped(batch), "share": share}) for batch in passes]).sum()
        if not self.team.shards:
            self.team.add_up(self.flat)
            if max_norm:
                self.flat.mul_((max_norm / (self.flat.norm() + 1e-6)).clamp(max=1))
        elif max_norm:
            torch.nn.utils.clip_grad_norm_(self.weights, max_norm)
        return self.team.add_up(loss)

    def release(self) -> None:
        """Give back the memory of recorded passes, until the next step."""
        self._pass = None

    def _prepare(self) -> Callable[[Tensors], Tensor]:
        model, longest = self.model, self.longest
        undo_averaging = self.team.size if self.team.shards else 1

        def run(inputs: Tensors) -> Tensor:
            batch = dict(inputs)
            loss = batch.pop("share") * batches.summed_loss(model, batch, longest)
            (loss * undo_averaging).backward()
            return loss.detach()

        run_pass = on_device(run, model, self.replays)
        if self.replays:
            count = min(self.max_rows, -(-self.max_tokens // longest))
            largest = batches.pack([Row([0] * min(longest, self.max_tokens // count + 2), 1)] * count)
            run_pass({**self._shaped(largest), "share": torch.tensor(0.0)})
        return run_pass

    def _shaped(self, batch: Tensors) -> Tensors:
        return batches.round_up(batch, self.max_rows) if self.replays else batch
