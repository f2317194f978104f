"""Test prompts that a model has seen in training.

>>> find_leaks(["walk left twice", "Think first. What is 6 times 7?"], ["walk left", "What is 6 times 7?"])
{1: 1}

A test prompt has leaked if a training prompt equals it, or holds it as whole sentences. A long one may start anywhere.
Sentences that many prompts share, such as an instruction, are no leak in themselves and do not hide one.
"""

import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from hf_diversity.data.duplicates import normalized, wording_of

Sentences = tuple[str, ...]
"""A prompt, as the wordings of its sentences."""

MIN_TOKENS = 3  # a shorter prompt occurs in others by chance
MIN_CORE_WORDS = 6  # fewer words under two different instructions are two tasks
LONG_WORDS = 12  # so many words do not end a longer sentence by chance
MAX_INSTRUCTION_WORDS, MIN_INSTRUCTION_ROWS = 20, 3
MAX_CUTS, ANCHOR_TOKENS = 4, 8
MAX_ENDING = 2_000  # characters
_BREAK = re.compile(
    r"""\n|(?<=[.?!:])\s|(?<=[.?!]["')])\s|(?<=[。।؟])|(?<=[^\x00-\x7f][?!:])|(?<=[.?!])(?=["'<\[]|[A-Z][a-z])"""
    r"""|(?<=\|>)|(?=<\|)|(?<=INST\])|(?=\[/INST)"""
)


def find_leaks(train_prompts: Sequence[str], test_prompts: Sequence[str]) -> dict[int, int]:
    """For each test row that has leaked, a training row that equals or contains it. The time is about linear."""
    train, test = _Side(train_prompts), _Side(test_prompts)
    found = _matches(train, test)
    return {row: train.rows[found[prompt][0]] for row, prompt in enumerate(test.prompts) if prompt in found}


def leaking_rows(train_prompts: Sequence[str], test_prompts: Sequence[str]) -> set[int]:
    """Every training row that equals or contains a test prompt."""
    train = _Side(train_prompts)
    wordings = {" ".join(host) for hosts in _matches(train, _Side(test_prompts)).values() for host in hosts}
    return {row for row, prompt in enumerate(train.prompts) if " ".join(prompt) in wordings}


class _Side:
    """The prompts of training or of the test, and how many distinct ones hold each sentence."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.prompts = list(map(_sentences, _with_ending_apart([normalized(text).strip() for text in texts])))
        self.rows: dict[Sentences, int] = {}
        for row, prompt in enumerate(self.prompts):
            if prompt:
                self.rows.setdefault(prompt, row)
        self.counts = Counter(itertools.chain.from_iterable(map(set, self.rows)))

    def forms(self, prompt: Sentences) -> Iterator[Sentences]:
        """The prompt, and what is left of it without the shared sentences at its start, its end or both."""
        counts = [self.counts[sentence] for sentence in prompt]
        for start, end in itertools.product(_cuts(counts), _cuts(counts[::-1])):
            yield prompt[start : len(prompt) - end]
        if len(self.rows) == 1:  # nothing shows what is shared
            yield from (form for form in (prompt[1:], prompt[:-1]) if 2 * _num_words(form) > _num_words(prompt))

    def parts(self, prompt: Sentences) -> list[Sentences]:
        """What to look for inside training prompts: the prompt, and its core without what every prompt has."""
        own = [place for place, sentence in enumerate(prompt) if self.counts[sentence] < len(self.rows)]
        core = prompt[own[0] : own[-1] + 1] if own else prompt
        return [prompt, core] if core != prompt and _num_words(core) >= MIN_CORE_WORDS else [prompt]

    def rarest(self, sentences: Iterable[str]) -> int:
        return min((self.counts[sentence] for sentence in sentences), default=len(self.rows))


def _matches(train: _Side, test: _Side) -> dict[Sentences, list[Sentences]]:
    """The training prompts of each test prompt that has leaked. An equal one comes first."""
    by_wording = {" ".join(prompt): prompt for prompt in reversed(train.rows)}
    parts = {prompt: test.parts(prompt) for prompt in test.rows}
    hosts = _hosts(dict.fromkeys(itertools.chain.from_iterable(parts.values())), train, test)
    found = {}
    for prompt in test.rows:
        equal = [by_wording[wording] for wording in map(" ".join, test.forms(prompt)) if wording in by_wording]
        longer = [host for part in parts[prompt] for host in _leaking(part, hosts[part], train)]
        if equal or longer:
            found[prompt] = equal + longer
    return found


def _sentences(text: str) -> Sentences:
    return tuple(filter(None, map(wording_of, _BREAK.split(text))))


def _with_ending_apart(texts: list[str]) -> list[str]:
    """A sentence that was appended to prompts without a full stop starts at its capital letter."""
    backwards = {text[::-1] for text in texts if text}
    shared = os.path.commonprefix([*backwards] if len(backwards) > 1 else [])  # noqa: RUF071
    if not (ending := re.search(r"\s[A-Z][a-z]*,? \S.*[.?!:]\Z", shared[:MAX_ENDING][::-1], re.DOTALL)):
        return texts
    return [text and f"{text.removesuffix(ending[0])}\n{ending[0]}" for text in texts]


def _cuts(counts: list[int]) -> list[int]:
    """How many sentences may go from the start: none, or a run that is commoner than the prompt's rarest."""
    stop = counts.index(min(counts))
    return [0, *[place for place in range(1, stop + 1) if counts[place] != counts[place - 1]][-MAX_CUTS:]]


def _hosts(parts: Iterable[Sentences], train: _Side, test: _Side) -> dict[Sentences, list[Sentences]]:
    """The training prompts that hold each part. A part is compared only with those that have its rarest piece."""
    long = {part: _anchors(part) for part in parts if _is_long(part, test)}
    counts = Counter(itertools.chain.from_iterable(long.values()))
    by_sentence, by_tokens = defaultdict(list), defaultdict(list)
    for part in parts:
        if part in long:
            by_tokens[min(long[part], key=counts.__getitem__)].append(part)
        else:
            by_sentence[min(part, key=train.counts.__getitem__)].append(part)
    hosts = defaultdict(list)
    for prompt in train.rows:
        for part in (part for sentence in by_sentence.keys() & prompt for part in by_sentence[sentence]):
            if "\n".join(["", *part, ""]) in "\n".join(["", *prompt, ""]):
                hosts[part].append(prompt)
        tokens = " ".join(prompt).split() if by_tokens else []
        runs = zip(*(tokens[shift:] for shift in range(ANCHOR_TOKENS)), strict=False)
        for part in (part for run in by_tokens.keys() & runs for part in by_tokens[run]):
            if _ends_a_sentence(part, prompt):
                hosts[part].append(prompt)
    return hosts


def _is_long(part: Sentences, test: _Side) -> bool:
    rarest = test.rarest(part)
    return _num_words(sentence for sentence in part if test.counts[sentence] == rarest) >= LONG_WORDS


def _anchors(part: Sentences) -> list[tuple[str, ...]]:
    """Runs of tokens that cover the part."""
    tokens = " ".join(part).split()
    starts = [*range(0, len(tokens) - ANCHOR_TOKENS, ANCHOR_TOKENS), len(tokens) - ANCHOR_TOKENS]
    return [tuple(tokens[start : start + ANCHOR_TOKENS]) for start in starts]


def _ends_a_sentence(part: Sentences, prompt: Sentences) -> bool:
    wanted, text = " " + " ".join(part), " " + " ".join(prompt)
    ends = itertools.accumulate(len(sentence) + 1 for sentence in prompt)
    return wanted in text and any(text.endswith(wanted, 0, end) for end in ends)


def _leaking(part: Sentences, hosts: list[Sentences], train: _Side) -> list[Sentences]:
    """Not the hosts for which the part is only a shared instruction, and which ask something rarer of their own."""
    is_tiny = len(" ".join(part).split()) < MIN_TOKENS
    if not is_tiny and (len(hosts) < MIN_INSTRUCTION_ROWS or _num_words(part) > MAX_INSTRUCTION_WORDS):
        return hosts
    return [host for host in hosts if train.rarest(set(host) - set(part)) >= len(hosts) + is_tiny]


def _num_words(sentences: Iterable[str]) -> int:
    return sum(map(str.isalpha, " ".join(sentences).split()))
