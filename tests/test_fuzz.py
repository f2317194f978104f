"""The three readers of arithmetic text, on text that is made to trip them: a result or an InputError, nothing else."""

import operator
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_diversity import InputError
from hf_diversity.circuits.expression import parse
from hf_diversity.evaluation import matching
from hf_diversity.word_problems.answers import has_answered, is_right, read_reference
from hf_diversity.word_problems.extraction import extract

ARITHMETIC = [*"0123456789+-*/(). x", "**", "//", "×", "÷", "−", "1e9", "٣", "²"]
PROSE = [
    *ARITHMETIC, *",=$%\n{}\\:", "<<", ">>", "####", "\n#### ", " = ", "\\boxed{", "\\frac{", "\\times",
    "the answer is ", "A: ", "Question:", "</s>", " eggs ", "twice ", "1,000", "1/0", "9" * 30, "\0", "\u2028",
    "<think>", "</think>", "<answer>", "### ", "{,}", " 000", "\\sqrt", "(B)",
]  # fmt: skip
SIGNS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
fuzzed = settings(max_examples=500, derandomize=True, deadline=None)


def texts(pieces):
    return st.lists(st.sampled_from(pieces), max_size=40).map("".join) | st.text(max_size=20)


def joined(left, sign, right):
    value = None if None in (left[1], right[1]) or (sign == "/" and not right[1]) else SIGNS[sign](left[1], right[1])
    return f"({left[0]} {sign} {right[0]})", value


# Texts with every bracket, and their values, worked out without the parser. None is a division by zero.
numerals = (st.integers(-3, 99) | st.decimals(-9, 9, places=2)).map(lambda number: (str(number), Fraction(number)))
expressions = st.recursive(
    numerals, lambda each: st.builds(joined, each, st.sampled_from(list(SIGNS)), each), max_leaves=10
)


@settings(fuzzed, max_examples=150)
@given(expressions)
def test_a_printed_expression_reads_back_as_the_same_tree_and_value(case):
    text, value = case
    expression = parse(text)
    assert parse(expression.text) == expression
    if value is None:
        with pytest.raises(InputError, match="divides by zero"):
            expression.value()
    else:
        assert expression.value() == value


@fuzzed
@given(texts(ARITHMETIC))
def test_what_the_parser_accepts_survives_a_round_trip(text):
    try:
        expression = parse(text)
    except InputError:
        return
    assert parse(expression.text) == expression


@fuzzed
@given(texts(PROSE), texts(PROSE))
def test_a_solution_has_a_circuit_that_gives_its_answer_or_a_reason(question, solution):
    circuit, _, reason = extract(question, solution)
    assert reason if circuit is None else circuit.value() == read_reference(solution)


@fuzzed
@given(texts(PROSE), texts(PROSE))
def test_the_strict_score_is_stricter_and_an_answer_stays_given(text, more):
    assert is_right(text, 1) >= is_right(text, 1, strict=True)
    if has_answered(text) and "</think>" not in more:  # which would show that the prompt had opened it
        assert all(is_right(text + more, answer) == is_right(text, answer) for answer in range(10))


@settings(fuzzed, max_examples=200)
@given(texts(PROSE))
def test_every_reference_gets_a_kind_under_which_it_can_be_read(reference):
    (kind,) = matching.kinds_of([reference])
    assert matching.kinds_of([reference], kind) == [kind]
    assert not matching.judge("", reference, kind).is_right or kind == "text"


@pytest.mark.parametrize("piece", PROSE, ids=repr)
def test_a_long_run_of_one_piece_is_no_answer(piece):
    """Quadratic work on 100,000 characters would stall the suite."""
    text = piece * (100_000 // len(piece))
    assert not is_right(text, 123)
    assert extract("", text[:19_000] + "\n#### 123").circuit is None
