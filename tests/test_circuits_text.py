"""Expressions, trace scores, the tokenizer, and the routes through `datasets` and `evaluate`."""

from fractions import Fraction

import datasets
import evaluate
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_diversity.circuits.expression import BLANK, combine, constant, parse
from hf_diversity.circuits.options import CircuitOptions
from hf_diversity.circuits.scores import trace_scores
from hf_diversity.circuits.splits import circuit_splits
from hf_diversity.circuits.tokenizer import new_tokenizer
from hf_diversity.core.options import InputError

SMALL = {"num_structures": 10, "num_realizations": 4, "test_size": 20, "operators": "+-*"}
COMPACT = "4*(0+5)=4*5=0"
STEPS = "We solve this step by step:\n1. 4*(10+5)\n2. 4*15\n3. 60\n4. 60 Mod 10, the final answer is 0."
LEAVES = st.just(BLANK) | st.builds(Fraction, st.integers(-999, 999), st.sampled_from([1, 8, 100])).map(constant)
TREES = st.recursive(LEAVES, lambda trees: st.builds(combine, st.sampled_from("+-*/"), trees, trees), max_leaves=12)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(TREES)
def test_text_determines_the_tree(expression):
    assert parse(expression.text) == expression


def test_values_are_exact():
    assert parse("0.1 + .2").value() == Fraction(3, 10)
    assert parse("-(1 ÷ 3) × 09").value() == -3
    assert [step.text for step in parse("1/3*(2-5)").steps()] == ["(1/3)*(-3)", "-1"]
    with pytest.raises(InputError, match="divides by zero"):
        parse("1/(2-2)").value()


def test_canonical_form_allows_swaps_only():
    assert parse("x+x*x").canonical() == parse("x*x+x").canonical()
    assert parse("x-x*x").canonical() != parse("x*x-x").canonical()
    assert parse("1+2+3").canonical() != parse("1+(2+3)").canonical()


@pytest.mark.parametrize("text", ["", "2**3", "7//2", "abs(1)", "1e9", "0x1", "2(3)", "1+", "()", "...", "xx"])
def test_other_text_is_refused(text):
    with pytest.raises(InputError, match="not an expression"):
        parse(text)


@pytest.mark.parametrize("text", ["9" * 2001, "1+" * 900 + "1", "(" * 900 + "1" + ")" * 900, "-" * 1999 + "1"], ids=len)
def test_limits(text):
    with pytest.raises(InputError, match="the limit is"):
        parse(text)


@pytest.mark.parametrize(
    ("reference", "completion", "answer", "first_wrong"),
    [
        (COMPACT, COMPACT, 1, np.nan),
        (COMPACT, " 4 * (0 + 5) = 4*5 = 0<eos>7=", 1, np.nan),
        (COMPACT, COMPACT + "=3=1\n2+2", 1, np.nan),
        (COMPACT, "4*(0?5)=4*5=0", 1, 1),
        (COMPACT, "4*(0+5)=0", 1, 2),
        (COMPACT, "4*(0+5)=4*5=01", 0, 3),
        (COMPACT, "4*(0+5)=4*5=0+1", 0, 3),
        (COMPACT, "4*(0+5)=4*5", 0, 3),
        (COMPACT, "", 0, 1),
        (STEPS, STEPS.replace("*", " × ") + "\n5. So the final answer is 3.", 1, np.nan),
        (STEPS, STEPS.replace("4*15", "4*1 5"), 1, 2),
        (STEPS, STEPS.replace("is 0.", "is 0.5"), 0, 4),
        (STEPS, "1. 4*(10+5)\nQuestion: 2*5\n" + STEPS, 0, 2),
        (STEPS, "((( \0", 0, 1),
    ],
)
def test_trace_scores(reference, completion, answer, first_wrong):
    np.testing.assert_equal(
        trace_scores([completion], {"completion": [reference]}),
        {"acc_answer": [answer], "acc_trace": [np.isnan(first_wrong)], "first_wrong_step": [first_wrong]},
    )


@pytest.mark.parametrize("trace_style", ["steps", "compact"])
def test_rows_survive_the_tokenizer(trace_style):
    options = CircuitOptions(trace_style=trace_style, **SMALL)
    rows, tokenizer = circuit_splits(options)["train"], new_tokenizer(options)
    for row in rows.to_pylist():
        text = row["prompt"] + row["completion"]
        ids = tokenizer(text + tokenizer.eos_token)["input_ids"]
        assert (len(ids), ids[-1]) == (len(text) + 1, tokenizer.eos_token_id)
        assert tokenizer.decode(ids, skip_special_tokens=True) == text
    assert tokenizer.get_vocab() == new_tokenizer(CircuitOptions(trace_style=trace_style, seed=5)).get_vocab()
    assert trace_scores(rows["completion"].to_pylist(), rows)["acc_trace"].all()


@pytest.mark.parametrize(("streaming", "depth"), [(False, 3), (True, 3), (False, 5)])
def test_load_dataset_gives_the_same_rows(streaming, depth):
    loaded = datasets.load_dataset("dataset_scripts/circuits", streaming=streaming, depth=depth, **SMALL)
    for name, table in circuit_splits(CircuitOptions(depth=depth, **SMALL)).items():
        assert list(loaded[name]) == table.to_pylist()


def test_load_dataset_refuses_too_many_structures():
    with pytest.raises(InputError, match="at most"):
        datasets.load_dataset("dataset_scripts/circuits", num_structures=1000)


def test_the_metric():
    metric, columns = evaluate.load("metrics/acc_trace"), {"completion": [COMPACT, STEPS]}
    rows = datasets.Dataset.from_dict(columns)
    for references in (columns, rows, list(rows), rows["completion"], rows.to_pandas()):
        result = metric.compute(predictions=["4*(0+5)=5*4=0", STEPS], references=references)
        assert result == {"acc_trace": 0.5, "acc_answer": 1.0, "first_wrong_step": 2.0}
    for references, message in [([0], "`completion` column"), ({"label": [0]}, "must be rows"), (rows, "for 2 rows")]:
        with pytest.raises(InputError, match=message):
            metric.compute(predictions=[COMPACT], references=references)
