"""The three readers of arithmetic text, on text that is made to trip them: a result or an InputError, nothing else."""

import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_diversity import InputError
from hf_diversity.circuits.expression import parse
from hf_diversity.word_problems.answers import has_answered, is_right, read_reference
from hf_diversity.word_problems.extraction import extract

ARITHMETIC = [*"0123456789+-*/(). x", "**", "//", "×", "÷", "−", "1e9", "٣", "²"]
PROSE = [
    *ARITHMETIC, *",=$%\n{}\\:", "<<", ">>", "####", "\n#### ", " = ", "\\boxed{", "\\frac{", "\\times",
    "the answer is ", "A: ", "Question:", "</s>", " eggs ", "twice ", "1,000", "1/0", "9" * 30, "\0", "\u2028",
]  # fmt: skip
fuzzed = settings(max_examples=500, derandomize=True, deadline=None)


def texts(pieces):
    return st.lists(st.sampled_from(pieces), max_size=40).map("".join) | st.text(max_size=20)


@fuzzed
@given(texts(ARITHMETIC))
def test_what_the_parser_accepts_survives_a_round_trip(text):
    with contextlib.suppress(InputError):
        expression = parse(text)
        assert parse(expression.text).value() == expression.value()


@fuzzed
@given(texts(PROSE), texts(PROSE))
def test_a_solution_has_a_circuit_that_gives_its_answer_or_a_reason(question, solution):
    circuit, _, reason = extract(question, solution)
    assert reason if circuit is None else circuit.value() == read_reference(solution)


@fuzzed
@given(texts(PROSE), texts(PROSE))
def test_the_strict_score_is_stricter_and_an_answer_stays_given(text, more):
    assert is_right(text, 1) >= is_right(text, 1, strict=True)
    if has_answered(text):
        assert all(is_right(text + more, answer) == is_right(text, answer) for answer in range(10))


@pytest.mark.parametrize("piece", PROSE, ids=repr)
def test_a_long_run_of_one_piece_is_no_answer(piece):
    """Quadratic work on 100,000 characters would stall the suite."""
    text = piece * (100_000 // len(piece))
    assert not is_right(text, 123)
    assert extract("", text[:19_000] + "\n#### 123").circuit is None
