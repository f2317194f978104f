"""The diverse pick: within a structure, the row with the newest completion and the most typical new wording.

A row's gain has two terms. Its completion's n-grams count by what they add to the sum of log(1 + chosen rows that hold
the n-gram), over all structures. Its prompt's n-grams count by the share of its structure's other rows that have them,
which fades with each chosen row of that structure that does. So an odd paraphrase gains nothing for being odd.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from tqdm import tqdm

from hf_diversity.data.example import Example
from hf_diversity.structures.ngrams import Tokens, ends, in_chunks, incidence

NUM_CANDIDATES = 128  # the rows that one pick compares, so that its cost does not grow with the pool
MAX_FEATURES = 64  # a text's n-grams, on average; of longer texts, a fixed share of all n-grams is used
MAX_END = 2_000  # the characters that are read at each end of a text
FADE = 0.3
_NUM_BUCKETS = 2**22
_CHUNK_SIZE = 50_000


class _Ngrams(NamedTuple):
    """Each text's hashed n-grams, as a compressed sparse matrix of ones, and its number of tokens."""

    columns: np.ndarray
    pointers: np.ndarray
    lengths: np.ndarray

    def of(self, row: int) -> np.ndarray:
        return self.columns[self.pointers[row] : self.pointers[row + 1]]

    def gather(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The n-grams of these rows, end to end, and how many each row has."""
        sizes = self.pointers[rows + 1] - self.pointers[rows]
        return self.columns[np.arange(sizes.sum()) + np.repeat(self.pointers[rows + 1] - sizes.cumsum(), sizes)], sizes

    def sums(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        columns, sizes = self.gather(rows)
        return np.bincount(np.repeat(np.arange(len(rows)), sizes), values[columns], len(rows))


class Features:
    """What all picks from one pool share. A prompt's n-gram is another feature in each structure."""

    def __init__(self, examples: Sequence[Example], groups: np.ndarray) -> None:
        with tqdm(desc="Reading n-grams", total=2 * len(examples), unit="text", delay=1, disable=None) as bar:
            self.prompts = _ngrams([example.prompt for example in examples], (1, 2), groups, bar)
            self.completions = _ngrams([example.completion for example in examples], (1, 2, 3), 0 * groups, bar)


class Coverage:
    """What each n-gram is still worth in one selection from `rows`."""

    def __init__(self, features: Features, rows: np.ndarray) -> None:
        self.prompts, self.completions = features.prompts, features.completions
        lengths = self.prompts.lengths + self.completions.lengths
        self.lengths = np.maximum(lengths, np.median(lengths[rows]) if len(rows) else 0) + 1
        """Gains are per token, but for at least the median row's, so that neither long nor short rows win."""
        self.counts = np.zeros(_NUM_BUCKETS, np.int32)
        self.novelty = np.full(_NUM_BUCKETS, np.log(2), np.float32)
        self.typicality = np.full(_NUM_BUCKETS, -1, np.float32)
        for start in range(0, len(rows), _CHUNK_SIZE):
            columns, _ = self.prompts.gather(rows[start : start + _CHUNK_SIZE])
            self.typicality += np.bincount(columns, minlength=_NUM_BUCKETS)

    def take(self, rows: np.ndarray) -> Iterator[tuple[int, int]]:
        """One structure's rows, best first, each with the number of new n-grams in its completion."""
        rows, start = rows.copy(), 0
        for left in range(len(rows), 0, -1):
            window = (start + np.arange(min(left, NUM_CANDIDATES))) % left  # it moves round, to give all a chance
            best = window[self._gains(rows[window], len(rows)).argmax()] if left > 1 else 0
            row, rows[best], start = int(rows[best]), rows[left - 1], window[-1] + 1
            columns = self.completions.of(row)
            self.counts[columns] += 1
            self.novelty[columns] = np.log1p(1 / (1 + self.counts[columns]))
            self.typicality[self.prompts.of(row)] *= FADE
            yield row, int(np.count_nonzero(self.counts[columns] == 1))

    def _gains(self, rows: np.ndarray, size: int) -> np.ndarray:
        gains = self.completions.sums(rows, self.novelty) + self.prompts.sums(rows, self.typicality) / size
        return gains / self.lengths[rows]


def _ngrams(texts: list[str], sizes: Sequence[int], salts: np.ndarray, bar: tqdm) -> _Ngrams:
    def matrices(step: int, share: float) -> Iterator[tuple[sparse.csr_array, Tokens]]:
        start = 0
        for tokens in in_chunks(ends(text, MAX_END) for text in texts[::step]):
            rows, hashes = tokens.all_ngrams(sizes)
            is_kept = (hashes >> np.uint64(48)) < share * 2**16
            rows, columns = rows[is_kept], (hashes[is_kept] % np.uint64(_NUM_BUCKETS)).astype(np.int64)
            columns = (columns + 1_000_003 * salts[start + rows]) % _NUM_BUCKETS
            yield incidence(rows, columns, (len(tokens.lengths), _NUM_BUCKETS)), tokens
            start += len(tokens.lengths)

    probe = [np.diff(matrix.indptr) for matrix, _ in matrices(len(texts) // 1_000 + 1, 1)]
    columns, counts, lengths = [], [], []
    for matrix, tokens in matrices(1, MAX_FEATURES / max(np.concatenate(probe).mean(), MAX_FEATURES)):
        columns.append(matrix.indices.astype(np.int32))
        counts.append(np.diff(matrix.indptr))
        lengths.append(tokens.lengths)
        bar.update(len(tokens.lengths))
    return _Ngrams(np.concatenate(columns), np.concatenate([[0], *counts]).cumsum(), np.concatenate(lengths))
