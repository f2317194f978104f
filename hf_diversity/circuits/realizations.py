"""Drawing operands that give a structure a chosen label.

Drawing at random until the label fits would be hopeless: a product of 16 digits ends in 1 once in ten million tries.
Instead, count for every subtree how many choices of operands give each residue, from the leaves up. Then walk down
from the root: given an operator's residue, pick the residues of its two operands in proportion to the product of
their counts. That is exactly uniform over the realisations that have the label.

A cell is a structure with a label. Its random numbers are a hash of the cell and of a counter, so each cell has its
own fixed sequence of distinct realisations, whatever else is drawn and however many of them are wanted.
"""

import numpy as np
from jaxtyping import Float, Int, UInt64

from hf_diversity.circuits.expression import OPERATIONS
from hf_diversity.circuits.layout import Layout
from hf_diversity.circuits.options import OPERATORS, CircuitOptions
from hf_diversity.core.seeds import stream_key

_WEIGHTS_PER_BATCH = 2**17  # small enough to stay in the processor's cache


class Realizer:
    """`capacity[structure, label]` is the number of realisations; as a float, it is exact up to 2^53."""

    def __init__(self, layout: Layout, options: CircuitOptions, stream: str) -> None:
        self._layout, self._options = layout, options
        self._key = np.array([stream_key(options.seed, "circuits", stream)], np.uint64)
        self._left_residues, self._right_residues = _residue_pairs(options.operators, options.modulus)
        self._batch_size = _WEIGHTS_PER_BATCH // self._left_residues.shape[-1]

        # The extra last residue pads the table of pairs, and its count stays 0.
        self._counts = np.zeros((len(layout.node_depth), options.modulus + 1))
        operands = np.arange(options.min_operand, options.max_operand + 1)
        self._counts[0] = np.bincount(operands % options.modulus, minlength=options.modulus + 1)
        for depth in range(1, layout.depth + 1):
            for nodes in self._batches(np.flatnonzero(layout.node_depth == depth)):
                for residue in range(options.modulus):
                    self._counts[nodes, residue] = self._cumulative_weights(nodes, residue)[:, -1]
        self.capacity: Float[np.ndarray, "structure label"] = self._counts[layout.roots, :-1]

    def realize(
        self, quotas: Int[np.ndarray, "structure label"], skipped: Int[np.ndarray, "structure label"] | int = 0
    ) -> tuple[Int[np.ndarray, " row"], Int[np.ndarray, "row column"]]:
        """Structures and operands for `quotas` distinct rows of each cell, those that follow its first `skipped`.

        A cell that comes up short through repeats tries again with twice the draws. Even all n realisations of a
        cell take only about n ln n draws.
        """
        starts, ends = np.broadcast_to(skipped, quotas.shape).ravel(), (quotas + skipped).ravel()
        if (ends > self.capacity.ravel()).any():
            raise ValueError("a quota exceeds the number of realisations that exist")
        pending = np.flatnonzero(quotas)
        num_draws = ends + ends // 8
        found_cells, found_operands = [], []
        while pending.size:
            cells = np.repeat(pending, num_draws[pending])
            counters = _positions_in_runs(cells)
            batches = zip(self._batches(cells), self._batches(counters), strict=True)
            operands = np.concatenate([self._draw(*batch) for batch in batches])
            distinct = _first_occurrences(cells, operands)
            cells, operands = cells[distinct], operands[distinct]
            complete = np.bincount(cells, minlength=len(ends)) >= ends
            positions = _positions_in_runs(cells)
            wanted = complete[cells] & (starts[cells] <= positions) & (positions < ends[cells])
            found_cells.append(cells[wanted])
            found_operands.append(operands[wanted])
            pending = pending[~complete[pending]]
            num_draws *= 2
        return np.concatenate(found_cells) // self._options.modulus, np.concatenate(found_operands)

    def _draw(self, cells: Int[np.ndarray, " row"], counters: Int[np.ndarray, " row"]) -> Int[np.ndarray, "row column"]:
        layout, options = self._layout, self._options
        structures, labels = np.divmod(cells, options.modulus)
        keys = _hash(_hash(self._key, cells), counters)
        width = layout.columns.shape[1]
        residues = np.zeros((len(cells), width), np.int16)
        residues[:, 0] = labels
        for step in range(layout.depth, 0, -1):
            nodes, rows, left, right = layout.operations(structures, step)
            targets = residues[rows, left]
            cumulative = self._cumulative_weights(nodes, targets)
            thresholds = _uniform(keys[rows], right) * cumulative[:, -1]
            pair = layout.node_operator[nodes], targets, (cumulative > thresholds[:, None]).argmax(axis=1)
            residues[rows, left], residues[rows, right] = self._left_residues[pair], self._right_residues[pair]

        # Several operands may share a residue.
        smallest = options.min_operand + (residues - options.min_operand) % options.modulus
        multiples = (_uniform(keys[:, None], width + np.arange(width)) * self._counts[0, residues]).astype(np.int16)
        return (smallest + options.modulus * multiples) * layout.written(structures, 0)

    def _cumulative_weights(
        self, nodes: Int[np.ndarray, " node"], residues: Int[np.ndarray, " node"] | int
    ) -> Float[np.ndarray, "node pair"]:
        """The running total of a node's realisations, over the pairs of operand residues that give its residue."""
        layout, stride = self._layout, self._counts.shape[1]
        pairs = layout.node_operator[nodes], residues
        weights = self._counts.take(stride * layout.left[nodes, None] + self._left_residues[pairs])
        weights *= self._counts.take(stride * layout.right[nodes, None] + self._right_residues[pairs])
        return weights.cumsum(axis=1, out=weights)

    def _batches(self, items: np.ndarray) -> list[np.ndarray]:
        return np.split(items, range(self._batch_size, len(items), self._batch_size))


def _residue_pairs(operators: str, modulus: int) -> Int[np.ndarray, "side operator residue pair"]:
    """For each operator and residue, the pairs of residues that give it, padded with `modulus`."""
    residues = np.arange(modulus)
    pairs = {
        (OPERATORS.index(operator), residue): np.nonzero(results == residue)
        for operator in operators
        for results in [OPERATIONS[operator](residues[:, None], residues) % modulus]
        for residue in range(modulus)
    }
    table = np.full((2, len(OPERATORS), modulus, max(len(left) for left, _ in pairs.values())), modulus)
    for (code, residue), (left, right) in pairs.items():
        table[:, code, residue, : len(left)] = left, right
    return table


def _hash(keys: UInt64[np.ndarray, "..."], counters: Int[np.ndarray, "..."]) -> UInt64[np.ndarray, "..."]:
    """Output number `counters` of the SplitMix64 generators that start at `keys`."""
    bits = keys + (counters.astype(np.uint64) + 1) * 0x9E3779B97F4A7C15
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


def _uniform(keys: UInt64[np.ndarray, "..."], counters: Int[np.ndarray, "..."]) -> Float[np.ndarray, "..."]:
    return (_hash(keys, counters) >> 11) * 2.0**-53


def _positions_in_runs(ascending: Int[np.ndarray, " row"]) -> Int[np.ndarray, " row"]:
    """[4, 4, 4, 7, 7] gives [0, 1, 2, 0, 1]."""
    return np.arange(len(ascending)) - np.searchsorted(ascending, ascending)


def _first_occurrences(cells: Int[np.ndarray, " row"], operands: Int[np.ndarray, "row column"]) -> np.ndarray:
    """The rows, in order, that repeat no earlier row of their cell."""
    rows = np.hstack([cells[:, None].view(np.uint8), operands.view(np.uint8)])
    return np.sort(np.unique(rows.view(f"V{rows.shape[1]}").ravel(), return_index=True)[1])
