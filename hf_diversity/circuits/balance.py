"""How many rows of each label each structure supplies.

Deal the rows of a split to its structures in equal blocks, and the labels to the rows in rotation. The split is then
balanced, and so is each structure, to within one row. But a small structure may lack a label's share: x*x*x*x ends
in 1 in only 64 ways. Its missing rows must take other labels, and other structures must make up for that. This is a
transport problem, and a maximum flow solves it or proves that nothing can.
"""

from bisect import bisect_left
from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

Quotas = Int[np.ndarray, "structure label"]


def allocate(capacity: Float[np.ndarray, "structure label"], num_rows: int) -> Quotas | None:
    """Share `num_rows` evenly over the structures and over the labels, within `capacity`; None if that cannot be."""
    num_structures, num_labels = capacity.shape
    block_ends = -(-np.arange(num_structures + 1) * num_rows // num_structures)
    dealt_before = (block_ends[:, None] + np.arange(num_labels)[::-1]) // num_labels
    even = np.diff(dealt_before, axis=0)
    if (even <= capacity).all():
        return even
    limits = np.minimum(capacity, even.sum(axis=1, keepdims=True)).astype(np.int64)
    if (limits.sum(axis=1) < even.sum(axis=1)).any() or (limits.sum(axis=0) < even.sum(axis=0)).any():
        return None
    return _reroute(even, limits)


def largest_possible(is_possible: Callable[[int], bool], at_most: int) -> int:
    """By bisection, a count that is possible while the next is not, or is above `at_most`. 0 stands for none."""
    return bisect_left(range(1, at_most + 1), True, key=lambda count: not is_possible(count))


def _reroute(even: Quotas, limits: Quotas) -> Quotas | None:
    """Cut `even` down to `limits`, and send the lost rows from their structures to their labels by other cells.

    An edge from a structure to a label adds a row to that cell, and the edge back takes one away.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_flow

    kept = np.minimum(even, limits)
    lost = even - kept
    num_structures, num_labels = even.shape
    source, sink = num_structures + num_labels, num_structures + num_labels + 1
    structures, labels = np.arange(num_structures), np.arange(num_structures, source)
    edges = [
        np.broadcast_arrays(source, structures, lost.sum(axis=1)),
        np.broadcast_arrays(structures[:, None], labels, limits - kept),
        np.broadcast_arrays(labels, structures[:, None], kept),
        np.broadcast_arrays(labels, sink, lost.sum(axis=0)),
    ]
    tails, heads, room = np.hstack([np.reshape(edge, (3, -1)) for edge in edges]).astype(np.int32)
    result = maximum_flow(csr_array((room, (tails, heads)), shape=(sink + 1, sink + 1)), source, sink)
    if result.flow_value < lost.sum():
        return None
    return kept + result.flow[:num_structures, num_structures:source].toarray()
