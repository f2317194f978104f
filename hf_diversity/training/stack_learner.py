"""Small models from scratch, which step together through a `Stack`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from hf_diversity.data.collation import Batch, pad
from hf_diversity.data.tokenization import IGNORED, Row
from hf_diversity.evaluation.generation import Completion, generate, generate_in_step
from hf_diversity.kernels.packed_attention import use_packed_attention
from hf_diversity.models.fused_lora import has_fast_form
from hf_diversity.models.pretrained import copy_of
from hf_diversity.tasks.tokens import Results, Tokens
from hf_diversity.training.checkpoints import Snapshot
from hf_diversity.training.config import RunConfig
from hf_diversity.training.learner import Learner, States, saver
from hf_diversity.training.optimizer import clip_each_run, map_moments, new_sections
from hf_diversity.training.options import Launch
from hf_diversity.training.stack import Stack

ROWS_PER_PASS = 32  # of an evaluation's loss


class StackLearner(Learner):
    def __init__(
        self,
        configs: Sequence[RunConfig],
        tokens: Sequence[Tokens],
        models: Sequence[Any],
        device: torch.device,
        launch: Launch,
    ) -> None:
        super().__init__(configs, tokens, device)
        seeds = [config.training.seed for config in configs]
        self.stack = Stack(models, device, launch.fast, self.training.max_steps, seeds, launch.bf16)
        self.sections = new_sections([config.training for config in configs], models[0], self.stack.weights)
        self.model, self.optimizer, self.scheduler = models[0], self.sections[0].optimizer, self.sections[0].scheduler
        self.apply, self.batch_device, self.fast = self.stack.apply, device, launch.fast
        if device.type == "cuda":
            self.width = max(member.longest_trained for member in tokens)

    def backward(self, batch: Batch, step: int) -> Float[Tensor, " run"]:
        losses, grads = self.stack.gradients(dict(batch), step)
        grads = {name: grads[name] for name, weight in self.stack.weights.items() if weight.requires_grad}
        if self.training.max_grad_norm:
            clip_each_run(grads.values(), self.training.max_grad_norm)
        for section in self.sections:
            for name, grad in grads.items():
                section.weights[name].grad = grad[section.runs]
        return losses.clone()

    def update(self) -> None:
        for section in self.sections:
            section.optimizer.step()
            section.scheduler.step()

    def is_finite(self) -> Bool[Tensor, " run"]:
        return self.stack.is_finite()

    def evaluate(self, step: int) -> list[Results]:
        return self.tokens[0].evaluate(self.tokens, self)

    def generate(self, completions: Sequence[Sequence[Completion]]) -> None:
        """One model that can take packed rows need not carry the finished ones along."""
        (model, *others), longest = self.stack.models, self.tokens[0].longest
        if others or not self.fast or not has_fast_form(model, longest):
            return generate_in_step(self.apply, self.device, completions)
        use_packed_attention(twin := copy_of(model).eval())
        generate(twin, completions[0])

    def summed_losses(self, rows: Sequence[Sequence[Row]]) -> list[float]:
        ordered, total = [sorted(own, key=lambda row: len(row.tokens)) for own in rows], torch.zeros(len(rows))
        for start in range(0, max(map(len, ordered)), ROWS_PER_PASS):
            parts = [own[start : start + ROWS_PER_PASS] for own in ordered]
            count, width = max(map(len, parts)), max(len(row.tokens) for part in parts for row in part)
            batches = [pad(part + [Row([], 0)] * (count - len(part)), width) for part in parts]
            tensors = (torch.stack([torch.from_numpy(batch[name]) for batch in batches]) for name in batches[0])
            total += self.apply(_summed_loss, *(each.long().to(self.device) for each in tensors))[0].cpu()
        return total.tolist()

    def snapshots(self, with_states: bool) -> Callable[[int], Snapshot]:
        self.stack.update_models()
        states = [
            (_one_run(state, place), section.scheduler.state_dict()) if with_states else None
            for section in self.sections
            for state in [map_moments(torch.Tensor.cpu, section.optimizer.state_dict())]
            for place in range(section.runs.stop - section.runs.start)
        ]
        return lambda index: Snapshot(saver(self.stack.models[index], self.tokens[index].tokenizer), states[index])

    def load_states(self, states: Sequence[States]) -> None:
        for section in self.sections:
            optimizers, schedulers = zip(*states[section.runs], strict=True)
            section.optimizer.load_state_dict(map_moments(lambda *moments: torch.stack(moments), *optimizers))
            section.scheduler.load_state_dict(schedulers[0])


def _one_run(state: dict[str, Any], place: int) -> dict[str, Any]:
    return map_moments(lambda moment: moment[place].clone(), state)


def _summed_loss(model: Any, input_ids: Tensor, labels: Tensor) -> tuple[Tensor]:
    log_probabilities = model(input_ids=input_ids[:, :-1], use_cache=False)["logits"].float().log_softmax(-1)
    at_labels = log_probabilities.gather(-1, labels[:, 1:, None].clamp(min=0))[..., 0]
    return (-at_labels.where(labels[:, 1:] != IGNORED, 0).sum(),)
