"""Variants without a model: new numbers, new names, and a second reading of the result as a check."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from hf_diversity.core.seeds import stream
from hf_diversity.word_problems.extraction import extract
from hf_diversity.word_problems.names import rename
from hf_diversity.word_problems.problems import Problem
from hf_diversity.word_problems.renumbering import Renumbering, Unsafe
from hf_diversity.word_problems.scope import is_english, is_multiple_choice

MULTIPLE_CHOICE = "it is multiple choice"
NO_CIRCUIT = "it has no circuit"
MAX_REPEATS = 8  # draws in a row that give nothing new, after which a problem counts as used up


class Outcome(NamedTuple):
    """A problem's variants, or else why it has none."""

    variants: Sequence[Problem] = ()
    reason: str = ""


def vary(problem: Problem, count: int = 1, seed: int = 0) -> Outcome:
    """Up to `count` variants. They depend on the problem and the seed alone."""
    try:
        variants = list(islice(_search(problem, seed), count))
    except Unsafe as reason:
        return Outcome(reason=str(reason))
    return Outcome(variants, "" if variants else "no other numbers were found that suit its reasoning")


def all_variants(problem: Problem, seed: int = 0) -> Iterator[Problem]:
    """As `vary`, for a caller who does not know how many it needs."""
    with suppress(Unsafe):
        yield from _search(problem, seed)


def _search(problem: Problem, seed: int) -> Iterator[Problem]:
    problem = Problem(" ".join(problem.question.split()), problem.solution)  # the rules expect single, plain spaces
    if is_multiple_choice(problem):
        raise Unsafe(MULTIPLE_CHOICE)
    if not is_english(problem):
        raise Unsafe("its words or numerals are not English, and the rules know no other language")
    circuit, equations, _ = extract(*problem)
    if circuit is None:
        raise Unsafe(NO_CIRCUIT)
    renumbering, generator = Renumbering(problem, equations), stream(seed, "variants", ascii(problem.question))
    drawn: set[Problem] = set()
    draws_left = 1
    while draws_left:
        draws_left -= 1
        draft = renumbering.draw(generator)
        if draft and draft not in drawn:
            reread = extract(*draft).circuit
            if reread and reread.structure() == circuit.structure():
                drawn.add(draft)
                draws_left = MAX_REPEATS
                yield Problem(*rename(*draft, generator))
