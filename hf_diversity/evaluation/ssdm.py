"""Every SSDM score on every test split, for the models of a stack at once."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hf_diversity.core.runs import SplitScores
from hf_diversity.evaluation.rollout import roll_out, sampling_noise
from hf_diversity.ssdm.sampler import Sampler
from hf_diversity.ssdm.scores import Scores
from hf_diversity.ssdm.world import World

# Calls function(model, *tensors) for each model of a stack. Tensors and results have the stack as their first axis.
Apply = Callable[..., Any]
LOGITS_PER_CHUNK = 2**23  # for each model; bounds the memory of an evaluation, whatever the world's size


class EvalSet:
    """The first `test_size` rows of each test split of a world, with the noise that samples their completions."""

    def __init__(self, world: World, test_size: int, greedy: bool = False) -> None:
        self.world, self.test_size, self.greedy = world, test_size, greedy
        self.splits = [split for split in world.splits if split != "train"]
        parts = [Sampler(world, split).scoring_rows(0, test_size) for split in self.splits]
        self.rows = {name: torch.from_numpy(np.concatenate([part[name] for part in parts])) for name in parts[0]}
        self.rows["input_ids"] = self.rows["input_ids"].long()
        self.noise = sampling_noise(world.options.seed, test_size, world.options.seq_len // 2).repeat(len(parts), 1)

    def summarize(self, values: dict[str, np.ndarray]) -> SplitScores:
        """Means by split, and by group of facts as `test_ood/facts_0-2`. An undefined value is left out."""
        summary = {}
        for index, split in enumerate(self.splits):
            in_split = np.arange(len(self.noise)) // self.test_size == index
            for suffix, in_group in self._groups():
                kept = {name: column[in_split & in_group & ~np.isnan(column)] for name, column in values.items()}
                if means := {name: float(column.mean(dtype=float)) for name, column in kept.items() if len(column)}:
                    summary[split + suffix] = means
            if num_left_out := int((in_split & np.isnan(values["loss_stat"])).sum()):
                summary.get(split, {})["num_left_out"] = num_left_out
        return summary

    def _groups(self) -> Iterator[tuple[str, np.ndarray]]:
        options, fact = self.world.options, self.rows["fact"].numpy()
        yield "", fact >= 0
        if options.num_celebrities:
            yield "/celebrities", fact < options.num_celebrities
            yield "/others", fact >= options.num_celebrities
        if options.zipf_exponent:  # two groups to a decade of frequency rank
            num_facts = options.shape[1]
            edges = [
                0,
                *(edge for power in range(5) for edge in (3 * 10**power, 10 ** (power + 1)) if edge < num_facts),
            ]
            for first, stop in zip(edges, [*edges[1:], num_facts], strict=True):
                yield f"/facts_{first}-{stop - 1}", (first <= fact) & (fact < stop)


@torch.no_grad()
def evaluate(eval_sets: Sequence[EvalSet], apply: Apply, device: torch.device) -> list[SplitScores]:
    """Model `i` of the stack is scored on set `i`. The sets share their sizes, but not their numbers of splits."""
    options, num_rows = eval_sets[0].world.options, max(len(eval_set.noise) for eval_set in eval_sets)
    half, chunks = options.seq_len // 2, []
    per_row = options.seq_len * max(options.vocab_size, 200)
    num_chunks = math.ceil(num_rows * per_row / LOGITS_PER_CHUNK)
    for chunk in torch.arange(num_rows).chunk(num_chunks):
        picks = [chunk % len(eval_set.noise) for eval_set in eval_sets]  # a shorter set starts over
        rows = {
            name: _stacked([eval_set.rows[name][pick] for eval_set, pick in zip(eval_sets, picks, strict=True)]).to(
                device
            )
            for name in eval_sets[0].rows
        }
        noise = torch.stack([eval_set.noise[pick] for eval_set, pick in zip(eval_sets, picks, strict=True)]).to(device)
        sequences, logits = apply(partial(roll_out, greedy=eval_sets[0].greedy), rows["input_ids"][..., :half], noise)
        flat_rows = {name: column.flatten(0, 1) for name, column in rows.items()}
        scores = Scores(flat_rows, sequences.flatten(0, 1), logits.flatten(0, 1)).all()
        undefined = logits.isnan().flatten(2).any(2)
        chunks.append(
            {name: value.view_as(undefined).masked_fill(undefined, torch.nan) for name, value in scores.items()}
        )
    values = {name: torch.cat([chunk[name] for chunk in chunks], 1).cpu().numpy() for name in chunks[0]}
    return [
        eval_set.summarize({name: column[index, : len(eval_set.noise)] for name, column in values.items()})
        for index, eval_set in enumerate(eval_sets)
    ]


def _stacked(columns: list[Tensor]) -> Tensor:
    """Stack the sets' columns. `seen_targets` grows with `div`, so the narrower ones are padded."""
    if columns[0].ndim != 2:
        return torch.stack(columns)
    return torch.nn.utils.rnn.pad_sequence([column.T for column in columns], batch_first=True, padding_value=-1).mT


def apply_single(model: Callable[..., Any]) -> Apply:
    """The `Apply` of a stack that is one model."""
    return lambda function, *tensors: tuple(part[None] for part in function(model, *(each[0] for each in tensors)))
