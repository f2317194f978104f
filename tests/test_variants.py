import random
import re
from fractions import Fraction

import pytest

from hf_diversity import InputError, make_variants
from hf_diversity.cli import main
from hf_diversity.core.seeds import stream
from hf_diversity.data.tables import read_rows, write_rows
from hf_diversity.word_problems.answers import read_reference
from hf_diversity.word_problems.by_rule import vary
from hf_diversity.word_problems.extraction import extract
from hf_diversity.word_problems.names import rename
from hf_diversity.word_problems.numerals import in_digits
from hf_diversity.word_problems.problems import Problem
from hf_diversity.word_problems.variants import read_variants

SHOP = Problem(
    "Lucy buys 14 mugs at $3.50 each and pays with $80. How much does Lucy get back?",
    "Lucy pays 14 * $3.50 = $<<14*3.5=49>>49.\nShe gets $80 - $49 = $31.\n#### 31",
)


def variants_of(question, solution):
    variants = vary(Problem(question, solution), count=25).variants
    assert len(variants) > 2
    return variants


@pytest.mark.parametrize(
    ("question", "solution", "formula"),
    [
        (*SHOP, lambda mugs, price, paid: paid - mugs * price),
        (
            "Omar shares 1,440 seeds among 18 pots and adds 25 to one. How many are in it?",
            "1,440 / 18 = <<1440/18=80>>80\n80 + 25 = 105\n#### 105",
            lambda seeds, pots, more: Fraction(seeds, pots) + more,
        ),
        (
            "A coat costs $240 and is 15% off. Delivery costs $9. What is the total?",
            "240 * 0.85 = 204\n204 + 9 = 213\n#### 213",
            lambda price, off, delivery: price * Fraction(100 - off, 100) + delivery,
        ),
        (
            "Nina buys 13 red pens at $8 and 17 blue pens at $11. What does she pay?",
            "13*8 + 17*11 = 104 + 187 = 291\n#### 291",
            lambda red, low, blue, high: red * low + blue * high,
        ),
    ],
)
def test_answers_follow_from_the_new_question(question, solution, formula):
    variants = variants_of(question, solution)
    assert len({tuple(in_digits(variant.question)) for variant in variants}) == len(variants)
    for variant in variants:
        answer = read_reference(variant.solution)
        assert answer == formula(*in_digits(variant.question)) != read_reference(solution)
        assert answer > 1
        assert answer.denominator == 1


@pytest.mark.parametrize(
    ("fact", "number"),
    [
        ("There are 16 ounces in a pound.", 16),
        ("1 stone equals 14 pounds.", 14),
        ("She works 52 weeks a year.", 52),
        ("A crab walks on 10 legs.", 10),
        ("Each snowflake has 6 tips.", 6),
        ("She pays with $20 bills.", 20),
        ("The average goose flies 40 miles.", 40),
        ("The road from Leeds to York runs for 25 miles.", 25),
        ("She visits 3 aunts: Ada, Bea and Cleo.", 3),
        ("She takes 9 bags, nine in all.", 9),
    ],
)
def test_facts_and_listed_counts_stay(fact, number):
    solution = f"{number} * 35 = {number * 35}\n#### {number * 35}"
    for variant in variants_of(f"{fact} What do 35 come to?", solution):
        assert fact in variant.question


def test_odd_spacing_hides_no_fact():
    for variant in variants_of("One stone\xa0equals  14\npounds. Weigh 35.", "14\xa0x\xa035 = 490\n#### 490"):
        assert "14 pounds" in variant.question


def test_an_unwritten_step_still_holds():
    question = "Of 31 guests, 22 sit and the rest stand. All who stand get 9 nuts, and the host gets 70. How many nuts?"
    solution = "31 + 22 = 53\n9 * 9 = 81\n81 + 53 + 70 = 204\n#### 204"
    for variant in variants_of(question, solution):
        guests, sitting, nuts, _ = in_digits(variant.question)
        assert guests - sitting == nuts


def test_parts_still_add_up_to_their_whole():
    question = "A farm has 48 hens: 26 lay 120 eggs each, 13 lay 240 each and 9 lay 320 each. What does a hen lay?"
    solution = "26 * 120 + 13 * 240 + 9 * 320 = 9120\n9120 / 48 = 190\n#### 190"
    for variant in variants_of(question, solution):
        hens, first, _, second, _, third, _ = in_digits(variant.question)
        assert first + second + third == hens


def test_parts_still_fit_into_their_whole():
    question = "Of 40 guests, 21 give $160, 17 give $240 and the others nothing. What is that for each guest?"
    for variant in variants_of(question, "21 * 160 + 17 * 240 = 7440\n7440 / 40 = 186\n#### 186"):
        guests, first, _, second, _ = in_digits(variant.question)
        assert first + second < guests


def test_limits_and_grammar_hold():
    question = "Zoe works 9 hours a day for an 80-dollar fee per hour. What does she earn?"
    for variant in variants_of(question, "9 * 80 = 720\n#### 720"):
        assert re.search(r"works ([2-9]|1[01]) hours a day for an 8", variant.question)


@pytest.mark.parametrize(
    ("question", "solution", "reason"),
    [
        ("Orders over $50 ship free. What do 9 hats at $13 cost?", "9 * 13 = 117\n#### 117", "leaves out"),
        ("What do 9 hats at $13 and a scarf cost?", "9 * 13 + 19 = 136\n#### 136", "unknown origin"),
        ("A rock of 48 kg weighs a sixth on the Moon. How much?", "48 / 6 = 8\n#### 8", "real figures"),
        ("What is half of a dozen?", "12 / 2 = 6\n#### 6", "free"),
        ("What do 9 hats at $13 cost?", "9 * 13 = 117, so the answer is (D).", "multiple choice"),
        ("What do 9 hats at $13 cost? a) 9 b) 13 c) 117", "9 * 13 = 117\n#### 117", "multiple choice"),
        ("Een jaar heeft 12 maanden. Hoeveel in 9 jaar, of niet?", "12 * 9 = 108\n#### 108", "not English"),
        ("Un jour a 24 heures. Combien en 9 jours ?", "24 * 9 = 216\n#### 216", "not English"),
        ("В сутках 24 часа. А в 9?", "24 * 9 = 216\n#### 216", "not English"),
        ("What do 9 vans at €13.500 cost?", "9 * 13.500 = 121.500\n#### 121.500", "not English"),
        ("Is 91 more than 19?", "Yes.", "no circuit"),
    ],
)
def test_doubtful_problems_are_skipped(question, solution, reason):
    outcome = vary(Problem(question, solution))
    assert not outcome.variants
    assert reason in outcome.reason


def test_damaged_problems_give_a_sound_variant_or_none():
    generator, num_variants = random.Random(0), 0
    scraps = [*"0159.,-/%$ ", "٣", " a ", "0%", "9" * 45, " 14-14=0 ", " 0*80=0 ", "\ud800"]
    for _ in range(600):
        texts = list(SHOP)
        for which in generator.choices([0, 1], k=2):
            place = generator.randrange(len(texts[which]))
            texts[which] = texts[which][:place] + generator.choice(scraps) + texts[which][place:]
        for variant in vary(Problem(*texts)).variants:
            num_variants += 1
            assert extract(*variant).circuit.structure() == extract(*texts).circuit.structure()
    assert num_variants > 30


def test_names_change_everywhere_or_nowhere():
    question, solution = rename("James' dog met Lucy and George Eliot.", "Lucy saw James.", stream(0, "names"))
    man, woman = re.fullmatch(r"(\w+)'s dog met (\w+) and George Eliot.", question).groups()
    assert {man, woman}.isdisjoint({"James", "Lucy"})
    assert solution == f"{woman} saw {man}."
    for texts in [("Lucy runs.", "lucy ran."), ("Lucy runs.", "Let L be it."), ("Lucy has 4 letters.", "")]:
        assert rename(*texts, stream(0, "names")) == texts


def test_variants_depend_on_the_problem_and_the_seed_alone():
    row, other = SHOP._asdict(), {"question": "Add 38 and 45.", "solution": "38 + 45 = 83\n#### 83"}
    alone = make_variants([row]).rows[0]
    assert make_variants([other, row]).rows[1] == alone | {"seed_index": 1}
    assert make_variants([row], seed=1).rows[0] != alone


def test_the_command(tmp_path, capsys):
    source, output = tmp_path / "in.csv", tmp_path / "out.jsonl"
    write_rows(source, [{"Task": "Why?", "Work": ""}, {"Task": SHOP.question, "Work": SHOP.solution}])
    command = ["variants", str(source), "--prompt_column", "task", "--completion_column", "work", "--output"]
    for _ in range(2):
        main([*command, str(output), "--num_variants", "3"])
    assert "3 variants of 1 of 2 problems" in capsys.readouterr().out
    assert [(row["seed_index"], row["format_version"]) for row in read_rows(output)] == [(1, 1)] * 3
    with pytest.raises(SystemExit, match="overwrite"):
        main([*command, str(output)])
    with pytest.raises(SystemExit, match="is the input"):
        main([*command, str(source), "--overwrite"])


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 2}, "upgrade"), ({"seed_index": -1}, "from 0 to 0"), ({"seed_hash": "f"}, "not made from")],
)
def test_a_file_for_other_problems_is_refused(change, message):
    (row,) = make_variants([SHOP._asdict()]).rows
    assert read_variants([row], [SHOP]) == {0: [(row["question"], row["answer"])]}
    with pytest.raises(InputError, match=message):
        read_variants([row | change], [SHOP])
