"""The SSDM's rows for a model from scratch."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from hf_diversity.evaluation.ssdm import EvalSet, evaluate
from hf_diversity.ssdm.sampler import Sampler
from hf_diversity.ssdm.tokenizer import ssdm_tokenizer
from hf_diversity.ssdm.world import World
from hf_diversity.tasks.tokens import Predictor, Results, Tokens

if TYPE_CHECKING:
    from hf_diversity.tasks.ssdm import SSDMTask


class SSDMTokens(Tokens):
    def __init__(self, task: "SSDMTask") -> None:
        super().__init__()
        self.task, self.context, self.longest, self.vocab_size = task, task.seq_len, task.seq_len, task.vocab_size
        self.tokenizer = ssdm_tokenizer(*task.shape[1:])

    @property
    def shape(self) -> tuple[object, ...]:
        return *super().shape, self.task.num_generic, self.task.chain_order, self.task.test_size, self.task.greedy

    @cached_property
    def samplers(self) -> list[tuple[int, Sampler]]:
        """Each stage's, with its first step."""
        return [(step, Sampler(World.from_options(options), "train")) for step, options in self.task.schedule]

    @cached_property
    def eval_set(self) -> EvalSet:
        return EvalSet(World.from_options(self.task), self.task.test_size, self.task.greedy)

    def rows(self, start: int, stop: int) -> dict[str, np.ndarray]:
        edges = [*(min(max(step * self.batch_size, start), stop) for step, _ in self.samplers), stop]
        stages = zip(self.samplers, itertools.pairwise(edges), strict=True)
        parts = [sampler.rows(first, last)["input_ids"] for (_, sampler), (first, last) in stages if first < last]
        return {"input_ids": np.concatenate(parts)}

    @classmethod
    def evaluate(cls, members: Sequence[Self], models: Predictor) -> list[Results]:
        eval_sets = [member.eval_set for member in members]
        return list(map(Results, evaluate(eval_sets, models.apply, models.device)))
