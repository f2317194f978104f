import json
import math
from collections import Counter

import datasets
import pytest

from hf_diversity import InputError, audit, make_variants, select
from hf_diversity.circuits.expression import parse
from hf_diversity.cli import main
from hf_diversity.data.tables import read_rows, write_rows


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
    assert "no numeric answer" in str(audit([PROSE], [PROSE], output_dir=tmp_path))
    with pytest.raises(InputError, match="no row has a structure"):
        select([PROSE], budget=1)


@pytest.mark.parametrize(
    ("budget", "num_structures", "expected"),
    [(9, 2, [5, 4]), (13, 3, [6, 5, 2]), (16, 2, [10, 6]), (21, None, [12, 6, 2, 1]), (3, None, [1, 1, 1])],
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
