"""Scoring a model's worked solutions.

A circuit has one right trace, so a completion is compared with the row's own, step by step. A right answer after a
wrong step counts for `acc_answer` but not for `acc_trace`: with ten labels, one guess in ten is right.
"""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any, Protocol

import numpy as np
from jaxtyping import Float

from hf_diversity.circuits.traces import read_trace, style_of
from hf_diversity.core.options import InputError


class Columns(Protocol):
    """An Arrow table, a `datasets.Dataset`, a data frame or a dict of lists."""

    def __getitem__(self, name: str, /) -> Iterable[Any]: ...


def trace_scores(completions: Sequence[str], rows: Columns) -> dict[str, Float[np.ndarray, " example"]]:
    """A value per example for each score. `completions` are the generated texts, without their prompts.

    - `acc_answer`: 1 if the first answer given is the label.
    - `acc_trace`: 1 if every step is right, the answer included.
    - `first_wrong_step`: the first step that is wrong or missing, counted from 1; NaN if there is none.
    """
    references = [str(reference) for reference in rows["completion"]]
    if len(completions) != len(references):
        raise InputError(f"got {len(completions)} completions for {len(references)} rows; give one for each row")
    right_answers, first_wrong_steps = np.zeros(len(references)), np.zeros(len(references))
    for example, (completion, reference) in enumerate(zip(completions, references, strict=True)):
        if not isinstance(completion, str):
            raise InputError(f"completion {example} is {completion!r:.80}; give decoded text")
        style = style_of(reference)
        expected, written = read_trace(style, reference), read_trace(style, completion)
        if expected.answer is None or len(expected.steps) < 2:
            raise InputError(f"reference {example} is {reference!r:.80}; give the dataset's `completion` column")
        pairs = enumerate(zip_longest(written.steps, expected.steps), 1)
        first_wrong_steps[example] = next((number for number, (step, right) in pairs if step != right), np.nan)
        right_answers[example] = written.answer == expected.answer
    return {
        "acc_answer": right_answers,
        "acc_trace": np.isnan(first_wrong_steps).astype(float),
        "first_wrong_step": first_wrong_steps,
    }
