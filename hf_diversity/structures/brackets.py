"""Structures of bracketed forms: logical forms, calls, S-expressions and intents with slots.

Brackets, marks and the names of arguments stay, and values are blanked. A head, the word that a bracket belongs to, can
be either: `largest(city(...))` is an operation, but the verb in `eat(agent=...)` is one word of many that fit there.
So heads are grouped by their place, and a group is blanked if it is very large or mostly copied from the prompts.

>>> read("largest(city(loc = 'ohio', limit = 3))").structure
'largest ( city ( loc = _ , limit = _ ) )'
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from itertools import accumulate, groupby

from hf_diversity.data.example import Example
from hf_diversity.structures.finder import (
    BLANK,
    MAX_DEPTH,
    MAX_LENGTH,
    TOO_DEEP,
    Finder,
    Label,
    by_completion,
    code_in,
    entropy,
    output_of,
)

UNBALANCED = Label(reason="it has no brackets, or they do not match")
MAX_OPERATIONS = 50  # the effective number of heads in one place past which they are a vocabulary
MIN_COPIED = 4
_TOKEN = re.compile(
    r"""((?<!\w)(?:"[^"\n]{0,999}+"|'[^'\n]{0,999}+')|(?<![\w)])-?\d[\w.:]*+)"""  # a value
    r"|([$?@]?\w++(?:[:'-]\w++)*+)|([<>=!]=|[-=]>|\S)"  # a word; a mark
)
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_CONNECTIVES = frozenset("and or not xor implies iff lambda exists forall".split())  # noqa: SIM905
_SYNTAX = re.compile(r"\w[(\[]|[(\[][^()\[\]]*+[(\[]|[(\[][^()\[\]=,]*+[=,]|^[(\[]\S++ ")
_PROSE = re.compile(r"(?:\b[^\W\d]++ ++){4}")

Token = tuple[str, str, str]
"""A value, a word or a mark; the other two are empty."""
Place = tuple[bool, bool, str]
"""Whether a dot comes before a head and after it, and the name of its first argument."""


def recognises(text: str) -> bool:
    text = text.strip()
    is_form = text.rstrip(" ;.").endswith(tuple(_CLOSING.values())) and _SYNTAX.search(text)
    return bool(is_form and (text[0] in _CLOSING or not _PROSE.search(text)) and read(text).structure)


def fit(sample: Sequence[Example]) -> Finder:
    heads: dict[Place, Counter[str]] = defaultdict(Counter)
    copied: Counter[Place] = Counter()
    for example in sample[:5_000]:
        if len(text := output_of(example)) <= MAX_LENGTH:
            tokens, prompt = _TOKEN.findall(code_in(text)), example.prompt[-MAX_LENGTH:].lower()
            for index, place in _roles(tokens)[1].items():
                head = tokens[index][1]
                heads[place][head] += 1
                copied[place] += head.lower()[: max(len(head) - 1, 3)] in prompt  # "bake" is in "baking"

    def is_vocabulary(place: Place) -> bool:
        count = math.exp(entropy(heads[place].values()))
        is_copied = count >= MIN_COPIED and 2 * copied[place] > heads[place].total()
        return count > MAX_OPERATIONS or (is_copied and any(place))

    blanked = set(filter(is_vocabulary, heads))
    return Finder("bracketed forms without their values", by_completion(partial(read, blanked=blanked)))


def read(text: str, blanked: Collection[Place] = ()) -> Label:
    tokens = _TOKEN.findall(text)
    if problem := _check_brackets([mark for _, _, mark in tokens if mark in "()[]{}" and mark]):
        return problem
    kept, heads = _roles(tokens)
    kept |= {index for index, place in heads.items() if place not in blanked}
    if _is_tagged_text(tokens):
        parts = [word or mark for index, (_, word, mark) in enumerate(tokens) if index in kept or mark in ("[", "]")]
    else:
        parts = [word if index in kept else mark or BLANK for index, (_, word, mark) in enumerate(tokens)]
        if tokens[0][2] != "(":  # outside S-expressions, words in a row are one value
            parts = [part for key, run in groupby(parts) for part in ([key] if key == BLANK else run)]
    return Label(" ".join(parts))


def _check_brackets(brackets: list[str]) -> Label | None:
    if max(accumulate(1 if bracket in _CLOSING else -1 for bracket in brackets), default=0) > MAX_DEPTH:
        return TOO_DEEP
    waiting = []
    for bracket in brackets:
        if bracket in _CLOSING:
            waiting.append(_CLOSING[bracket])
        elif not waiting or waiting.pop() != bracket:
            return UNBALANCED
    return UNBALANCED if waiting or not brackets else None


def _is_tagged_text(tokens: list[Token]) -> bool:
    """As in `[IN:GET_WEATHER rain in [SL:PLACE Oslo ] ]`, where the words between the tags are the prompt's."""
    return len(tokens) > 2 and tokens[0][2] == "[" and bool(tokens[1][1]) and tokens[2][2] not in ("(", ",")


def _roles(tokens: list[Token]) -> tuple[set[int], dict[int, Place]]:
    """The indices of the words that always stay, and those of the heads with their places."""
    kept: set[int] = set()
    heads: dict[int, Place] = {}
    marks = [mark for _, _, mark in tokens] + [""] * 3
    is_tagged = _is_tagged_text(tokens)
    is_prefix = is_tagged or marks[0] == "("
    owner, name, last_key = "", "", ""  # what ends the dotted path at hand; the name of its first argument
    for index in reversed(range(len(tokens))):
        value, word, _ = tokens[index]
        after = marks[index + 1]
        if value and after == ":" and marks[index - 1] in ("{", ","):
            tokens[index] = ("", value.strip("'\""), "")
            kept.add(index)
        if not word:
            continue
        if after != "." or index + 2 >= len(tokens) or not tokens[index + 2][1]:
            owner, name = after, last_key if index + 2 in kept else ""
        if is_prefix and marks[index - 1] in _CLOSING and not (is_tagged and marks[index - 1] != "["):
            heads[index] = (False, False, "")
        elif is_tagged:
            continue
        elif owner in ("=", ":") or word.lower() in _CONNECTIVES or (is_prefix and marks[index - 1] == ":"):
            kept.add(index)
            last_key = word
        elif owner in _CLOSING and not is_prefix:
            heads[index] = (marks[index - 1] == ".", after == ".", name)
    return kept, heads
