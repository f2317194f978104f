import random
from decimal import Decimal
from fractions import Fraction

import evaluate
import numpy as np
import pytest

from hf_diversity import InputError
from hf_diversity.circuits.traces import write_completion
from hf_diversity.word_problems.answers import has_answered, is_right, read_answer

MARKED = [
    ("5 + 4 = 9 kites.\n#### 9", 9),
    ("He has 9 kites. ### 9", 9),
    ("####\t 9 \r\n", 9),
    ("####\n9", 9),
    ("So THE ANSWER IS 9, in 2 colours.", 9),
    ("The answer is:\n\n**9**", 9),
    ("The answer is 5 + 4 = 9.", 9),
    ("The answer is x = 9", 9),
    ("**Final answer:** 9", 9),
    ("5 + 4 = 9\nA: 9 kites", 9),
    ("Answer: 9", 9),
    ("It is $\\boxed{\\$1{,}090}$ for 2.", 1090),
    ("The answer is \\[\n\\boxed{\\dfrac{3}{8}}\n\\]", Fraction(3, 8)),
    ("### 1. Count the kites\n5 + 4 = 9\n### 2. Finish\n### 9", 9),
    ("#### 3,141,000", 3_141_000),
    ("#### 3\u202f141", 3141),
    ("#### 31, in all", 31),
    ("#### £8.50", Fraction(17, 2)),
    ("#### .5", Fraction(1, 2)),
    ("#### 2 1/4 cups", Fraction(9, 4)),
    ("#### 1e3", 1000),
    ("#### −$12", -12),
    ("#### $-12", -12),
    ("#### 0", 0),
    ("#### 18 cm^3", 18),
    ("#### 45%", 45),
    ("#### 9<|endoftext|>#### 8", 9),
    ("#### 9\n\nQuestion: And 4 + 4?\n#### 8", 9),
    ("#### 9 " + "and so on 7 " * 99, 9),
    (write_completion("steps", ["7*9", "63"], 10, "3") + "\nQuestion: 1+1", 3),
]
UNMARKED = [
    ("From 3 bags she gets 21 figs, at last.", 21),
    ("That leaves 30-9", 9),
    ("It falls to -9.", -9),
    ("The floor has 18 m^2", 18),
    ("A: 5 kites and 4 more make 9", 9),
    ("The answer is 3 bags * 7 figs, so 21", 21),
    ("She has 9. Question: What is 4 + 4? The answer is 8.", 9),
    ("She has 9.\nQ: What is 4 + 4?\nA: 8", 9),
    ("Question: What is 5 + 4?\nIt is 9", 9),
    ("She has 9</s>8", 9),
    ("", None),
    ("No idea.\n####", None),
]


@pytest.mark.parametrize(("text", "number"), MARKED)
def test_marked_answers(text, number):
    assert is_right(text, number, strict=True)
    assert not any(is_right(text, other) for other in (number + 1, 10 * number + 1, -number or 1))


@pytest.mark.parametrize(("text", "number"), UNMARKED)
def test_the_last_number_counts_unless_strict(text, number):
    assert read_answer(text).number == number
    assert not is_right(text, number or 0, strict=True)
    assert not has_answered(text)


@pytest.mark.parametrize(
    "reference", ["0.1", 0.1, np.float32(0.1), Decimal("0.10"), Fraction(1, 10), "The answer is 3 tins, so\n#### 1/10"]
)
def test_references_are_exact(reference):
    assert is_right("#### 0.10", reference)
    assert not is_right("#### 0.1000000000000000001", reference)


@pytest.mark.parametrize("reference", [None, True, "many", float("nan"), [3]])
def test_a_reference_needs_a_number(reference):
    with pytest.raises(InputError, match="reference"):
        is_right("#### 3", reference)


def test_compact_traces_end_with_their_chain():
    assert is_right("3*(1+4)=3*5=5\n2+2=4", "3*(1+4)=3*5=5", strict=True)
    assert not is_right("3*(1+4)=3*5=4\n2+3=5", "3*(1+4)=3*5=5")


def test_an_answer_is_settled_only_when_it_cannot_grow():
    assert not any(map(has_answered, ["#### 1", "#### 1,", "#### 1.", "#### 1 ", "####\n", "#### Step 1\n"]))
    assert all(map(has_answered, ["#### 1\n", "#### 1</s>", "The answer is 1" + " really" * 30]))


def test_no_continuation_changes_a_settled_answer():
    pieces = [*"0127 ,./-$\n\n=+*<{}", "#### ", "A: ", "the answer is ", "\\boxed{", "Question:", "</s>", ". Then"]
    generator, num_settled = random.Random(0), 0
    for _ in range(4000):
        text, more = ("".join(generator.choices(pieces, k=10)) for _ in range(2))
        if has_answered(text):
            num_settled += 1
            assert read_answer(text + more) == read_answer(text), (text, more)
    assert num_settled > 50


@pytest.mark.parametrize("unit", ["7", "7,", "#", "A: 1 ", "1/", "\\frac{1"])
def test_endless_repetition_is_just_wrong(unit):
    assert not is_right(unit * 20_000, 5)


def test_the_metric():
    metric = evaluate.load("metrics/acc_answer")
    texts = ["#### 4", "It is 5", "#### 7", ""]
    assert metric.compute(predictions=texts, references=np.array([4, 5, 6, 0])) == {
        "acc_answer": 0.5,
        "acc_answer_strict": 0.25,
        "matched_as_number": 1.0,
    }
    with pytest.raises(InputError, match=r"references\[0\]=None"):
        metric.compute(predictions=["4"], references=[None])
    with pytest.raises(InputError, match="4 predictions but 1 references"):
        metric.compute(predictions=texts, references=[4])
    with pytest.raises(InputError, match="decode"):
        metric.compute(predictions=[[1, 2]], references=[4])
    with pytest.raises(InputError, match="give a list"):
        metric.compute(predictions="4", references="4")


def test_the_metric_matches_each_reference_by_its_kind():
    metric = evaluate.combine(["metrics/acc_answer"])
    texts, references = ["7.0", "Gate 9", "(B)", "Oslo"], ["7", "Pier 9", "B", "Oslo"]
    shares = {"matched_as_number": 0.25, "matched_as_choice": 0.25, "matched_as_text": 0.5}
    assert metric.compute(texts, references) == {"acc_answer": 0.75, "acc_answer_strict": 0.5, **shares}
    metric.add_batch(texts, references)
    assert metric.compute(match="text") == {"acc_answer": 0.25, "acc_answer_strict": 0.25, "matched_as_text": 1.0}


def test_batching_does_not_change_the_kinds():
    metric = evaluate.load("metrics/acc_answer")
    metric.add(prediction="3.1", reference="3.10")
    metric.add(prediction="3.9.2", reference="3.9.2")
    assert len(metric) == 2
    assert metric.compute()["acc_answer"] == 0.5
