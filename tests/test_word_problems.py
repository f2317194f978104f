import random

import pytest

from hf_diversity.circuits.expression import parse
from hf_diversity.word_problems.answers import read_reference
from hf_diversity.word_problems.extraction import Reason, extract
from hf_diversity.word_problems.forms import FORMS, structure_of


@pytest.mark.parametrize(
    ("solution", "circuit"),
    [
        ("6*7 = <<6*7=42>>42\n42-5 = <<42-5=37>>37\n#### 37", "6*7-5"),
        ("In 2 days, 6 jars/day x 7 days = 42 jars, so 42 jars – 5 jars = 37 jars.\n#### 37", "6*7-5"),
        ("She fills $6 \\times 7 = 42$ jars. She keeps $42 \\div 3 = 14$. ### 14", "6*7/3"),
        ("It costs 3 * $1,200.50 = $3,601.50\n#### 3,601.5", "3*1200.5"),
        ("<<0.1+0.2=0.3>>0.3\n#### 0.3", "0.1+0.2"),
        ("<<1/3=0.3333333333333333>>1/3\n1/3 * 9 = 3\n#### 3", "1/3*9"),
        ("15% of 80 = 12\n#### 12", "15/100*80"),
        ("100% - 15% = 85%\n80 * .85 = 68\n#### 68", "80*((100-15)/100)"),
        ("9/12 = <<9/12=0.75>>0.75, or 75%\n#### 75", "9/12*100"),
        ("2*6 + 3*5 = 12 + 15 = <<12+15=27>>27\n#### 27", "2*6+3*5"),
        ("2*3 = 6 for pens and 12/2 = 6 for ink.\n6 + 6 = 12\n#### 12", "12/2+2*3"),
        ("5 + 4 = 9\n9 * 9 = 81\n#### 81", "(5+4)*(5+4)"),
        ("7(3) = 21\n21 / 1/2 = 42\n#### 42", "7*3/(1/2)"),
        ("1 1/2 + 3 = 4.5\n#### 4.5", "1+1/2+3"),
        ("4 - 9 = <<4-9=-5>>-5\n#### -5", "4-9"),
        ("8 + 3 = <<11=11>>11\n#### 11", "8+3"),
    ],
)
def test_circuits(solution, circuit):
    extraction = extract("A question.", solution)
    assert extraction.circuit == parse(circuit)
    assert extraction.circuit.value() == read_reference(solution)


def test_a_number_of_the_question_is_not_taken_for_a_used_result():
    solution = "2 * 4 = 8\n8 + 5 = 13\n13 * 8 = 104\n#### 104"
    assert extract("With 2, 4, 5 and eight.", solution).circuit == parse("(2*4+5)*8")


@pytest.mark.parametrize(
    ("solution", "reason"),
    [
        ("Nobody knows.", Reason.NO_ANSWER),
        ("3y + 2 = 11, so y = 3\n#### 3", Reason.NO_EQUATIONS),
        ("<<2+3=6>>6\n#### 6", Reason.WRONG_ARITHMETIC),
        ("2 + 3 = 6\n6 * 2 = 12\n#### 12", Reason.WRONG_ARITHMETIC),
        ("10 / 3 = 3.33\n#### 3.33", Reason.WRONG_ARITHMETIC),
        ("9 / 2 = 4.5, so 5 vans\n#### 5", Reason.ANSWER_NOT_REACHED),
        ("2 * 4 = 8\n3 * 3 = 9\n#### 9", Reason.UNUSED_STEP),
        ("<<9**9**9=1>>\n#### 1", Reason.UNREADABLE),
        ("<<1/0=1>>\n#### 1", Reason.UNREADABLE),
        ("<<1e999999999*1=1>>\n#### 1", Reason.UNREADABLE),
        ("<<exit(3)=1>>\n#### 1", Reason.UNREADABLE),
        (f"<<{'(' * 900}1+1{')' * 900}=2>>\n#### 2", Reason.UNREADABLE),
        ("".join(f"<<{2**n}+{2**n}={2 ** (n + 1)}>>" for n in range(60)) + f"\n#### {2**60}", Reason.TOO_LARGE),
        ("1+1=2 " * 9999, Reason.TOO_LARGE),
    ],
    ids=lambda value: str(value)[:20],
)
def test_reasons(solution, reason):
    assert extract("A question.", solution) == (None, (), reason)


def test_any_text_gives_a_right_circuit_or_a_reason():
    pieces = [*"01236+-*/=()%.,x$ \n", "<<", ">>", "2*3=6", "6+1=7", "<<7-1=6>>", "1 1/2", "/0", "٣", "²", " of "]
    generator, num_circuits = random.Random(0), 0
    for _ in range(5000):
        solution = "".join(generator.choices(pieces, k=generator.randint(1, 12))) + "\n#### 6"
        circuit, _, reason = extract("10% of 3", solution)
        assert reason if circuit is None else circuit.value() == 6
        num_circuits += circuit is not None
    assert num_circuits > 100


@pytest.mark.parametrize(
    ("one", "other", "first_form"),
    [
        ("1+2*3", "4+5*6", "written"),
        ("1+2*3", "2*3+1", "swapped"),
        ("1+2+3+4", "(1+2)+(3+4)", "flat"),
        ("9-(2+3)", "9-2-3", "flat"),
        ("8/(4/2)", "8*2/4", "flat"),
        ("10+10/2", "10+10*2", "merged"),
        ("1-2*3", "2*3-1", None),
        ("1+2", "1-2", None),
    ],
)
def test_each_form_merges_more(one, other, first_form):
    agreeing = [form for form in FORMS if structure_of(parse(one), form) == structure_of(parse(other), form)]
    assert tuple(agreeing) == (FORMS[FORMS.index(first_form) :] if first_form else ())
