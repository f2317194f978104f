import csv
import json
import random

import datasets
import pandas as pd
import pytest

from hf_diversity import InputError
from hf_diversity.data.files import WRITTEN
from hf_diversity.data.names import find_column, match_column
from hf_diversity.data.options import DataOptions
from hf_diversity.data.tables import check_output, read_rows, read_table, write_rows

ROWS = [
    {"question": 'Ana, "the baker"; has 3 €', "answer": "1 + 2 = 3\n#### 3"},
    {"question": "A line\u2028break?", "answer": "007"},
]
CSV = 'question,answer\n"Ana, ""the baker""; has 3 €","1 + 2 = 3\n#### 3"\nA line\u2028break?,007\n'
SEMICOLONS = CSV.replace("n,a", "n;a").replace('","', '";"').replace("?,", "?;")
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_rows(tmp_path / name)

    return read


@pytest.mark.parametrize("suffix", WRITTEN)
def test_what_is_written_reads_back(tmp_path, suffix):
    write_rows(path := tmp_path / f"rows{suffix}", ROWS)
    assert read_rows(path) == read_table(str(path)).to_dataset().to_list() == ROWS


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", CSV),
        ("a.CSV", SEMICOLONS),
        ("a.csv", SEMICOLONS.replace("n;a", "n\ta").replace('";"', '"\t"').replace("?;", "?\t")),
        ("a.csv", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("a.csv", "\n" + CSV.replace("answer\n", "answer\n\n,\n") + "\n \n"),
        ("a.csv", "Spring term,\n\n" + CSV),
        ("a.csv", "Spring term, week 2\n" + SEMICOLONS),
        ("a.csv", CSV.replace("n,a", "n, a").replace('","', '", "').replace("?,", "?, ")),
        ("a.csv", CSV.replace("answer", "answer,").replace('3"\n', '3",\n').replace("007", "007,")),
        ("a.jsonl", json.dumps(ROWS, indent=1)),
        ("a.jsonl", "\ufeff\n" + JSONL.replace("}\n", "}\r\n\r\n")),
        ("a.json", JSONL),
        ("a.json", json.dumps({"version": 2, "data": ROWS}, indent=2)),
        ("a.json", json.dumps({"test": ROWS[:1], "train": ROWS})),
        ("a.json", json.dumps({name: [row[name] for row in ROWS] for name in ROWS[0]})),
    ],
)
def test_untidy_files_give_the_clean_rows(read, name, content):
    assert read(name, content) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CSV + "one,two,three\n", "line 5, has 3 cells"),
        ("a.csv", CSV + "one\n", "line 5, has 1 cells"),
        ("a.csv", CSV + '"open,two\nthree,four\n', "line 5, has a stray or unclosed quote"),
        ("a.csv", "a,a\n1,2\n", "twice"),
        ("a.csv", "a,b\n1,é\n".encode("latin-1"), "line 2, is not UTF-8"),
        ("a.csv", "a,b\n", "no rows"),
        ("a.jsonl", JSONL + '\n{"question": \n', "line 4"),
        ("a.jsonl", JSONL + "[1]\n", "line 3, holds"),
        ("a.jsonl", "[" * 100_000, "nested too deeply"),
        ("a.json", '[\n{"a": 1},\n{a}]', "line 3"),
        ("a.parquet", "PAR1", "not a whole Parquet"),
        ("a.xlsx", "", "not a whole spreadsheet"),
        ("a.jsonl.gz", "{}", "not a whole gzip"),
        ("a.docx", "", "end it in"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_broken_files_name_the_cause(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_a_title_is_not_dropped_in_silence(read, caplog):
    read("a.csv", "Spring term\n" + CSV)
    assert "Spring term" in caplog.text


@pytest.mark.parametrize("orient", ["columns", "index", "records", "split", "table"])
def test_each_of_pandas_layouts_of_json(read, orient):
    frame = pd.DataFrame(ROWS, index=[5, 2])
    rows = read("a.json", frame.to_json(orient=orient))
    assert [{name: row[name] for name in frame} for row in rows] == ROWS


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_cells_of_many_lines_and_commas_do_not_hide_the_delimiter(read, delimiter, index):
    generator = random.Random(0)
    for _ in range(20):
        texts = ["".join(generator.choices(["so", ", ", "\n", "; ", '"', " 4 "], k=12)) + "." for _ in range(40)]
        frame = pd.DataFrame({"ask": texts[:20], "tell": texts[20:]})
        rows = read("a.csv", frame.to_csv(sep=delimiter, index=index))
        assert [(row["ask"], row["tell"]) for row in rows] == list(zip(texts[:20], texts[20:], strict=True))


def test_a_file_without_a_header(tmp_path, read):
    assert read("a.tsv", '"Hi," I said.\tyes\nno\t2\n') == [
        {"column_1": '"Hi," I said.', "column_2": "yes"},
        {"column_1": "no", "column_2": "2"},
    ]
    read("b.csv", "dog,Hund\ncat,Katze\n")
    assert read_table(tmp_path / "b.csv", options=DataOptions(column_names="en, de")).cells("en") == ["dog", "cat"]
    read("c.csv", "What did you ask?,Reply\nWhy,So\n")
    assert len(read_table(tmp_path / "c.csv", options=DataOptions(completion_column="reply"))) == 1


def test_a_workbook(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        pd.DataFrame(ROWS).to_excel(book, sheet_name="Train", index=False, startrow=2, startcol=1)
        pd.DataFrame({"question": list("abc"), "answer": [7, 0.1 + 0.2, None]}).to_excel(book, sheet_name="test")
    assert read_rows(path) == ROWS
    assert read_table(path, "test").cells("answer") == ["7", "0.3", ""]
    with pd.ExcelWriter(path) as book:
        for name, rows in (("About", [{"by": "me"}]), ("Sheet1", ROWS), ("Notes", ROWS[:1])):
            pd.DataFrame(rows).to_excel(book, sheet_name=name, index=False)
    assert (read_rows(path), read_rows(path, "notes")) == (ROWS, ROWS[:1])


def test_the_split_that_is_read_is_no_output(tmp_path):
    for name in ("train", "extra"):
        write_rows(tmp_path / f"{name}.jsonl", ROWS)
    check_output(tmp_path / "extra.jsonl", True, tmp_path)
    with pytest.raises(InputError, match="is the input"):
        check_output(tmp_path / "extra.jsonl", True, tmp_path, split="extra")


def test_json_keeps_each_value_as_it_is_written(read):
    rows = [{"answer": 7, "when": "2031-05-06"}, {"answer": 0.5}, {"answer": 10**30}]
    assert repr(read("a.jsonl", "\n".join(map(json.dumps, rows)))) == repr(rows)


def test_one_column(read):
    assert read("a.csv", "expression\n1+2\n3*4\n") == [{"expression": "1+2"}, {"expression": "3*4"}]


@pytest.mark.parametrize("suffix", [".csv", ".json", ".jsonl", ".parquet"])
def test_damaged_files_give_rows_or_a_message(tmp_path, read, suffix):
    write_rows(clean := tmp_path / f"clean{suffix}", ROWS * 2)
    generator, outcomes = random.Random(0), set()
    for _ in range(300):
        content = bytearray(clean.read_bytes())
        for _ in range(generator.randint(1, 3)):
            place = generator.randrange(len(content))
            content[place : place + generator.randint(0, 1)] = generator.choices(b'",;\n\r\0{}[]\\\xff1 ', k=1)
        try:
            outcomes |= set(map(type, read(f"a{suffix}", bytes(content))))
        except InputError:
            outcomes.add(InputError)
    assert outcomes == {dict, InputError}


def test_formulas_stay_text(tmp_path):
    cells = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "'=1", "-5", "plain"]
    rows = [{"=name": cell, "count": "1"} for cell in cells]
    write_rows(path := tmp_path / "a.csv", rows)
    with path.open(newline="") as file:
        written = [line[0] for line in csv.reader(file)]
    assert written == ["'=name", *(f"'{cell}" for cell in cells[:-2]), "-5", "plain"]
    assert read_rows(path) == rows


def test_nothing_is_overwritten_unasked(tmp_path):
    write_rows(path := tmp_path / "a.jsonl", ROWS)
    write_rows(path, ROWS)
    with pytest.raises(InputError, match="overwrite"):
        write_rows(path, ROWS[:1])
    assert read_rows(path) == ROWS
    write_rows(path, ROWS[:1], overwrite=True)
    assert read_rows(path) == ROWS[:1]


def test_other_sources(tmp_path):
    dataset = datasets.Dataset.from_list(ROWS)
    write_rows(tmp_path / "test.csv", ROWS)
    assert read_rows(dataset.with_format("numpy")) == read_rows(tmp_path, "test") == read_rows(ROWS) == ROWS
    assert read_rows(datasets.DatasetDict(test=dataset), "test") == ROWS
    assert read_table([{"a": 1}, {"a": "3/4", "b": 2}]).to_dataset().to_dict() == {"a": ["1", "3/4"], "b": [None, 2]}
    with pytest.raises(InputError, match="there is no file"):
        read_rows("data/missing.jsonl")


def test_a_hub_id_goes_to_load_dataset(monkeypatch):
    calls = []
    monkeypatch.setattr(
        datasets,
        "load_dataset",
        lambda *names, split: calls.append((*names, split)) or datasets.Dataset.from_list(ROWS),
    )
    assert read_rows("openai/gsm8k") == read_rows("me/mine:easy", "test") == ROWS
    assert calls == [("openai/gsm8k", "main", "train"), ("me/mine", "easy", "test")]


def test_columns_are_found_in_any_case():
    assert find_column(["ID", " Worked Solution"], "answer_column", "worked_solution") == " Worked Solution"
    assert match_column(["Answer", "answer"], ["solution", "answer"]) == "answer"
    with pytest.raises(InputError, match="no column 'x'; set answer_column to one of 'a', 'b'"):
        find_column(["a", "b"], "answer_column", "x")


def test_a_row_past_the_limit_is_refused():
    with pytest.raises(InputError, match="row 1, has 1,000,001 characters"):
        read_rows([{"a": "x" * 10**6}, {"a": "x" * 10**6, "b": "y"}])
