import json
import math
from collections import Counter

import datasets
import pyarrow as pa
import pytest
from pyarrow import parquet

from hf_diversity import InputError, audit, make_variants, select
from hf_diversity.circuits.expression import parse
from hf_diversity.cli import main
from hf_diversity.data.formats import examples_of
from hf_diversity.data.options import DataOptions
from hf_diversity.data.tables import read_rows, read_table, write_rows


def problem(expression, story="Work out"):
    value = parse(expression).value()
    kind = parse(expression).structure().text
    return {"question": f"{story} {expression}", "answer": f"{expression} = {value}\n#### {value}", "kind": kind}


ROWS = [
    *(problem(f"{count} + 17") for count in range(30, 42)),
    *(problem(f"{count} * 13") for count in range(30, 36)),
    *(problem(f"{count} * 11 + 19") for count in range(30, 32)),
    problem("90 - 23"),
]
PROSE = {"question": "Why?", "answer": None, "kind": None}


def sizes(rows):
    return sorted(Counter(row["kind"] for row in rows).values(), reverse=True)


def test_the_measures():
    result = audit([*ROWS, ROWS[0] | {"question": "WORK  OUT 30+17."}, PROSE])
    assert (result.num_rows, result.num_extracted, result.num_structures) == (23, 22, 4)
    assert result.effective_num_structures == pytest.approx(math.prod((22 / n) ** (n / 22) for n in (13, 6, 2, 1)))
    assert result.structures_by_realizations == {1: 1, 2: 1, 6: 1, 13: 1}
    assert result.realizations == {"min": 1, "median": 4, "mean": 5.5, "max": 13}
    assert result.rows_by_depth == {1: 20, 2: 2}
    assert (result.num_duplicates, result.num_near_duplicates) == (1, 17)
    assert (result.commonest[1].structure, result.commonest[1].example) == ("x*x", ROWS[12]["question"])
    assert list(result.not_extracted.values()) == [[22]]


def test_the_overlap_with_a_test_set():
    test = [ROWS[3], problem("55 * 66"), problem("1 + 2", "Find"), problem("8 / 2"), PROSE]
    overlap = audit(ROWS, test).test
    assert (overlap.share_seen, overlap.share_leaked, overlap.num_near_leaked) == (3 / 4, 1 / 5, 1)
    assert [(leak.test_row, leak.train_row) for leak in overlap.leaks] == [(0, 3), (1, 12)]


def test_each_source_of_structure():
    rows = [{"Sum": text, "topic": topic} for text, topic in [("1+2*3", 1), ("2*3+1", 1), ("9**9**9", 2), ("1/0", "")]]
    assert audit(rows, expression_column="sum").num_structures == 1
    assert audit(rows, expression_column="sum", form="written").num_structures == 2
    assert audit(rows, structure_column="topic").structures_by_realizations == {1: 1, 2: 1}
    assert audit(datasets.Dataset.from_list(ROWS), structure=lambda row: "+" in row["answer"]).num_structures == 2
    with pytest.raises(InputError, match=r"'Sum', 'topic'.*structure_column"):
        audit(rows)


def test_the_audit_command_keeps_markup_as_text(tmp_path, capsys):
    write_rows(source := tmp_path / "a.csv", [problem("3 + 4", "<script>alert(1)</script>\x1b[2J")] * 2)
    command = ["audit", str(source), "--test", str(source), "--output_dir", str(tmp_path / "page")]
    main([*command, "--json"])
    figures = json.loads(capsys.readouterr().out)
    assert (figures["num_rows"], figures["num_extracted"], figures["num_structures"]) == (2, 2, 1)
    main(command)
    summary, page = capsys.readouterr().out, (tmp_path / "page" / "report.html").read_text()
    assert "flat form" in summary
    assert "\x1b" not in summary
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert "data:image/png" in page


def test_a_table_without_any_structure(tmp_path):
    assert "no numeric answer" in str(audit([PROSE], [PROSE], structure="arithmetic", output_dir=tmp_path))
    assert select([PROSE], budget=1).to_list() == [PROSE]
    with pytest.raises(InputError, match="no row has a structure"):
        select([PROSE], budget=1, num_structures=1)


@pytest.mark.parametrize(
    ("budget", "num_structures", "expected"),
    [(9, 2, [5, 4]), (13, 3, [6, 5, 2]), (16, 2, [10, 6]), (21, 4, [12, 6, 2, 1]), (3, 3, [1, 1, 1])],
)
def test_selection_is_exact_and_as_even_as_possible(budget, num_structures, expected):
    rows = select([*ROWS, PROSE], budget=budget, num_structures=num_structures).to_list()
    assert sizes(rows) == expected
    assert rows == [row for row in ROWS if row in rows]


def test_selection_follows_the_seed_and_keeps_features():
    dataset = datasets.Dataset.from_list(ROWS).class_encode_column("kind")
    small, large, other = (select(dataset, budget=k, num_structures=2, seed=s) for k, s in [(4, 0), (8, 0), (8, 1)])
    assert set(small["question"]) < set(large["question"]) != set(other["question"])
    assert small.features == dataset.features


def test_duplicates_come_last():
    rows = [ROWS[-1]] * 5 + ROWS[:4]
    assert sizes(select(rows, budget=5)) == [4, 1]
    assert sizes(select(rows, budget=7)) == [4, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 19, "num_structures": 2}, "at most 18"),
        ({"budget": 9, "num_structures": 5}, "at most 4"),
        ({"budget": 2, "num_structures": 3}, "at most 2"),
        ({"budget": 0}, "budget=0"),
        ({"budget": 22}, "at most 21"),
        ({"budget": 2, "balance": 2}, "balance=2"),
        ({"budget": 2, "structure": "sqll"}, "'sql'"),
        ({"budget": 2, "structure": "sql", "structure_column": "kind"}, "give one"),
        ({"budget": 2, "embedding_column": "kind"}, "row 0, holds 'x.x'"),
        ({"budget": 2, "budget_unit": "tokens"}, "less than a row"),
        ({"budget": 9_999, "budget_unit": "tokens"}, "at most 365"),
        ({"budget": 99, "budget_unit": "tokens", "top_up": True}, "top_up"),
    ],
)
def test_impossible_selections_name_the_limit(options, message):
    with pytest.raises(InputError, match=message):
        select(ROWS, **options)


def test_topping_up(tmp_path):
    chosen = select(ROWS, budget=32, top_up=True)
    result = audit(chosen)
    assert (result.structures_by_realizations, result.num_duplicates) == ({8: 4}, 0)
    variants = [row for row in chosen if row["variant_of"] is not None]
    assert (len(variants), {row["kind"] for row in variants}) == (15, {None})

    written = make_variants(ROWS, path := tmp_path / "variants.jsonl", seed=5)
    from_file = select(ROWS, budget=12, variants=path, structure_column="kind")
    assert sizes(from_file) == [4, 3, 3, 2]
    assert set(from_file["question"]) <= {row["question"] for row in (*ROWS, *written.rows)}


def test_the_select_command(tmp_path, capsys):
    write_rows(source := tmp_path / "a.parquet", [*ROWS, PROSE])
    command = ["select", str(source), "--num_structures", "3", "--output", str(output := tmp_path / "b.csv")]
    main([*command, "--budget", "6"])
    assert "1 rows of the table have no structure" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="overwrite"):
        main([*command, "--budget", "7"])
    assert sizes(read_rows(output)) == [2, 2, 2]


def chat(question, reply, *before):
    turns = [*before, ("user", question), ("assistant", reply)]
    return [{"role": role, "content": content} for role, content in turns]


LAYOUTS = {
    "text answer": lambda question, work, value: {"problem": question, "solution": work, "answer": f"${value}"},
    "integer answer": lambda question, work, value: {"problem": question, "solution": work, "answer": value},
    "alpaca": lambda question, work, value: {"instruction": "Solve it.", "input": question, "output": work},
    "messages": lambda question, work, value: {"messages": chat(question, work, ("system", "Be exact."))},
    "trl": lambda question, work, value: {"prompt": chat(question, work)[:1], "completion": chat(question, work)[1:]},
}


def rows_as(layout, counts):
    texts = [(f"A tray has {n} rows of 13 eggs. How many eggs?", f"{n} * 13 = {n * 13}\n#### {n * 13}") for n in counts]
    return [LAYOUTS[layout](*pair, count * 13) for pair, count in zip(texts, counts, strict=True)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_duplicates_and_leaks_in_each_format(layout):
    result = audit(rows_as(layout, [21, 22, 23, 21]), rows_as(layout, [23, 24]))
    assert (result.num_rows, result.num_structures, result.num_duplicates, result.test.share_leaked) == (4, 1, 1, 0.5)


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_variant_is_a_whole_row_of_its_table(tmp_path, layout, suffix):
    write_rows(source := tmp_path / f"in{suffix}", rows_as(layout, [21, 34]))
    main(["select", str(source), "--budget", "6", "--top_up", "--output", str(output := tmp_path / f"out{suffix}")])
    examples = examples_of(read_table(output), DataOptions())
    assert len({example.prompt for example in examples}) == 6
    for example, row in zip(examples, read_rows(output), strict=True):
        value = math.prod(int(word) for word in example.prompt.split() if word.isdigit())
        (like,) = rows_as(layout, [1])
        assert example.completion.endswith(f"#### {value}")
        assert row.get("answer") == {"text answer": f"${value}", "integer answer": value}.get(layout)
        assert row.get("instruction") == like.get("instruction")
        assert len(example.messages) == {"messages": 3, "trl": 2}.get(layout, 0)


def test_select_keeps_the_types_of_columns(tmp_path):
    columns = {
        "tiny": pa.array([1, None, 3], pa.int8()),
        "single": pa.array([0.1, 0.2, 0.3], pa.float32()),
        "view": pa.array(["a", None, "c"], pa.string_view()),
        "raw": pa.array([b"\xff", b"", b"a"]),
        "pairs": pa.array([[("a", 1)], [], None], pa.map_(pa.string(), pa.int16())),
        "when": pa.array([1, 2, 3], pa.timestamp("ns", "UTC")),
    }
    texts = pa.Table.from_pylist(ROWS[:3]).to_pydict()
    parquet.write_table(pa.table(texts | columns), source := tmp_path / "a.parquet")
    command, table = ["select", str(source), "--output"], parquet.read_table(source)
    main([*command, str(tmp_path / "b.parquet"), "--budget", "3"])
    assert parquet.read_table(tmp_path / "b.parquet").equals(table)
    main([*command, str(tmp_path / "c.parquet"), "--budget", "5", "--top_up"])
    assert parquet.read_table(tmp_path / "c.parquet", columns=table.column_names).schema.equals(table.schema)
    with pytest.raises(SystemExit, match="holds bytes"):
        main([*command, str(tmp_path / "b.jsonl"), "--budget", "3"])


def test_select_leaves_leaks_out():
    rows = [*ROWS[:4], ROWS[0] | {"question": f"Quickly now. {ROWS[0]['question']}"}]
    assert select(rows, ROWS[:2], budget=2).to_list() == ROWS[2:4]
    with pytest.raises(InputError, match="at most 2"):
        select(rows, ROWS[:2], budget=3)
    variants = select(ROWS[:1], budget=3, top_up=True).to_list()[1:]
    assert not audit(select(ROWS[:1], variants, budget=3, top_up=True), variants).test.num_leaked


@pytest.mark.parametrize("output", ["pool/data/train-00001-of-00002.parquet", "pool/test.jsonl", "v.jsonl", "t.jsonl"])
def test_select_replaces_none_of_its_inputs(tmp_path, monkeypatch, output):
    monkeypatch.chdir(tmp_path)
    for place in (0, 1):
        write_rows(f"pool/data/train-0000{place}-of-00002.parquet", ROWS[place : place + 1])
    for name in ("pool/test.jsonl", "t.jsonl"):
        write_rows(name, ROWS[-1:])
    make_variants("pool", "v.jsonl")
    before = (tmp_path / output).read_bytes()
    command = [
        "select",
        "pool",
        "--budget",
        "1",
        "--variants",
        "v.jsonl",
        "--test",
        "t.jsonl",
        "--overwrite",
        "--output",
    ]
    with pytest.raises(SystemExit, match="is the input"):
        main([*command, str(tmp_path / output)])
    assert (tmp_path / output).read_bytes() == before


def test_each_test_split_is_audited_apart(tmp_path):
    write_rows(tmp_path / "test_id.jsonl", ROWS[:2])
    write_rows(tmp_path / "test_ood.jsonl", [problem("8 / 2", "Find"), PROSE])
    result = audit(ROWS, tmp_path)
    assert {name: test.share_leaked for name, test in result.test_splits.items()} == {"test_id": 1, "test_ood": 0}
    assert (result.test.share_leaked, "test_ood rows" in str(result)) == (0.5, True)
    assert audit(ROWS, tmp_path, test_split="test_ood").test.num_leaked == 0


def test_files_of_one_name_get_a_report_each(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        write_rows(f"{name}/train.jsonl", [PROSE] * (1 + (name == "b")))
    for name in ("a", "b", tmp_path / "a", "b"):
        main(["audit", f"{name}/train.jsonl"])
    pages = [page.read_text() for page in tmp_path.glob("runs/audit-train*/report.html")]
    assert len(pages) == len(set(pages)) == 2


def queries(column, sign, values):
    return [
        {"question": f"Whose {column} is {sign} {n}?", "answer": f"SELECT id FROM pets WHERE {column} {sign} {n}"}
        for n in values
    ]


QUERIES = queries("age", "=", range(64)) + queries("size", ">", range(16)) + queries("size", "<", range(4))


def test_audit_says_what_it_found_and_which_test_rows_are_at_risk(tmp_path):
    test = queries("age", "=", [99]) + queries("legs", "=", [4]) + queries("age", ">", [3])
    result = audit(QUERIES, test, output_dir=tmp_path)
    assert [len(set(result.row_structures[a:b])) for a, b in [(0, 64), (64, 80), (80, 84), (0, 84)]] == [1, 1, 1, 3]
    assert [(risk.test_row, risk.missing) for risk in result.test.at_risk] == [(1, "legs"), (2, "age >")]
    assert result.commonest[0].effective_num_rows == pytest.approx((5 + 2 * 64) / 7)  # 2 of a row's 7 bigrams vary
    assert "--structure sql, because 100% of the completions parse as SQL" in str(result)
    assert "the part age &gt;" in (tmp_path / "report.html").read_text()
    assert json.loads(json.dumps(result.to_dict()))["test"]["at_risk"][0]["lacks"] == "part"


def test_select_needs_only_a_budget_and_can_say_why(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows("pets.csv", QUERIES)
    main(["select", "pets.csv", "--budget", "14", "--explain"])
    rows = read_rows("pets-selected-14.csv")
    assert sorted(Counter(row["selection_structure"] for row in rows).values()) == [2, 4, 8]
    assert sum("a structure that has 16 of the rows" in row["selection_explanation"] for row in rows) == 4
    assert audit("pets-selected-14.csv").num_structures == 3


def test_a_budget_of_tokens():
    assert len(select(QUERIES, budget=15 * 6 - 1, budget_unit="tokens")) == 5  # each has 14, and a line break


def test_a_budget_of_tokens_is_balanced_as_one_of_rows():
    chosen = select(QUERIES, budget=15 * 21, budget_unit="tokens", explain=True)
    assert sorted(Counter(row["selection_structure"] for row in chosen).values()) == [3, 6, 12]  # of 4, 16 and 64


def test_topics_from_a_column_of_vectors():
    rows = [row | {"vector": [index % 2, 1 - index % 2]} for index, row in enumerate(QUERIES)]
    result = audit(rows, rows[:2], embedding_column="vector")
    assert (result.kind, result.structures_by_realizations, result.test.share_seen) == ("topics", {42: 2}, 1)
    assert len(set(result.row_structures[::2])) == 1
    assert "Topics (N)" in str(result)


def test_long_work_is_shared_among_processes(monkeypatch):
    expected = audit(QUERIES * 2)
    for name, value in {"CHUNK_SIZE": 25, "MIN_SECONDS": -1, "MAX_WORKERS": 2}.items():
        monkeypatch.setattr(f"hf_diversity.core.parallel.{name}", value)
    assert audit(QUERIES * 2) == expected


def test_a_model_gives_embeddings_and_counts_tokens(tmp_path):
    import tokenizers
    import transformers

    from hf_diversity.structures.embeddings import embed

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "age": 1, "size": 2}, unk_token="?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="?").save_pretrained(tmp_path)
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    transformers.BertModel(transformers.BertConfig(vocab_size=3, **shape)).save_pretrained(tmp_path)

    together = embed(["size and age and more", "age"], str(tmp_path))
    assert together[1] == pytest.approx(embed(["age"], str(tmp_path))[0], abs=1e-5)
    assert audit(QUERIES, embedding_model=tmp_path).structures_by_realizations == {20: 1, 64: 1}
    assert len(select(QUERIES, budget=14 * 6, budget_unit="tokens", tokenizer_name=tmp_path)) == 6
    with pytest.raises(InputError, match=r"embedding_model=.* cannot be loaded"):
        audit(QUERIES, embedding_model=tmp_path / "config.json" / "none")
