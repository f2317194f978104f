import random
import unicodedata

import pytest

from hf_diversity.data.duplicates import fingerprint, wording_of
from hf_diversity.data.leaks import find_leaks, leaking_rows

QUESTIONS = [
    "A kiln fires 18 pots a day. How many does it fire in 6 days?",
    "Name the longest river of Peru",
    "walk left",
    "Ines has 4 tins of paint. She buys 9 more. How many tins has she now?",
]
OTHERS = ["A kiln fires 19 pots a day. How many does it fire in 6 days?", "Name the longest river", "left"]
WRAPPERS = [
    "{}",
    "Answer with care. {}",
    "{} Show your working.",
    "Task: {}\nReply:",
    "You are a tutor.\n\n{}\n\nBe kind. Be brief.",
    "<|user|>{}<|end|>",
    "[INST] {} [/INST]",
]


@pytest.mark.parametrize(
    "pair",
    [
        ("Où est le café ?", unicodedata.normalize("NFD", "où est le café?")),
        ("ＡＢ ﬁve ３", "ab five 3"),
        ("It’s “so” − 4", 'it\'s "so" - 4'),
        ("Well, add 2+2.", "well add 2 + 2"),
        ("co\u00adop\u00a0shop", "coop shop"),
        ("你好，世界。", "你好 世界"),
    ],
)
def test_spellings_of_one_prompt(pair):
    assert wording_of(pair[0]) == wording_of(pair[1])


@pytest.mark.parametrize(
    "pair",
    [
        ("कल", "काल"),
        ("ป่า", "ป้า"),
        ("résumé", "resume"),
        ("a <= b", "a >= b"),
        ("a != b", "a = b"),
        ("Use F#", "Use F"),
        ("Find 7!", "Find 7"),
        ("Find 3²", "Find 32"),
        ("Find x^2", "Find x_2"),
        ("Find f'(0)", "Find f(0)"),
        ("Halve .5", "Halve 5"),
        ("Halve 2,5", "Halve 2.5"),
        ("Pay $5", "Pay €5"),
        ("I feel 🙂", "I feel 🙁"),
    ],
)
def test_marks_and_signs_make_a_difference(pair):
    assert wording_of(pair[0]) != wording_of(pair[1])
    assert find_leaks(pair[:1], pair[1:]) == {}


def test_stored_fingerprints_still_match():
    assert fingerprint("Is x < 3, Zoë?") == "603a2a06e577b736"


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_an_added_sentence_hides_no_leak_and_makes_none(wrapper):
    expected = {row: row for row in range(len(QUESTIONS))}
    assert find_leaks(list(map(wrapper.format, QUESTIONS)), QUESTIONS + OTHERS) == expected
    assert find_leaks(QUESTIONS, list(map(wrapper.format, QUESTIONS + OTHERS))) == expected
    assert find_leaks(list(map(wrapper.format, QUESTIONS)), list(map(wrapper.format, QUESTIONS + OTHERS))) == expected


def test_different_sentences_on_each_side():
    train = [f"Think hard. {text}" for text in QUESTIONS]
    assert find_leaks(train, [f"{text}\nGive a number." for text in QUESTIONS + OTHERS]) == {0: 0, 1: 1, 3: 3}
    assert find_leaks(QUESTIONS, [f"{QUESTIONS[0]} Give a number."]) == {0: 0}
    assert find_leaks([f"Tell me this {QUESTIONS[3]} Thanks!"], QUESTIONS) == {3: 0}


@pytest.mark.parametrize(
    "form", ["{}", "Please turn this command into the actions that a robot would have to take: {}"]
)
def test_a_task_inside_another_task_is_no_leak(form):
    train = ["walk left twice", "jump and walk left", "1+2*3", "look"]
    assert find_leaks([*map(form.format, train)], [*map(form.format, ["walk left", "1+2", "look"])]) == {2: 3}


def test_a_shared_instruction_is_no_leak():
    train = [f"Name a word that rhymes.\n\n{word}" for word in ("moon", "tree", "lake")]
    test = ["Name a word that rhymes.", "Name a word that rhymes.\n\nsun", "Spell it.\n\nmoon", "Spell it.\n\ntree", ""]
    assert find_leaks([*train, ""], test) == {}
    assert leaking_rows([*train, test[0]], test) == {3}


def test_every_training_row_that_holds_a_prompt_is_found():
    generator = random.Random(0)
    words = ["".join(generator.choices("abcdefgh", k=4)) for _ in range(300)]
    prompts = [" ".join(generator.choices(words, k=generator.randint(4, 30))) + "?" for _ in range(400)]
    openings = ["", "Solve it. ", "Here is one more. ", "Q: "]
    train = [generator.choice(openings) + generator.choice(prompts[:300]) for _ in range(900)]
    test = prompts[200:]
    assert leaking_rows(train, test) == {row for row, text in enumerate(train) if any(each in text for each in test)}
    leaks = find_leaks(train, test)
    assert set(leaks) == {row for row, each in enumerate(test) if any(each in text for text in train)}
    assert all(test[row] in train[other] for row, other in leaks.items())
