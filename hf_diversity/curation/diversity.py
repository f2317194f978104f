"""Measures of the two diversities, from the sizes of the structures and from the texts of their rows.

>>> sizes = np.array([4, 2, 1, 1])
>>> round(effective_number(sizes), 2), round(expected_structures(sizes, 2), 2)
(3.36, 1.75)
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import gammaln

from hf_diversity.core.seeds import stream
from hf_diversity.structures.finder import entropy
from hf_diversity.structures.ngrams import distinct, ends, in_chunks

MAX_END = 1_000  # the characters that are read at each end of a text
MAX_CHARACTERS = 10**8  # past this many in all, a fixed share of the bigrams is counted
NUM_PAIRS = 2_000
_BITS = np.uint64(36)  # of a key, for a bigram's hash; the rest are for its row or its structure


def effective_number(sizes: np.ndarray) -> float:
    """The exponential of the entropy: the N of an even dataset that is as hard to predict."""
    return math.exp(entropy(sizes.tolist())) if len(sizes) else 0


def expected_structures(sizes: np.ndarray, num_rows: int) -> float:
    """Rarefaction: the mean number of structures among this many of the rows, drawn without replacement."""
    total = sizes.sum()
    others = total - sizes[total - sizes >= num_rows]
    missed = gammaln(others + 1) - gammaln(others - num_rows + 1) - gammaln(total + 1) + gammaln(total - num_rows + 1)
    return float(len(sizes) - np.exp(missed).sum())


def expected_new_structures(sizes: np.ndarray, num_rows: int) -> float:
    """Among this many more rows from the same source, by extrapolation from the Chao1 estimate of those unseen."""
    once, twice = np.count_nonzero(sizes == 1), np.count_nonzero(sizes == 2)
    unseen = once**2 / (2 * twice) if twice else once * (once - 1) / 2
    return float(unseen * (1 - (1 - once / (sizes.sum() * unseen + once)) ** num_rows)) if unseen else 0.0


def effective_rows(texts: Sequence[str], groups: Sequence[Sequence[int]]) -> np.ndarray:
    """For each group, its distinct bigrams over those of its mean row: 1 for copies, and its size if none is shared."""
    sizes = np.array([len(group) for group in groups])
    owners = np.repeat(np.arange(len(groups), dtype=np.uint64), sizes)
    share = MAX_CHARACTERS / max(sum(min(len(text), 2 * MAX_END) for text in texts), MAX_CHARACTERS)
    totals, keys, start = np.zeros(len(groups)), [np.zeros(0, np.uint64)], 0
    for tokens in in_chunks(ends(texts[row], MAX_END) for group in groups for row in group):
        rows, hashes = tokens.ngrams(2)
        hashes >>= np.uint64(64) - _BITS
        pairs = distinct(((rows + start).astype(np.uint64) << _BITS | hashes)[hashes < share * 2 ** int(_BITS)])
        owner = owners[pairs >> _BITS]
        np.add.at(totals, owner, 1)
        keys.append(distinct(owner << _BITS | pairs & np.uint64(2 ** int(_BITS) - 1)))
        start += len(tokens.lengths)
    counts = np.bincount((distinct(np.concatenate(keys)) >> _BITS).astype(np.int64), minlength=len(groups))
    return np.maximum(counts * sizes / np.maximum(totals, 1), 1)


def mean_distance(texts: Sequence[str], groups: Sequence[Sequence[int]]) -> float | None:
    """The Jaccard distance between the bigrams of a random row and those of another of its group. None without any."""
    groups = [group for group in groups if len(group) > 1]
    if not groups:
        return None
    rng, sizes = stream(0, "audit", "pairs"), np.array([len(group) for group in groups])
    chosen = rng.choice(len(groups), NUM_PAIRS, p=sizes / sizes.sum())
    firsts = rng.integers(sizes[chosen])
    seconds = (firsts + rng.integers(1, sizes[chosen])) % sizes[chosen]
    rows = [groups[group][place] for group, *pair in zip(chosen, firsts, seconds, strict=True) for place in pair]
    bigrams = [
        set(part.tolist())
        for tokens in in_chunks(ends(texts[row], MAX_END) for row in rows)
        for part in np.split(tokens.ngrams(2)[1], (tokens.lengths + 1).cumsum()[:-1])
    ]
    return float(np.mean([len(a ^ b) / len(a | b) for a, b in zip(bigrams[::2], bigrams[1::2], strict=True)]))
