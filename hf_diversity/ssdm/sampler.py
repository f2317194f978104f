"""Rows of an SSDM. Row `i` of a split is a function of the world, the split and `i` alone.

Each row uses a fixed number of uniform numbers from the split's stream, so any range of rows can be drawn without
the ones before it. That makes shards, streaming, several processes and resuming agree with one unbroken pass.
"""

from functools import cached_property

import numpy as np
from jaxtyping import Int

from hf_diversity.core.jit import cached_njit
from hf_diversity.core.seeds import stream_key
from hf_diversity.ssdm.world import World

Rows = dict[str, np.ndarray]
NO_TOKEN = -1


class Sampler:
    """Draws a fact, then one of the split's templates for that fact, then the chain's tokens.

    Training follows the world's fact frequencies. Test splits weigh all their facts alike, so rare ones are scored too.
    """

    def __init__(self, world: World, split: str) -> None:
        self.world, self.split = world, split
        pairs = world.splits[split]
        self._key = stream_key(world.options.seed, "rows", split)
        self._fact_cdf = _cdf(world.fact_frequencies if split == "train" else pairs.sum(0) > 0)
        self._num_choices = pairs.sum(0)
        self._choices = (~pairs).argsort(0, kind="stable")  # each fact's templates come first in its column
        self._chain_cdfs = _cdf(world.walk.probabilities)

    def rows(self, start: int, stop: int) -> Rows:
        """The tokens of rows `start` to `stop`, and what each was drawn from."""
        noise = self._noise(start, stop)
        fact = self._fact_cdf.searchsorted(noise[:, 0], side="right")
        template = self._choices[(noise[:, 1] * self._num_choices[fact]).astype(int), fact]
        chain = template
        if self.split == "test_structural_ood":
            num_templates = len(self.world.slots)
            chain = (template + 1 + (noise[:, 2] * (num_templates - 1)).astype(int)) % num_templates
        return self._realize(template, chain, fact, noise)

    def rows_of(self, template: Int[np.ndarray, " row"], fact: Int[np.ndarray, " row"], start: int = 0) -> Rows:
        """One row for each given pair, whether or not it belongs to the split."""
        return self._realize(template, template, fact, self._noise(start, start + len(fact)))

    def scoring_rows(self, start: int, stop: int) -> Rows:
        """`rows`, with the parts of the world that the scores need. `seen_targets` is padded with NO_TOKEN."""
        rows = self.rows(start, stop)
        _, num_facts, num_generic = self.world.options.shape
        return rows | {
            "fact_frequency": self.world.fact_frequencies[rows["fact"]].astype(np.float32),
            "num_generic": np.full(stop - start, num_generic),
            "num_facts": np.full(stop - start, num_facts),
            "transitions": self.world.chains.astype(np.float32)[rows["chain"]],
            "seen_targets": self._seen_targets[rows["template"]],
        }

    @cached_property
    def _seen_targets(self) -> Int[np.ndarray, "template seen"]:
        exposure = self.world.seen
        order = (~exposure).argsort(1, kind="stable")[:, : exposure.sum(1).max()]
        return np.where(np.take_along_axis(exposure, order, 1), self.world.targets[order], NO_TOKEN).astype(np.int32)

    def _noise(self, start: int, stop: int) -> np.ndarray:
        width = 3 + self.world.options.seq_len  # the fact, the template, the chain, and one number per position
        return np.random.Generator(np.random.PCG64(self._key).advance(start * width)).random((stop - start, width))

    def _realize(self, template: np.ndarray, chain: np.ndarray, fact: np.ndarray, noise: np.ndarray) -> Rows:
        slots, every = self.world.slots[template], np.arange(len(fact))
        input_ids = _walk(self._chain_cdfs, *self.world.walk[1:], chain.astype(np.int64), slots, noise[:, 3:])
        input_ids[every, slots[:, 0]] = self.world.sources[fact]
        input_ids[every, slots[:, 1]] = self.world.targets[fact]
        return {
            "input_ids": input_ids,
            "template": template,
            "chain": chain,
            "fact": fact,
            "source_position": slots[:, 0],
            "target_position": slots[:, 1],
        }


def _cdf(weights: np.ndarray) -> np.ndarray:
    sums = weights.cumsum(-1)
    return sums / sums[..., -1:]


@cached_njit(nogil=True)
def _walk(
    cdfs: np.ndarray, successors: np.ndarray, start: int, chain: np.ndarray, slots: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """Run each row's chain over its positions, stepping over the slots."""
    num_generic = cdfs.shape[2]
    tokens = np.empty(noise.shape, np.int32)
    for row in range(len(noise)):
        state = start
        for position in range(noise.shape[1]):
            if position != slots[row, 0] and position != slots[row, 1]:
                token = 0
                for below in range(num_generic - 1):
                    token += noise[row, position] >= cdfs[chain[row], state, below]
                tokens[row, position], state = token, successors[state, token]
    return tokens
