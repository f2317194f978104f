"""One model as evaluation uses it. Under a launcher each process takes a share of the rows, and all get the results."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from accelerate.utils import gather_object
from torch import Tensor
from torch.distributed.fsdp import FSDPModule
from tqdm import tqdm
from transformers import GradientCheckpointingLayer

from hf_diversity.data import collation
from hf_diversity.data.tokenization import Row
from hf_diversity.evaluation.generation import Completion, generate, generate_in_step
from hf_diversity.evaluation.ssdm import apply_single
from hf_diversity.kernels.packed_attention import is_packed
from hf_diversity.models.memory import ENOUGH_TOKENS
from hf_diversity.models.precision import autocast
from hf_diversity.tasks.tokens import Results, Tokens


class SinglePredictor:
    def __init__(
        self, model: Any, tokens: Tokens, device: torch.device, dtype: torch.dtype, rank: int = 0, size: int = 1
    ) -> None:
        self.model, self.tokens, self.device, self.rank, self.size = model, tokens, device, rank, size
        self.is_packed, self.disable_tqdm = is_packed(model), True
        self.autocast_dtype = None if dtype == torch.float32 or (self.is_packed and model.dtype == dtype) else dtype

    @torch.no_grad()
    def evaluate(self) -> Results:
        was_training = self.model.training
        with _unsharded(self.model.eval()), autocast(self.device, self.autocast_dtype):
            (results,) = self.tokens.evaluate([self.tokens], self)
        self.model.train(was_training)
        torch.cuda.empty_cache()
        return results

    def apply(self, function: Callable[..., Any], *tensors: Tensor) -> Any:
        return apply_single(self.model)(function, *tensors)

    def generate(self, completions: Sequence[Sequence[Completion]]) -> None:
        (every,) = completions
        mine = every[self.rank :: self.size]
        if self.tokens.pretrained:
            with tqdm(desc="Scoring", total=len(mine), leave=False, disable=self.disable_tqdm or self.rank > 0) as bar:
                generate(self.model, mine, bar.update)
        else:
            generate_in_step(self.apply, self.device, [mine])
        for rank, share in enumerate(self._gather([(each.tokens, each.stop) for each in mine])):
            for each, written in zip(every[rank :: self.size], share, strict=True):
                each.tokens, each.stop = written

    @torch.no_grad()
    def summed_losses(self, rows: Sequence[Sequence[Row]]) -> list[float]:
        mine, total = sorted(rows[0], key=lambda row: len(row.tokens))[self.rank :: self.size], 0.0
        for part in collation.split_evenly([len(row.tokens) for row in mine], ENOUGH_TOKENS[self.device.type]):
            inputs = self.collate(collation.as_tensors(collation.pad(mine[part])))
            total += float(self.summed_loss({name: _to(value, self.device) for name, value in inputs.items()}))
        return [sum(self._gather(total))]

    def collate(self, batch: collation.Batch) -> dict[str, Any]:
        """The model's keyword arguments, and `labels`."""
        inputs = collation.packed(batch, self.tokens.longest) if self.is_packed else collation.padded(batch)
        if not self.is_packed and hasattr(self.model, "peft_config"):  # an adapter that adds tokens extends the mask
            inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
        return inputs | {"use_cache": False}

    def summed_loss(self, inputs: dict[str, Any]) -> Tensor:
        labels = inputs.pop("labels")
        with autocast(self.device, self.autocast_dtype):
            logits = self.model(**inputs).logits
        return collation.summed_loss(logits, labels)

    def _gather(self, value: Any) -> list[Any]:
        return gather_object([value]) if self.size > 1 else [value]


def _to(value: Any, device: torch.device) -> Any:
    return value.to(device) if isinstance(value, Tensor) else value


@contextlib.contextmanager
def _unsharded(model: Any) -> Iterator[None]:
    """Under FSDP, hold all weights for a while, so that each process can generate at its own pace."""
    modules = [module for module in model.modules() if isinstance(module, FSDPModule)]
    for module in modules:
        module.set_reshard_after_forward(False, recurse=False)
        module.unshard()
    yield
    for module in modules:
        module.set_reshard_after_forward(isinstance(module, GradientCheckpointingLayer), recurse=False)
        module.reshard()
