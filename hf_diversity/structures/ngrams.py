"""Texts as hashed tokens and n-grams, with no Python loop over their words.

A token is a word, an ideograph, a line break or any other mark. Letter case is ignored.

>>> tokens = tokenize(["Walk twice, Bo!", "walk"])
>>> tokens.lengths.tolist(), bool(tokens.hashes[0] == tokens.hashes[-1])
([5, 1], True)
"""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hf_diversity.core.seeds import stream

CHUNK_SIZE = 2**18  # characters at a time, so that the arrays stay in the processor's cache
_SPACE, _LETTER, _MARK = range(3)
_LAST_CODE = 0xFFFF
_ODD = np.uint64(0x9E3779B97F4A7C15)
_PLACES = stream(0, "token hashes").integers(2**63, size=64, dtype=np.uint64) * np.uint64(2) + np.uint64(1)


class Tokens(NamedTuple):
    """The tokens of some texts, end to end."""

    hashes: np.ndarray
    lengths: np.ndarray
    """The number of tokens in each text."""
    starts: np.ndarray
    """Where each token begins in the texts joined by spaces."""
    stops: np.ndarray

    def ngrams(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The text and the hash of each n-gram, in order. One may reach a step past either end of its text."""
        pad = int(size > 1)
        texts = np.arange(len(self.lengths))
        rows = np.repeat(texts, self.lengths + 2 * pad)
        padded = np.ones(len(rows), np.uint64)
        padded[np.arange(len(self.hashes)) + pad * (2 * np.repeat(texts, self.lengths) + 1)] = self.hashes
        count = max(len(rows) - size + 1, 0)
        hashes = np.full(count, size, np.uint64)
        for offset in range(size):
            hashes = hashes * _ODD + padded[offset : offset + count]
        is_whole = rows[:count] == rows[size - 1 :]
        return rows[:count][is_whole], _mixed(hashes[is_whole])

    def all_ngrams(self, sizes: Iterable[int]) -> tuple[np.ndarray, np.ndarray]:
        rows, hashes = zip(*map(self.ngrams, sizes), strict=True)
        return np.concatenate(rows), np.concatenate(hashes)


def tokenize(texts: Sequence[str]) -> Tokens:
    kinds, lowercase = _tables()
    codes = np.frombuffer(" ".join([*texts, ""]).encode("utf-32-le", "surrogatepass"), np.uint32)
    kind = kinds.take(codes, mode="clip")
    is_letter, is_token = kind == _LETTER, kind != _SPACE
    is_first = is_token.copy()
    is_first[1:] &= ~(is_letter[1:] & is_letter[:-1])
    starts, firsts, codes = np.flatnonzero(is_first), np.flatnonzero(is_first[is_token]), codes[is_token]
    sizes = np.diff(firsts, append=len(codes))
    places = (np.arange(len(codes)) - np.repeat(firsts, sizes)) & (len(_PLACES) - 1)
    terms = np.where(codes > _LAST_CODE, codes, lowercase.take(codes, mode="clip")) * _PLACES[places]
    borders = np.cumsum([len(text) + 1 for text in texts], dtype=np.int64)
    lengths = np.diff(np.searchsorted(starts, borders), prepend=0)
    return Tokens(_mixed(np.add.reduceat(terms, firsts)), lengths, starts, starts + sizes)


def ends(text: str, size: int) -> str:
    """At most this many characters from each end of a text."""
    return text if len(text) <= 2 * size else f"{text[:size]} {text[-size:]}"


def in_chunks(texts: Iterable[str]) -> Iterator[Tokens]:
    chunk: list[str] = []
    size = 0
    for text in texts:
        chunk.append(text)
        size += len(text) + 1
        if size >= CHUNK_SIZE:
            yield tokenize(chunk)
            chunk, size = [], 0
    if chunk:
        yield tokenize(chunk)


def count_tokens(texts: Iterable[str]) -> np.ndarray:
    return np.concatenate([tokens.lengths for tokens in in_chunks(texts)])


def incidence(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """A matrix with a one at each of these places, however often it is named."""
    rows, columns = np.divmod(distinct(rows * shape[1] + columns.astype(np.int64)), max(shape[1], 1))
    pointers = np.searchsorted(rows, np.arange(shape[0] + 1))
    return sparse.csr_array((np.ones(len(rows), np.float32), columns.astype(np.int32), pointers), shape)


def distinct(values: np.ndarray) -> np.ndarray:
    """`np.unique` by sorting, which is several times faster on hashes than its hash table."""
    values = np.sort(values)
    return values[np.diff(values, prepend=values[:1] + 1) != 0]


def occurrences(texts: Iterable[str], sizes: Sequence[int], vocabulary: np.ndarray) -> Iterator[sparse.csr_array]:
    """Which n-grams of a sorted vocabulary each text holds, a chunk of texts at a time."""
    is_possible = np.zeros(2**20, bool)  # spares most n-grams the search
    is_possible[vocabulary >> np.uint64(44)] = True
    for tokens in in_chunks(texts):
        rows, hashes = tokens.all_ngrams(sizes)
        is_kept = is_possible[(hashes >> np.uint64(44)).astype(np.int64)]
        rows, hashes = rows[is_kept], hashes[is_kept]
        columns = np.searchsorted(vocabulary, hashes)
        is_known = vocabulary.take(columns, mode="clip") == hashes
        yield incidence(rows[is_known], columns[is_known], (len(tokens.lengths), len(vocabulary)))


def frequent(texts: Iterable[str], sizes: Sequence[int], min_count: int) -> np.ndarray:
    """The sorted hashes of the n-grams that occur this often."""
    hashes = np.sort(np.concatenate([tokens.all_ngrams(sizes)[1] for tokens in in_chunks(texts)]))
    later = hashes[min_count - 1 :]
    return distinct(later[later == hashes[: len(later)]])


def _mixed(hashes: np.ndarray) -> np.ndarray:
    hashes = (hashes ^ (hashes >> np.uint64(31))) * _ODD
    return hashes ^ (hashes >> np.uint64(29))


@cache
def _tables() -> tuple[np.ndarray, np.ndarray]:
    """Each character's kind, and its lower case. Those past `_LAST_CODE`, such as emoji, are marks."""
    letters = list(map(chr, range(_LAST_CODE + 1)))
    kinds = np.full(len(letters), _MARK, np.uint8)
    kinds[[letter == "_" or unicodedata.category(letter)[0] in "LMN" for letter in letters]] = _LETTER
    kinds[0x3040:0xA000] = _MARK  # kana and ideographs, which are written without spaces
    kinds[[letter.isspace() and letter != "\n" for letter in letters]] = _SPACE
    return kinds, np.array([ord(letter.lower()[0]) for letter in letters], np.uint32)
