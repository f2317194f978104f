"""Structures of short commands from a small grammar: the command with word classes in place of its content words.

Words are of one class if they have the same neighbours. That alone would also blank "twice" and "thrice", which change
the shape of the completion. So a class is blanked only if it is large, or if each of its words has a *translation*: a
word of the completions that occurs in the same rows.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from hf_diversity.data.example import Example
from hf_diversity.structures.finder import BLANK, Finder, Label
from hf_diversity.structures.ngrams import incidence

NOT_A_COMMAND = Label(reason="its prompt is not a short command from a small grammar")
MAX_WORDS = 40  # of a command
MAX_VOCABULARY = 1_000
MAX_FUNCTION_WORDS = 40
MIN_OPEN_CLASS = 5
_WORD = re.compile(r"\w++|[^\w\s]")


def fit(sample: Sequence[Example]) -> Finder:
    sample = [example for example in sample if 0 < len(_words(example.prompt)) <= MAX_WORDS]
    commands = [_words(example.prompt) for example in sample]
    counts = Counter(word for command in commands for word in command)
    classes = {}
    is_closed = 20 * list(counts.values()).count(1) < len(commands)  # few rows bring a new word
    if is_closed and len(counts) <= MAX_VOCABULARY:
        vocabulary = {word: index for index, (word, _) in enumerate(counts.most_common())}
        is_translated = _translated(commands, [_words(example.completion) for example in sample], vocabulary)
        classes = _classes(commands, vocabulary, is_translated)
    if not 0 < sum(word == name for word, name in classes.items()) <= min(MAX_FUNCTION_WORDS, len(classes) - 1):
        classes = {}
    return Finder("the commands, with classes in place of their content words", partial(_label, classes=classes))


def _words(text: str) -> list[str]:
    return _WORD.findall(text[:2_000].lower())


def _label(examples: Sequence[Example], classes: dict[str, str]) -> list[Label]:
    def label(words: list[str]) -> Label:
        if not 0 < len(words) <= MAX_WORDS or not any(word in classes for word in words):
            return NOT_A_COMMAND
        return Label(" ".join([classes.get(word, BLANK) for word in words]))

    return [label(_words(example.prompt)) for example in examples]


def _matrix(texts: list[list[str]], vocabulary: dict[str, int]) -> sparse.csr_array:
    columns = np.array([vocabulary.setdefault(word, len(vocabulary)) for text in texts for word in text], np.int64)
    rows = np.repeat(np.arange(len(texts)), [len(text) for text in texts])
    return incidence(rows, columns, (len(texts), len(vocabulary)))


def _translated(commands: list[list[str]], completions: list[list[str]], vocabulary: dict[str, int]) -> np.ndarray:
    """Whether a word's rows correlate closely with those of a word of the completions."""
    source, target = _matrix(commands, vocabulary), _matrix(completions, {})
    both = (source.T @ target).tocoo()
    ours, theirs = source.sum(axis=0)[both.row] / len(commands), target.sum(axis=0)[both.col] / len(commands)
    spread = np.sqrt(ours * (1 - ours) * theirs * (1 - theirs))
    return np.isin(
        np.arange(len(vocabulary)), both.row[both.data / len(commands) - ours * theirs > 0.8 * spread + 1e-6]
    )


def _classes(commands: list[list[str]], vocabulary: dict[str, int], is_translated: np.ndarray) -> dict[str, str]:
    """What each word is written as: itself, or the first word of its class in angle brackets."""
    edge = len(vocabulary)
    indices = np.array([edge, *(index for words in commands for index in (*map(vocabulary.get, words), edge))])
    groups = np.where(np.append(is_translated, False), edge + 1, np.arange(edge + 1))
    for _ in range(2):  # the second time, neighbours count by their class
        is_alike = np.equal.outer(is_translated, is_translated)
        for words, neighbours in ((indices[1:], indices[:-1]), (indices[:-1], indices[1:])):
            counts = np.zeros((edge + 1, edge + 2))
            np.add.at(counts, (words, groups[neighbours]), 1)
            profiles = np.sqrt(counts[:edge] / counts[:edge].sum(axis=1, keepdims=True))
            is_alike &= profiles @ profiles.T > 0.8
        groups = np.append(connected_components(is_alike)[1], edge)
    sizes, classes = np.bincount(groups), {}
    names: dict[int, str] = {}
    for word, index in sorted(vocabulary.items()):
        is_content = sizes[groups[index]] >= (2 if is_translated[index] else MIN_OPEN_CLASS)
        classes[word] = names.setdefault(groups[index], f"<{word}>") if is_content else word
    return classes
