"""What all finders share. One is fitted to a sample of the training rows, and then labels any rows."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from hf_diversity.data.example import Example

BLANK = "_"
MAX_LENGTH = 20_000
MAX_DEPTH = 100
_FENCED = re.compile(r"```[\w+-]{0,20}[ \t]*+\r?\n(.*?)(?:```|\Z)", re.DOTALL)
_END_TOKEN = re.compile(r"<\|\w{1,30}\|>|</s>")


class Label(NamedTuple):
    """A row's structure and the depth of its circuit, or else the reason why it has no structure."""

    structure: str | None = None
    depth: int | None = None
    reason: str | None = None


TOO_LONG = Label(reason=f"it has more than {MAX_LENGTH:,} characters")
TOO_DEEP = Label(reason=f"it is nested more than {MAX_DEPTH} levels deep")


class Finder(NamedTuple):
    origin: str
    """What its structures are, in words."""
    label: Callable[[Sequence[Example]], list[Label]]


def entropy(counts: Collection[int]) -> float:
    total = sum(counts)
    return -sum(count / total * math.log(count / total) for count in counts)


def output_of(example: Example) -> str:
    """A table with one column of text has no completions."""
    return example.completion or example.prompt


def code_in(text: str) -> str:
    """The first fenced block of Markdown, or else all of the text, without a tokenizer's end token."""
    block = _FENCED.search(text)
    return _END_TOKEN.sub("", block[1] if block else text).rstrip()


def by_completion(read: Callable[[str], Label]) -> Callable[[Sequence[Example]], list[Label]]:
    """Read each distinct completion once, within the limit of length."""

    def label(examples: Sequence[Example]) -> list[Label]:
        texts = list(map(output_of, examples))
        labels = {text: TOO_LONG if len(text) > MAX_LENGTH else read(code_in(text)) for text in set(texts)}
        return [labels[text] for text in texts]

    return label


def finest(finders: Sequence[Finder], sample: Sequence[Example]) -> Finder:
    """The first under which most rows share their structure with another row, or else the last."""
    for finder in finders[:-1]:
        sizes = Counter(label.structure for label in finder.label(sample) if label.structure)
        if 2 * list(sizes.values()).count(1) <= sizes.total():
            return finder
    return finders[-1]
