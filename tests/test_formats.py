import json
import shlex

import pytest

from hf_diversity import InputError, audit
from hf_diversity.cli import main
from hf_diversity.data.example import Message
from hf_diversity.data.formats import examples_of
from hf_diversity.data.notes import note
from hf_diversity.data.options import DataOptions
from hf_diversity.data.table import Table
from hf_diversity.data.tables import read_table, write_rows

TURNS = [
    ("system", "Be terse."),
    ("user", "Name a metal."),
    ("assistant", "Tin"),
    ("user", "Another?"),
    ("assistant", "Zinc"),
]
MESSAGES = [{"role": role, "content": content} for role, content in TURNS]
SHAREGPT = [{"from": {"user": "human", "assistant": "gpt"}.get(role, role), "value": text} for role, text in TURNS]
PARTS = [
    turn | {"content": [{"type": "text", "text": part} for part in (turn["content"][:2], turn["content"][2:])]}
    for turn in MESSAGES
]


def read(*rows, **options):
    return examples_of(Table(list(rows)), DataOptions(**options))


@pytest.fixture(autouse=True)
def _forget_notes():
    note.cache_clear()


@pytest.mark.parametrize(
    ("row", "options", "expected"),
    [
        ({"prompt": "2+2=", "completion": 4}, {}, ("2+2=", "4", "4")),
        ({"Question": "Why?", "ANSWER": "So."}, {}, ("Why?\n", "So.", "So.")),
        ({"problem": "Why?", "solution": "As 1+1", "answer": 2}, {}, ("Why?\n", "As 1+1", "2")),
        ({"problem": "Why?", "solution": "As 1+1", "answer": None}, {}, ("Why?\n", "As 1+1", "As 1+1")),
        ({"instruction": "Rhyme.", "input": "cat", "output": "hat"}, {}, ("Rhyme.\n\ncat\n", "hat", "hat")),
        ({"instruction": "Rhyme.", "input": "", "output": "hat"}, {}, ("Rhyme.\n", "hat", "hat")),
        ({"instruction": "Who?", "context": "Bo ran.", "response": "Bo"}, {}, ("Who?\n\nBo ran.\n", "Bo", "Bo")),
        (
            {"question": "All?", "context": "TABLE t", "sql": "SELECT *"},
            {},
            ("TABLE t\n\nAll?\n", "SELECT *", "SELECT *"),
        ),
        ({"db_id": "zoo", "query": "SELECT 2", "question": "Two?"}, {}, ("Two?\n", "SELECT 2", "SELECT 2")),
        ({"question": "Odd?", "options": ["A) 2", "B) 3"], "answer": "B"}, {}, ("Odd?\n\nA) 2\nB) 3\n", "B", "B")),
        ({"question": "q", "prompt": "p", "answer": "a", "response": "r"}, {}, ("p", "r", "a")),
        ({"question": "q", "gold": "g"}, {"answer_column": "gold"}, ("q\n", "g", "g")),
        ({"question": "q", "gold": "g", "output": "o"}, {"answer_column": "gold"}, ("q\n", "o", "g")),
        ({"en": "dog", "de": "Hund"}, {"prompt_column": "EN", "completion_column": "de"}, ("dog\n", "Hund", "Hund")),
        (
            {"a b": "{c}", "c": 1, "answer": "x"},
            {"prompt_template": r"{{{a b}}}\n{c} \boxed{}: "},
            ("{{c}}\n1 \\boxed{}: ", "x", "x"),
        ),
    ],
)
def test_plain_formats(row, options, expected):
    (example,) = read(row, **options)
    assert (example.prompt, example.completion, example.reference) == expected


@pytest.mark.parametrize(
    "row",
    [
        {"messages": MESSAGES},
        {"messages": PARTS},
        {"messages": json.dumps(MESSAGES)},
        {"messages": [*MESSAGES, {"role": "user", "content": "Thanks"}]},
        {"prompt": "Name a metal.", "prompt_id": "7", "messages": MESSAGES},
        {"conversations": SHAREGPT},
        {"system": "Be terse.", "dialogue": SHAREGPT[1:]},
        {"prompt": MESSAGES[:-1], "completion": MESSAGES[-1:]},
        {"prompt": MESSAGES[:-1], "completion": "Zinc"},
        {"messages": MESSAGES[:-1], "answer": "Zinc"},
    ],
)
def test_every_layout_of_a_chat_gives_the_same_turns(row):
    (example,) = read(row)
    assert example.messages == tuple(Message(*turn) for turn in TURNS)
    assert (example.prompt, example.reference) == ("Be terse.\n\nName a metal.\n\nTin\n\nAnother?", "Zinc")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": MESSAGES[:2]}, "row 1, has no reply"),
        ({"messages": None}, "row 1, has no reply"),
        ({"messages": [{"role": "narrator", "content": "x"}]}, "role 'narrator'"),
        ({"messages": [{"role": "user"}]}, "give text"),
        ({"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "only text is read"),
        ({"messages": [{"role": "assistant", "tool_calls": [{}]}]}, "tool call"),
        ({"messages": '[{"role": '}, "not valid JSON"),
        ({"messages": [{"role": "user", "content": "\ud83d"}]}, "half of a character"),
    ],
)
def test_a_bad_chat_is_named_by_its_row(row, message):
    with pytest.raises(InputError, match=message):
        read({"messages": MESSAGES}, row)


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("Passage", ["Short", "Shorter"]),
        ("setting", ["A heron stands in the weir.", "Two otters swim below it."]),
        ("word", ["heron", "otter"]),
        ("choices", [["one", "two"], ["three", "four"]]),
    ],
)
def test_half_a_prompt_stops_the_command_with_a_flag_that_works(column, cells):
    rows = [{column: cell, "question": "What is it?", "answer": place} for place, cell in enumerate(cells)]
    with pytest.raises(InputError, match="may be part of the prompt") as stop:
        read(*rows)
    template = shlex.split(str(stop.value).partition("--prompt_template")[2].partition(", and")[0])[0]
    for example, cell in zip(read(*rows, prompt_template=template), cells, strict=True):
        assert (cell[1] if isinstance(cell, list) else cell) in example.prompt
        assert "What is it?" in example.prompt
    assert read(*rows, prompt_column="question")[0].prompt == "What is it?\n"


def test_a_rows_number_is_no_part_of_its_prompt():
    rows = [{"column_1": str(place), "key": f"k{place}", "question": "Why?", "answer": "So."} for place in range(4)]
    assert len(set(read(*rows))) == 1
    assert len(read(*({"column_1": str(n), "question": "Pick a number.", "answer": n} for n in range(4)))) == 4


def test_other_columns_are_named_once(caplog):
    row = {"question": "Why?", "answer": "So.", "explanation": "It has always been so.", "whole": "You ask me Why? So."}
    assert read(row | {"score": 3}) == read(row | {"score": 3})
    assert caplog.messages == ["Note: the dataset: reading 'question', 'answer', and not 'explanation', 'whole'"]


def test_audit_reads_the_columns_that_training_does():
    rows = [
        {"question": "same", "prompt": f"Add {n} and 4.", "answer": "x", "response": f"{n} + 4 = {n + 4}"}
        for n in (5, 6)
    ]
    result = audit(rows)
    assert (result.num_duplicates, result.commonest[0].example) == (0, read(*rows)[0].prompt)


def test_a_chat_survives_a_csv_file(tmp_path):
    write_rows(path := tmp_path / "chat.csv", [{"conversations": SHAREGPT}])
    assert examples_of(read_table(path), DataOptions()) == read({"messages": MESSAGES})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--prompt_template", "{nothing}"], "no column 'nothing'"),
        (["--prompt_template", "question"], "names no column"),
        (["--prompt_template", "{question}", "--prompt_column", "question"], "give one"),
        (["--column_names", "a,b,c"], "each of the 2 columns"),
    ],
)
def test_bad_column_options(tmp_path, flags, message):
    write_rows(path := tmp_path / "a.csv", [{"question": "q", "answer": "a"}])
    with pytest.raises(SystemExit, match=message):
        main(["audit", str(path), *flags])
