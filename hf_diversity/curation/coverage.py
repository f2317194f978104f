"""The diverse pick: within a structure, the row that adds most of what other rows will need.

A row's gain has two terms:

- Novelty. Its n-grams count by what they add to the sum of log(1 + chosen rows that hold the n-gram), over all
  structures. All of the completion's count, but of the prompt's only those that are common in the pool.
- Typicality. Its prompt's n-grams count by the share of its structure's other rows that have them, which fades with
  each chosen row of that structure that does.

So a rare word that the model must write is sought out, while an odd paraphrase gains nothing for being odd.

Gains have blind spots. A row that repeats a word has fewer distinct n-grams, so it always loses, and a model would
never see one. So once the chosen rows bring little, picks are random, but for a row that brings a new n-gram.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from tqdm import tqdm

from hf_diversity.data.example import Example
from hf_diversity.structures.ngrams import Tokens, ends, in_chunks, incidence

NUM_CANDIDATES = 128  # the rows that one pick compares, so that its cost does not grow with the pool
NUM_EARLY_PICKS, NUM_LATE_CANDIDATES = 2_000, 32  # later picks have less left to gain
MAX_FEATURES = 64  # a text's n-grams, on average; of longer texts, a fixed share of all n-grams is used
MAX_END = 2_000  # the characters that are read at each end of a text
COMMON = 0.01  # the share of the pool's prompts that a common n-gram is in
FADE = 0.3
ENOUGH, MEMORY = 30, 50  # gains have run out when the n-grams of about the last 50 picks were each in 30 chosen rows
_SIZES = (1, 2, 3)
_NUM_BUCKETS = 2**22
_CHUNK_SIZE = 50_000


class _Ngrams(NamedTuple):
    """Each text's hashed n-grams, as a compressed sparse matrix of ones, and its number of tokens."""

    columns: np.ndarray
    pointers: np.ndarray
    lengths: np.ndarray

    def gather(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The n-grams of these rows, end to end, and how many each row has."""
        sizes = self.pointers[rows + 1] - self.pointers[rows]
        return self.columns[np.arange(sizes.sum()) + np.repeat(self.pointers[rows + 1] - sizes.cumsum(), sizes)], sizes


class Features:
    """What all picks from one pool share."""

    def __init__(self, examples: Sequence[Example], groups: np.ndarray) -> None:
        self.groups = groups
        with tqdm(desc="Reading n-grams", total=2 * len(examples), unit="text", delay=1, disable=None) as bar:
            self.prompts = _ngrams([example.prompt for example in examples], bar)
            self.completions = _ngrams([example.completion for example in examples], bar)

    def phrases(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The prompts' n-grams, the same hashed apart for each structure, and how many each row has."""
        columns, sizes = self.prompts.gather(rows)
        return columns, (columns + np.repeat(self.groups[rows] * 1_000_003, sizes)) % _NUM_BUCKETS, sizes


class Coverage:
    """What each n-gram is still worth in one selection from `rows`."""

    def __init__(self, features: Features, rows: np.ndarray) -> None:
        self.features, self.num_taken, self.recent_novelty = features, 0, 1.0
        lengths = features.prompts.lengths + features.completions.lengths
        self.lengths = np.maximum(lengths, np.median(lengths[rows]) if len(rows) else 0) + 1
        """Gains are per token, but for at least the median row's, so that neither long nor short rows win."""
        frequencies, self.typicality = np.zeros(_NUM_BUCKETS, np.float32), np.full(_NUM_BUCKETS, -1, np.float32)
        for start in range(0, len(rows), _CHUNK_SIZE):
            columns, own, _ = features.phrases(rows[start : start + _CHUNK_SIZE])
            np.add.at(frequencies, columns, np.float32(1))
            np.add.at(self.typicality, own, np.float32(1))
        self.written = np.zeros(_NUM_BUCKETS, np.float32)
        self.asked = np.where(frequencies > max(COMMON * len(rows), 1), np.float32(0), np.float32("inf"))
        """The chosen rows that hold each n-gram. A rare one of the prompts is as if it were covered already."""

    @property
    def is_greedy(self) -> bool:
        return self.recent_novelty > 1 / ENOUGH

    def take(self, rows: np.ndarray) -> Iterator[tuple[int, int]]:
        """One structure's rows, best first, each with the number of new n-grams in its completion."""
        rows, start = rows.copy(), 0
        for left in range(len(rows), 0, -1):
            size = NUM_CANDIDATES if self.num_taken < NUM_EARLY_PICKS else NUM_LATE_CANDIDATES
            self.num_taken += 1
            window = (start + np.arange(min(left, size))) % left  # it moves round, to give all a chance
            best = window[self._gains(rows[window], len(rows)).argmax()] if left > 1 else 0
            best = best if self.is_greedy or self._has_new(rows[[best]]) else window[0]
            row, rows[best], start = rows[[best]], rows[left - 1], window[-1] + 1
            (written, _), (asked, own, _) = self.features.completions.gather(row), self.features.phrases(row)
            counts = np.concatenate([self.written[written], self.asked[asked]])
            if self.is_greedy and len(counts := counts[np.isfinite(counts)]):
                self.recent_novelty += (float(_novelty(counts).mean()) - self.recent_novelty) / MEMORY
            self.written[written] += 1
            self.asked[asked] += 1
            self.typicality[own] *= FADE
            yield row.item(), int(np.count_nonzero(self.written[written] == 1))

    def _has_new(self, rows: np.ndarray) -> bool:
        return not self.written[self.features.completions.gather(rows)[0]].all()

    def _gains(self, rows: np.ndarray, size: int) -> np.ndarray:
        (written, counts), (asked, own, sizes) = self.features.completions.gather(rows), self.features.phrases(rows)
        of_prompts = _sums(_novelty(self.asked[asked]) + self.typicality[own] / size, sizes)
        return (_sums(_novelty(self.written[written]), counts) + of_prompts) / self.lengths[rows]


def _novelty(counts: np.ndarray) -> np.ndarray:
    return np.log1p(1 / (1 + counts))


def _sums(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.bincount(np.repeat(np.arange(len(sizes)), sizes), values, len(sizes))


def _ngrams(texts: list[str], bar: tqdm) -> _Ngrams:
    def matrices(step: int, share: float) -> Iterator[tuple[sparse.csr_array, Tokens]]:
        for tokens in in_chunks(ends(text, MAX_END) for text in texts[::step]):
            rows, hashes = tokens.all_ngrams(_SIZES)
            is_kept = (hashes >> np.uint64(48)) < share * 2**16
            columns = hashes[is_kept] & np.uint64(_NUM_BUCKETS - 1)
            yield incidence(rows[is_kept], columns, (len(tokens.lengths), _NUM_BUCKETS)), tokens

    probe = [np.diff(matrix.indptr) for matrix, _ in matrices(len(texts) // 1_000 + 1, 1)]
    columns, counts, lengths = [], [], []
    for matrix, tokens in matrices(1, MAX_FEATURES / max(np.concatenate(probe).mean(), MAX_FEATURES)):
        columns.append(matrix.indices.astype(np.int32))
        counts.append(np.diff(matrix.indptr))
        lengths.append(tokens.lengths)
        bar.update(len(tokens.lengths))
    return _Ngrams(np.concatenate(columns), np.concatenate([[0], *counts]).cumsum(), np.concatenate(lengths))
