"""Templates in prompts: fixed text with slots.

The n-grams of a template's fixed text occur in just the same rows, so they form a *block*. Content forms blocks too, as
when one passage is put into several templates. But the rows of two templates, or of texts that templates share, are
nested or apart, while content cuts across them. So blocks are taken from the strongest down, and one that cuts across
an earlier one is dropped. Each row then goes to the template whose fixed text it matches best.
"""

import re
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from scipy import sparse

from hf_diversity.core.seeds import stream
from hf_diversity.data.example import Example
from hf_diversity.structures.finder import BLANK, Finder, Label
from hf_diversity.structures.ngrams import Tokens, ends, frequent, incidence, occurrences, tokenize

NO_TEMPLATE = Label(reason="its prompt fits no template")
MIN_ROWS = 5
MIN_NGRAMS = 3  # of a block: about three words in a row
MIN_ADDED = 3  # the tokens by which a template must be longer than one that it extends
MAX_BLOCKS = 3_000
MAX_END = 1_000  # the characters that are read at each end of a prompt
TOLERANCE = 0.1  # the share of a block's rows that may be on the wrong side of another
_SIZES = (2, 3, 4, 5)
_ROOT = -1
_BLANK_LINES = re.compile(r"\n\s++")


def fit(sample: Sequence[Example]) -> Finder:
    blocks = _Blocks(list(dict.fromkeys(_texts(sample))))
    groups = [(blocks.texts[rows[0]], blocks.fixed(rows)) for rows in blocks.groups()]
    templates = {_written(text, fixed): fixed for text, fixed in groups if len(fixed)}
    return Finder("the templates of the prompts", partial(_label, templates=templates))


def _texts(examples: Sequence[Example]) -> Iterator[str]:
    return (_BLANK_LINES.sub("\n", ends(example.prompt.strip(), MAX_END)) for example in examples)


class _Blocks:
    """The blocks of some texts, as a tree in which each lies within its parent."""

    def __init__(self, texts: list[str]) -> None:
        self.texts, self.vocabulary = texts, frequent(texts, _SIZES, MIN_ROWS)
        self.matrix = sparse.vstack(list(occurrences(texts, _SIZES, self.vocabulary)), format="csr")
        by_ngram = self.matrix.T.tocsr()
        signs = stream(0, "blocks").integers(2**32, size=len(texts)).astype(float)
        _, firsts, block_of, lengths = np.unique_all(by_ngram @ signs)  # equal sums mean equal rows
        sizes = np.diff(by_ngram.indptr)[firsts]
        strengths = np.where((lengths >= MIN_NGRAMS) & (sizes >= MIN_ROWS), sizes * np.sqrt(lengths), 0)
        order = np.argsort(-strengths, kind="stable")[: min(np.count_nonzero(strengths), MAX_BLOCKS)]
        members = by_ngram[firsts[order]]
        self.rows = np.split(members.indices, members.indptr[1:-1])
        self.children, dropped = _tree((members @ members.T).toarray())
        self.content = self.vocabulary[np.isin(block_of, order[dropped])]

    def groups(self) -> list[np.ndarray]:
        """The rows of each template."""
        owners = np.full(len(self.texts), _ROOT)
        waiting = list(self.children[_ROOT])
        for block in waiting:
            owners[self.rows[block]] = block
            waiting += self._variants(block)
        groups = (np.flatnonzero(owners == block) for block in waiting)
        return [rows for rows in groups if len(rows) >= MIN_ROWS]

    def fixed(self, rows: np.ndarray) -> np.ndarray:
        """The n-grams that nearly all of these rows have."""
        columns, counts = np.unique(self.matrix[rows].indices, return_counts=True)
        return self.vocabulary[columns[counts >= (1 - TOLERANCE) * len(rows)]]

    def _variants(self, parent: int) -> list[int]:
        """The blocks within a block that are templates of their own, and not phrases that are common in its slots."""
        size, shared = len(self.rows[parent]), self.fixed(self.rows[parent])
        longer, reordered, waiting = [], [], list(self.children[parent])
        for block in waiting:
            text = self.texts[self.rows[block][0]]
            tokens = tokenize([text])
            is_added = _covered(tokens, self.fixed(self.rows[block])) & ~_covered(tokens, shared)
            if not any(text[start].isalnum() for start in tokens.starts[is_added]):
                reordered.append(block)
            if np.count_nonzero(is_added & ~_covered(tokens, self.content)) >= MIN_ADDED:
                longer.append(block)
            else:
                waiting += self.children[block]
        for blocks in (longer, [block for block in reordered if block in self.children[parent]]):
            total = sum(len(self.rows[block]) for block in blocks)
            if total >= max((1 - TOLERANCE) * size, 2 * MIN_ROWS * len(blocks)):
                return blocks
        return [block for block in longer if len(self.rows[block]) >= max(size / 5, 2 * MIN_ROWS)]


def _tree(shared: np.ndarray) -> tuple[dict[int, list[int]], list[int]]:
    """From the rows that each two blocks share, each block's children, and the blocks that cut across others."""
    sizes = shared.diagonal()
    inside = shared / np.minimum.outer(sizes, sizes)
    crosses = (inside > TOLERANCE) & (inside < 1 - TOLERANCE)
    taken: list[int] = []
    dropped: list[int] = []
    for block in range(len(sizes)):
        if not (shared[block, taken] >= (1 - TOLERANCE) * np.maximum(sizes[block], sizes[taken])).any():
            (dropped if crosses[block, taken].any() else taken).append(block)
    taken.sort(key=lambda block: -sizes[block])
    children: dict[int, list[int]] = {block: [] for block in (_ROOT, *taken)}
    for place, block in enumerate(taken):
        around = np.flatnonzero(inside[block, taken[:place]] >= 1 - TOLERANCE)
        children[taken[around[-1]] if len(around) else _ROOT].append(block)
    return children, dropped


def _covered(tokens: Tokens, ngrams: np.ndarray) -> np.ndarray:
    """Whether each token of one text is within one of these sorted n-grams."""
    is_covered = np.zeros(len(tokens.hashes) + 2, bool)
    for size in _SIZES if len(ngrams) else ():
        hashes = tokens.ngrams(size)[1]
        for start in np.flatnonzero(ngrams.take(np.searchsorted(ngrams, hashes), mode="clip") == hashes):
            is_covered[start : start + size] = True
    return is_covered[1:-1]


def _written(text: str, fixed: np.ndarray) -> str:
    """A prompt of the template, with a blank for each stretch that its fixed n-grams do not cover."""
    tokens, letters = tokenize([text]), list(text)
    is_slot = ~_covered(tokens, fixed)
    for start, stop in zip(tokens.starts[is_slot], tokens.stops[is_slot], strict=True):
        letters[start:stop] = "\0" * (stop - start)
    return " ".join(re.sub(r"\0(?:\s*+\0)*+", BLANK, "".join(letters)).split())


def _label(examples: Sequence[Example], templates: dict[str, np.ndarray]) -> list[Label]:
    if not templates:
        return [NO_TEMPLATE] * len(examples)
    sizes = np.array([len(hashes) for hashes in templates.values()])
    vocabulary, columns = np.unique(np.concatenate(list(templates.values())), return_inverse=True)
    by_ngram = incidence(columns, np.repeat(np.arange(len(sizes)), sizes), (len(vocabulary), len(sizes)))
    labels, found = [*map(Label, templates), NO_TEMPLATE], []
    for matrix in occurrences(_texts(examples), _SIZES, vocabulary):
        matched = (matrix @ by_ngram).toarray()
        scores = matched - 3 * (sizes - matched)  # above 0 for a row that has over three quarters of the n-grams
        found += np.where(scores.max(axis=1) > 0, scores.argmax(axis=1), -1).tolist()
    return [labels[index] for index in found]
