"""Each finder on made-up data of its kind, whose true structures are known."""

import json
import os
import random
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score

from hf_diversity.data.example import Example
from hf_diversity.structures import brackets, json_values, python_code, sql
from hf_diversity.structures.auto import choose_finder
from hf_diversity.structures.finder import TOO_DEEP, TOO_LONG
from hf_diversity.structures.ngrams import tokenize

SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


def lexicon(rng, size):
    return ["".join(rng.choices(SYLLABLES, k=3)) for _ in range(size)]


def filled(patterns, rng, size=400, vocabulary=300):
    """Rows from (prompt, completion) patterns. A, B and C become words, V a verb, N a number and T a sentence."""
    nouns, verbs = lexicon(rng, vocabulary), lexicon(rng, 12)
    for _ in range(size):
        pattern = rng.choice(patterns)
        slots = dict(zip("ABC", rng.sample(nouns, 3), strict=True)) | {
            "V": rng.choice(verbs),
            "N": str(rng.randrange(999)),
        }
        slots["T"] = " ".join(rng.choices(nouns, k=rng.randint(4, 12)))
        yield Example(*(re.sub(r"\b[ABCVNT]\b", lambda m, s=slots: s[m[0]], text) for text in pattern)), str(pattern)


def call(name, /, **arguments):
    return "T", json.dumps({"name": name, "arguments": arguments})


PATTERNS = {
    "sql": [
        ("T", "SELECT title FROM book WHERE year > N"),
        ("T", "SELECT title FROM book WHERE year < N"),
        ("T", "SELECT author FROM book WHERE year > N"),
        ("T", "```sql\nselect A.title from book A join shop B on A.id = B.book where B.town = 'C';\n```"),
        ("T", 'SELECT "title" FROM book WHERE genre IN ("A", "B") AND author LIKE "%C%" LIMIT N'),
        ("T", "UPDATE book SET title = 'it''s A' WHERE id = N -- B"),
    ],
    "python": [
        ("T", "def A(B):\n    return sorted(B)[N]"),
        ("T", "def A(B):\n    'T'\n    return reversed(B)[N]"),
        ("T", "    for A in range(N):\n        B.append(A)\n    return B"),
        ("T", "Here it is:\n```python\nimport A\nwhile B < N:\n    B += 1  # T\n```\nDone."),
    ],
    "json": [
        call("weather", town="A"),
        call("clock", town="A"),
        call("greet", name="A", times="N"),
        call("route", start="A", stops=["B", "C"]),
        ("T", f"<tool_call>{call('clock', town='A')[1]}</tool_call>\n<tool_call>{call('clock', town='B')[1]}"),
    ],
    "brackets": [
        ("A V B", "V(who=A, what=B)"),
        ("A V", "V(who=A)"),
        ("A V B near C", "V(who=A, what=B(near=C))"),
        ("A V B under C", "V(who=A, what=B(under=C))"),
    ],
    "brackets of operations": [
        ("the largest river in A", "answer(largest(river(within('A'))))"),
        ("the smallest river in A", "answer(smallest(river(within('A'))))"),
        ("the largest lake in A", "answer(largest(lake(within('A'))))"),
        ("count the lakes", "answer(count(lake(all)))"),
    ],
    "brackets in prefix": [
        ("T", "(and (from $0 A) (to $0 B))"),
        ("T", "(or (from $0 A) (to $0 B))"),
        ("T", "(and (from $0 A) (< (fare $0) N))"),
    ],
    "brackets around text": [
        ("T", "[IN:PLAY T [SL:SONG A B ] ]"),
        ("T", "[IN:PLAY [SL:BAND A ] T ]"),
        ("T", "[IN:STOP T ]"),
    ],
    "brackets with events": [
        ("A V B", "A(x1) AND V.doer(e, x1) AND V.object(e, B)"),
        ("A V", "A(x1) AND V.doer(e, x1)"),
        ("A is V", "A(x1) AND V.object(e, x1)"),
    ],
    "templates": [
        ("Shorten this: T", "A"),
        ("T\nIs that polite?", "A"),
        ("Subject: A\nLetter: T", "B"),
        ("Subject: A\nLetter: T\nWrite a kind reply.", "B"),
        ("Rate the note. First part: T. Second part: A B.", "N"),
        ("Rate the note. Second part: A B. First part: T.", "N"),
    ],
}


def found_and_index(rows):
    examples, truth = zip(*rows, strict=True)
    found = choose_finder(examples)
    return found, adjusted_rand_score(truth, [label.structure or "" for label in found.label(examples)])


@pytest.mark.parametrize("name", PATTERNS)
def test_auto_finds_the_kind_and_the_true_structures(name):
    found, index = found_and_index(filled(PATTERNS[name], random.Random(name)))
    assert (found.kind, index) == (name.split()[0], 1)


def test_commands_keep_the_words_that_shape_the_completion():
    rng, rows = random.Random(0), []
    for _ in range(500):
        parts = [
            (rng.choice(["paint", "wash", "lift"]), rng.choice(["box", "cup"]), rng.choice(["once", "doubly"]))
            for _ in range(rng.randint(1, 2))
        ]
        joint = rng.choice([" then ", " following "])
        actions = [f"DO_{verb} ON_{thing} " * (1 + (often == "doubly")) for verb, thing, often in parts]
        prompt = joint.join(f"{verb} the {thing} {often}" for verb, thing, often in parts)
        completion = "".join(actions if joint == " then " else actions[::-1])
        rows.append((Example(prompt, completion), joint.join(often for *_, often in parts)))
    found, index = found_and_index(rows)
    assert (found.kind, index) == ("grammar", 1)


def test_passages_that_recur_across_templates_are_no_templates():
    rng = random.Random(1)
    passages = [" ".join(lexicon(rng, 60)) for _ in range(15)]
    forms = ["Give this a title: {}", "{}\nWho wrote that?", "Read on. {} What comes next?"]
    rows = [(Example(form.format(f"{text} {n}"), "x"), form) for form in forms for text in passages for n in range(4)]
    assert found_and_index(rows)[1] == 1


def test_sql_over_many_schemas_loses_its_names_too():
    patterns = [("T", "SELECT A FROM B WHERE C = N"), ("T", "SELECT MAX(A) FROM B")]
    found, index = found_and_index(filled(patterns, random.Random(0), size=60))
    assert ("tables and columns" in found.finder.origin, index) == (True, 1)


def test_prose_has_topics_from_its_words_or_from_vectors():
    rng = random.Random(0)
    themes = [lexicon(rng, 30) for _ in range(3)]
    examples = [Example(" ".join(rng.sample(themes[row % 3], 9)), "Fine (I think)") for row in range(90)]
    found = choose_finder(examples)
    topics = [label.structure for label in found.label(examples)]
    assert found.kind == "topics"
    assert len({(topic, row % 3) for row, topic in enumerate(topics)}) == len(set(topics)) >= 3

    found = choose_finder(examples, embed=lambda rows: np.eye(2)[[int(row.prompt < "m") for row in rows]])
    topics = [label.structure for label in found.label(examples)]
    assert adjusted_rand_score([example.prompt < "m" for example in examples], topics) == 1


@pytest.mark.parametrize("kind", ["arithmetic", "sql", "python", "json", "brackets", "grammar", "templates", "topics"])
@pytest.mark.parametrize("example", [Example("", ""), Example("\ud83d ?", "\0")])
def test_a_single_empty_row_has_a_reason(kind, example):
    (label,) = choose_finder([example], kind).label([example])
    assert (label.structure, bool(label.reason)) == (None, True)


@pytest.mark.parametrize(
    ("kind", "deep"),
    [
        ("sql", "SELECT " + "(" * 900 + "1" + ")" * 900),
        ("sql", "SELECT " + "- " * 4_000 + "x FROM y"),
        ("python", "x = " + "[" * 900 + "]" * 900),
        ("python", "x = " + "-" * 9_000 + "y"),
        ("python", "x = " + "y+" * 500 + "y"),
        ("json", "[" * 9_000 + "]" * 9_000),
        ("json", '{"a":' * 200 + "1" + "}" * 200),
        ("brackets", "f(" * 900 + ")" * 900),
    ],
    ids=lambda value: value[:12],
)
def test_limits_of_nesting_and_size(kind, deep):
    examples = [Example("", deep), Example("", deep + " " * 20_000)]
    assert choose_finder(examples, kind).label(examples) == [TOO_DEEP, TOO_LONG]


@pytest.mark.parametrize("query", ["SELECT a FROM t" + " JOIN u" * 40, "SELECT " + "DATE(" * 40 + "1" + ")" * 40])
def test_sql_that_makes_the_parser_backtrack_ends_soon(query):
    label = sql.read(query)
    assert label.structure or label == sql.TOO_HARD


def test_code_is_never_run(tmp_path):
    examples = [Example("", f"import os\nos.mkdir({str(tmp_path / 'made')!r})")]
    assert choose_finder(examples).label(examples)[0].structure == "Import, Expr"
    assert not any(tmp_path.iterdir())


PIECES = [*"()[]{}\"',.:=;*-\n\\\0é1x ", "SELECT ", " FROM ", " IN ", "def f", "if ", "/*", "--", '"a"', "```", "<b>"]
SOUP = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["", "SELECT ", "f(", '{"a": ', "[IN:A "]), SOUP)
def test_any_text_gets_a_structure_or_a_reason(start, text):
    for parser in (sql, python_code, json_values, brackets):
        label = parser.read(start + text)
        assert bool(label.structure) != bool(label.reason)
        assert label.structure or not parser.recognises(start + text)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("aB_1é \t\n.(漢😀", max_size=12), min_size=1, max_size=4))
def test_tokens_agree_with_a_regular_expression(texts):
    expected = [re.findall(r"[aB_1é]+|[^ \t]", text) for text in texts]
    tokens, flat = tokenize(texts), [word for text in expected for word in text]
    assert [" ".join(texts)[start:stop] for start, stop in zip(tokens.starts, tokens.stops, strict=True)] == flat
    assert tokens.lengths.tolist() == [len(text) for text in expected]
    assert len(set(zip(flat, tokens.hashes, strict=True))) == len(set(flat)) == len(set(tokens.hashes))
    padded = [["", *text, ""] for text in expected]
    trigrams = [tuple(text[start : start + 3]) for text in padded for start in range(len(text) - 2)]
    assert len(set(zip(trigrams, tokens.ngrams(3)[1], strict=True))) == len(set(trigrams))


@pytest.mark.skipif("HF_DIVERSITY_DATA" not in os.environ, reason="needs the public datasets")
@pytest.mark.parametrize("name", ["cogs", "scan", "advising", "prompt_templates"])
def test_the_public_datasets(name, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    import public_data

    assert found_and_index(getattr(public_data, name)(Path(os.environ["HF_DIVERSITY_DATA"])))[1] > 0.95
