"""A model that is being tuned: its gradients, its optimiser, and what a checkpoint holds of them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from peft import set_peft_model_state_dict
from safetensors.torch import load_file
from torch import Tensor

from hf_diversity.training import checkpoints
from hf_diversity.training.finetuning.gradients import Gradients
from hf_diversity.training.finetuning.options import FinetuneRun
from hf_diversity.training.finetuning.rows import Row, rows_of_step
from hf_diversity.training.finetuning.team import Team, shared_like, whole
from hf_diversity.training.optimizer import map_moments, new_optimizers


class Tuning:
    def __init__(self, config: FinetuneRun, model: Any, rows: Sequence[Row], team: Team) -> None:
        self.config, self.model, self.rows, self.team = config, model, rows, team
        team.place(model)
        self.gradients = Gradients(model, rows, config.batch_size, team)
        self.optimizer, self.scheduler = new_optimizers(config, model, dict(model.named_parameters()))

    def backward(self, steps_done: int) -> Tensor:
        """Compute the next step's gradients, and return its loss."""
        rows = rows_of_step(self.rows, steps_done, self.config.batch_size, self.config.seed)
        return self.gradients.compute(rows, self.config.max_grad_norm)

    def step(self, steps_done: int) -> None:
        """All of the next step, for use without a `Trainer`."""
        self.backward(steps_done)
        self.optimizer.step()
        self.scheduler.step()

    @torch.no_grad()
    def is_finite(self) -> bool:
        return bool(whole(torch.nn.utils.get_total_norm(self.gradients.weights)).isfinite())

    def weights(self) -> "Weights":
        """Every process must call this and `optimizer_states`, which gather the shards."""
        model, is_adapter = self.model, self.config.use_peft
        gathered = {weight: whole(weight.detach()) for weight in self.gradients.weights}  # tied weights stay one tensor
        tensors = {
            name: gathered.get(tensor, tensor)
            for name, tensor in model.state_dict(keep_vars=True).items()
            if tensor in gathered or not is_adapter
        }
        return Weights(model, tensors, is_adapter)

    def optimizer_states(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return map_moments(whole, self.optimizer.state_dict()), self.scheduler.state_dict()

    def load_optimizer(self, folder: Path) -> None:
        optimizer, scheduler = checkpoints.load_states(folder)
        self.optimizer.load_state_dict(optimizer)
        self.scheduler.load_state_dict(scheduler)
        for weight, state in self.optimizer.state.items():
            state.update({name: shared_like(weight, value) for name, value in state.items() if name != "step"})


class Weights:
    """The trained weights, whole, which save as the model itself would."""

    def __init__(self, model: Any, tensors: dict[str, Tensor], is_adapter: bool) -> None:
        self.model, self.tensors = model, tensors
        self.settings = {"save_embedding_layers": False} if is_adapter else {}  # or PEFT would ask the Hub

    def save_pretrained(self, folder: Path) -> None:
        self.model.save_pretrained(str(folder), state_dict=dict(self.tensors), **self.settings)


def load_adapter(model: Any, folder: Path) -> None:
    set_peft_model_state_dict(model, load_file(folder / "adapter_model.safetensors"))
