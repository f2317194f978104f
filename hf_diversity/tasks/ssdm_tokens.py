"""The SSDM's rows for any model. A pretrained one reads their ids as its own first tokens."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from hf_diversity.core.options import InputError
from hf_diversity.evaluation.ssdm import EvalSet, evaluate
from hf_diversity.ssdm.sampler import Sampler
from hf_diversity.ssdm.tokenizer import ssdm_tokenizer
from hf_diversity.ssdm.world import World
from hf_diversity.tasks.tokens import Predictor, Pretrained, Results, Tokens

if TYPE_CHECKING:
    from hf_diversity.tasks.ssdm import SSDMTask


class SSDMTokens(Tokens):
    def __init__(self, task: "SSDMTask", pretrained: Pretrained | None) -> None:
        super().__init__(pretrained)
        self.task, self.context, self.longest = task, task.seq_len, task.seq_len
        self.tokenizer = pretrained.tokenizer if pretrained else ssdm_tokenizer(*task.shape[1:])
        self.vocab_size = pretrained.vocab_size if pretrained else task.vocab_size
        if pretrained and (task.vocab_size > pretrained.vocab_size or task.seq_len > pretrained.context):
            raise InputError(
                f"this world has {task.vocab_size} tokens and rows of {task.seq_len}, but the model has "
                f"{pretrained.vocab_size} and {pretrained.context}; lower num_facts or seq_len"
            )

    @property
    def shape(self) -> tuple[object, ...]:
        return *super().shape, self.task.num_generic, self.task.test_size, self.task.greedy

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(World.from_options(self.task), "train")

    @cached_property
    def eval_set(self) -> EvalSet:
        return EvalSet(self.sampler.world, self.task.test_size, self.task.greedy)

    def rows(self, start: int, stop: int) -> dict[str, np.ndarray]:
        return {"input_ids": self.sampler.rows(start, stop)["input_ids"]}

    @classmethod
    def evaluate(cls, members: Sequence[Self], models: Predictor) -> list[Results]:
        eval_sets = [member.eval_set for member in members]
        return list(map(Results, evaluate(eval_sets, models.apply, models.device, members[0].vocab_size)))
