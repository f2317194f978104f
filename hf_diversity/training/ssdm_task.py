"""A decoder that is trained on fresh SSDM rows at every step."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from hf_diversity.core.runs import SplitScores
from hf_diversity.evaluation.ssdm import EvalSet, evaluate
from hf_diversity.models.build import new_model
from hf_diversity.ssdm.sampler import Sampler
from hf_diversity.ssdm.tokenizer import ssdm_tokenizer
from hf_diversity.ssdm.world import World
from hf_diversity.training.options import SSDMRun
from hf_diversity.training.stack import Stack
from hf_diversity.training.task import Task


class SSDMTask(Task):
    config: SSDMRun

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(World.from_options(self.config), "train")

    @cached_property
    def exam(self) -> EvalSet:
        return EvalSet(self.sampler.world, self.config.test_size, self.config.greedy)

    def new_model(self) -> Any:
        return new_model(self.config, self.config.seed, self.config.vocab_size, self.config.seq_len)

    def tokenizer(self) -> Any:
        _, num_facts, num_generic = self.config.shape
        return ssdm_tokenizer(num_facts, num_generic)

    def rows(self, start: int, stop: int) -> dict[str, np.ndarray]:
        return {"input_ids": self.sampler.rows(start, stop)["input_ids"]}

    @classmethod
    def score(cls, tasks: Sequence[Self], stack: Stack) -> list[SplitScores]:
        return evaluate([task.exam for task in tasks], stack.apply, stack.device)
