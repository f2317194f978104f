"""The test rows that ask for something that training never shows.

>>> train, test = [Example("", "")], [Example("", "")]
>>> find_risks(train, {"x+x*x"}, test, ["x*x-x/x"], "arithmetic")
[Risk(test_row=0, lacks='part', missing='x/x', structure='x*x-x/x', text='')]
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from hf_diversity.circuits.expression import parse
from hf_diversity.core.options import InputError
from hf_diversity.data.example import Example
from hf_diversity.structures.finder import MAX_LENGTH
from hf_diversity.structures.ngrams import distinct, in_chunks, tokenize

_WITH_WORDS = ("sql", "json", "brackets", "grammar")  # in prose, code and sums, new words and numbers are usual
_WITH_PARTS = (*_WITH_WORDS, "arithmetic", "python")
_TOKEN = re.compile(r"<\w+>|[\w:$]*\w|\S")
MAX_PART = 3


@dataclass(frozen=True)
class Risk:
    test_row: int
    lacks: Literal["part", "structure", "word"]
    """A part of its structure; else the structure as a whole; else a word of its completion that its prompt lacks."""
    missing: str
    structure: str | None
    text: str


def find_risks(
    train: Sequence[Example],
    known: Collection[str],
    test: Sequence[Example],
    structures: Sequence[str | None],
    kind: str,
) -> list[Risk]:
    """`known` are the structures of `train`, and `structures` those of the test rows."""
    novel = {structure: list(_parts(structure, kind)) for structure in set(structures) - {*known} if structure}
    unseen = {part for parts in novel.values() for part in parts}
    for seen in known if unseen else ():
        unseen.difference_update(_parts(seen, kind))
    new_words = _new_words(train, test) if kind in _WITH_WORDS else {}
    risks = []
    for row, (example, structure) in enumerate(zip(test, structures, strict=True)):
        if structure in novel:
            part = next((part for part in novel[structure] if part in unseen and part != structure), None)
            risks.append(Risk(row, "part" if part else "structure", part or structure, structure, example.prompt))
        elif row in new_words:
            risks.append(Risk(row, "word", new_words[row], structure, example.prompt))
    return risks


def _parts(structure: str, kind: str) -> Iterator[str]:
    """The smallest first: a circuit's subtrees, or else runs of a few tokens."""
    if kind == "arithmetic":
        try:
            circuit = parse(structure)
        except InputError:  # flattening has made it deeper than the limit
            return
        yield from (part.text for depth in range(1, circuit.depth + 1) for part in circuit.parts(depth))
    elif kind in _WITH_PARTS:
        tokens = _TOKEN.findall(structure)
        for size in range(1, MAX_PART + 1):
            yield from (" ".join(tokens[start : start + size]) for start in range(len(tokens) - size + 1))


def _new_words(train: Sequence[Example], test: Sequence[Example]) -> dict[int, str]:
    """For each test row that has one, the first word of its completion that it could neither copy nor have learned."""
    chunks = in_chunks(text[:MAX_LENGTH] for text in {example.completion for example in train})
    known = set(distinct(np.concatenate([distinct(tokens.hashes) for tokens in chunks])).tolist())
    texts, found, row = [example.completion[:MAX_LENGTH] for example in test], {}, 0
    for chunk in in_chunks(texts):
        for hashes in np.split(chunk.hashes, chunk.lengths.cumsum()[:-1]):
            if not known.issuperset(hashes.tolist()):
                tokens, prompt = tokenize([texts[row]]), test[row].prompt.lower()
                spans = zip(tokens.hashes.tolist(), tokens.starts, tokens.stops, strict=True)
                new = (texts[row][start:stop] for key, start, stop in spans if key not in known)
                if word := next((word for word in new if word[0].isalpha() and word.lower() not in prompt), None):
                    found[row] = word
            row += 1
    return found
