"""An SSDM world: the chains, slots, exposure mask and fact frequencies from which rows are drawn.

A template is a Markov chain over generic tokens and two slots, one in each half of the row. A fact is a source
token and its target, which fill the slots:

    g0 g2 s17 g2 g1 | g1 g0 g0 t17 g2

Generic tokens have the lowest ids, then come the sources, then the targets. The exposure mask says which facts are
trained in which templates; every other pair is out of distribution.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hf_diversity.core.seeds import stream
from hf_diversity.ssdm.options import Stage, WorldOptions


class Walk(NamedTuple):
    """The chains as an automaton. Its states are the contexts, and then the shorter ones with which a row begins."""

    probabilities: Float[np.ndarray, "template state generic"]
    successors: Int[np.ndarray, "state generic"]
    start: int


@dataclass(frozen=True, eq=False)
class World:
    options: WorldOptions
    chains: Float[np.ndarray, "template context generic"]
    """A context is the last `chain_order` generic tokens, read as the digits of a number, the oldest first."""
    slots: Int[np.ndarray, "template 2"]
    exposure: Bool[np.ndarray, "template fact"]
    fact_frequencies: Float[np.ndarray, " fact"]

    @classmethod
    def from_options(cls, options: WorldOptions) -> "World":
        """Each part has its own random stream, so changing `div` or `structure` leaves the other parts as they are."""
        num_templates, num_facts, num_generic = options.shape
        half = options.seq_len // 2

        own_chains = options.chains or stream(options.seed, "chains").dirichlet(
            np.ones(num_generic), (options.num_chains, options.num_contexts)
        )
        chains = np.array(own_chains, dtype=float)
        chains /= chains.sum(-1, keepdims=True)

        rng = stream(options.seed, "slots")
        drawn_slots = np.stack([rng.permutation(half), half + rng.permutation(half)], 1)[: options.num_slots]
        slots = np.array(options.slots or drawn_slots)

        weights = np.arange(1.0, num_facts + 1) ** -options.zipf_exponent
        per_template = np.arange(num_templates)
        return cls(
            options,
            chains=chains[per_template % len(chains)],
            slots=slots[per_template % len(slots)],
            exposure=_exposure(options, options.stage),
            fact_frequencies=weights / weights.sum(),
        )

    @cached_property
    def stationary(self) -> Float[np.ndarray, "template context"]:
        """Where each chain starts. Of several stationary distributions this is the one of least norm."""
        num_templates, size, _ = self.chains.shape
        moves = np.zeros((num_templates, size, size))
        moves[:, np.arange(size)[:, None], self._next_contexts] = self.chains
        balance = np.concatenate([moves.mT - np.eye(size), np.ones((num_templates, 1, size))], 1)
        solution = np.linalg.pinv(balance, rtol=1e-12)[..., -1]
        solution[solution < 1e-12] = 0
        return solution / solution.sum(-1, keepdims=True)

    @cached_property
    def walk(self) -> Walk:
        """A row's first tokens follow the stationary distribution of the contexts, one digit after another."""
        num_templates, size, num_generic = self.chains.shape
        probabilities, successors, offset = [self.chains], [self._next_contexts], size
        for length in range(self.options.chain_order):
            joint = self.stationary.reshape(num_templates, num_generic**length, num_generic, -1).sum(-1)
            totals = joint.sum(-1, keepdims=True)
            probabilities.append(
                np.divide(joint, totals, np.full_like(joint, 1 / num_generic), where=totals > 0) if length else joint
            )
            offset += num_generic**length
            first = offset if length + 1 < self.options.chain_order else 0
            successors.append(first + np.arange(num_generic ** (length + 1)).reshape(-1, num_generic))
        return Walk(np.concatenate(probabilities, 1), np.concatenate(successors), size)

    @property
    def _next_contexts(self) -> Int[np.ndarray, "context generic"]:
        _, size, num_generic = self.chains.shape
        return np.arange(size * num_generic).reshape(size, num_generic) % size

    @cached_property
    def seen(self) -> Bool[np.ndarray, "template fact"]:
        """The pairs that are trained in this stage or were in an earlier one."""
        earlier = (_exposure(self.options, stage) for stage in self.options.earlier_stages or ())
        return np.logical_or.reduce([self.exposure, *earlier])

    @property
    def sources(self) -> Int[np.ndarray, " fact"]:
        _, num_facts, num_generic = self.options.shape
        return num_generic + np.arange(num_facts)

    @property
    def targets(self) -> Int[np.ndarray, " fact"]:
        return self.sources + len(self.sources)

    @property
    def splits(self) -> dict[str, Bool[np.ndarray, "template fact"]]:
        """The splits that exist, each with the template-fact pairs that it draws from."""
        splits = {"train": self.exposure, "test_id": self.exposure}
        if not self.seen.all():
            splits["test_ood"] = ~self.seen
        if self.options.num_chains > 1 and self.options.num_slots > 1:
            splits["test_structural_ood"] = np.ones_like(self.exposure)
        return splits


def _exposure(options: WorldOptions, stage: Stage) -> Bool[np.ndarray, "template fact"]:
    exposure = np.array(stage.exposure or _balanced_exposure(options, stage.div), dtype=bool)
    exposure[:, : stage.num_celebrities] = True
    return exposure


def _balanced_exposure(options: WorldOptions, div: float) -> Bool[np.ndarray, "template fact"]:
    """Give each fact an order of the templates, and expose it to the first `div` of them.

    So a higher `div` only adds exposures. Facts are taken in blocks of `num_templates`, whose orders form a random
    Latin square, so at any `div` the templates' loads differ by at most one fact.
    """
    num_templates, num_facts, _ = options.shape
    rng, ranks = stream(options.seed, "exposure"), np.arange(num_templates)
    orders = []
    for start in range(0, num_facts, num_templates):
        size = min(num_templates, num_facts - start)
        if size == num_templates:
            shifts = rng.permutation(num_templates)
        else:  # a short last block moves on by its own size, so that it tiles the templates evenly
            shifts = ranks * size + ranks * size // math.lcm(size, num_templates)
        orders.append(rng.permutation(num_templates)[(np.arange(size)[:, None] + shifts) % num_templates])
    return (np.concatenate(orders).argsort(1) < round(div * num_templates)).T
