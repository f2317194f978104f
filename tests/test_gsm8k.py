"""The GSM8K dataset on problems of our own, and the real data if HF_DIVERSITY_GSM8K names its folder."""

import os
from collections import Counter

import datasets
import pytest

from hf_diversity import InputError, audit, make_variants
from hf_diversity.data.tables import read_rows, write_rows
from hf_diversity.word_problems.answers import is_right, read_reference
from hf_diversity.word_problems.arms import gsm8k_splits
from hf_diversity.word_problems.by_rule import vary
from hf_diversity.word_problems.extraction import extract
from hf_diversity.word_problems.options import GSM8KOptions
from hf_diversity.word_problems.problems import Problem

REAL = os.environ.get("HF_DIVERSITY_GSM8K")
real_data = pytest.mark.skipif(not REAL, reason="set HF_DIVERSITY_GSM8K to a folder with GSM8K's two files")


def problem(thing, count=40, name="Tom"):
    total = count * 30
    question = f"{name} fills {count} crates with 30 {thing} each. How many?"
    return {"question": question, "answer": f"{count}*30 = <<{count}*30={total}>>{total:,}\n#### {total:,}"}


TRAIN = [problem(thing) for thing in ["figs", "nuts", "plums", "pears", "limes", "dates", "leeks"]]
TRAIN += [{"question": "What is half of a dozen?", "answer": "12 / 2 = 6 ### 6"}]
TEST = [problem("leeks", 55, "Hugo"), problem("yams")]


@pytest.fixture
def folder(tmp_path):
    write_rows(tmp_path / "train.jsonl", TRAIN)
    write_rows(tmp_path / "test.jsonl", TEST)
    return tmp_path


def train(folder, **options):
    return gsm8k_splits(GSM8KOptions(dataset=folder, **options))["train"]


def seeds(rows):
    return Counter(row["seed_index"] for row in rows)


def test_the_arms_are_paired(folder):
    random, semantic, duplicate = (train(folder, budget=6, arm=arm) for arm in ("random", "semantic", "duplicate"))
    assert set(seeds(random)) == set(range(6))
    assert seeds(semantic) == seeds(duplicate) == seeds(train(folder, budget=3) * 2)
    assert [len({row["question"] for row in rows}) for rows in (random, semantic, duplicate)] == [6, 6, 3]
    assert sum(row["is_variant"] for row in semantic) == 3
    assert sorted(seeds(train(folder, budget=5, arm="semantic")).values()) == [1, 2, 2]
    assert len({frozenset(seeds(train(folder, budget=3, seed=seed))) for seed in range(4)}) > 1


def test_all_rows_have_one_format(folder):
    for row in train(folder) + train(folder, arm="semantic"):
        assert row["prompt"] == f"Question: {row['question']}\nAnswer:"
        assert row["completion"].endswith(f"\n#### {extract(row['question'], row['answer']).circuit.value()}")
        assert "<<" not in row["completion"]


def test_only_random_goes_beyond_the_pool(folder, caplog):
    assert [row["seed_index"] for row in train(folder, budget=7) if not row["in_pool"]] == [7]
    assert "Only 6 problems have a variant" in caplog.text
    for arm, limit in [("random", 7), ("semantic", 12), ("duplicate", 12)]:
        with pytest.raises(InputError, match=f"has {limit} rows"):
            train(folder, budget=limit + 1, arm=arm)


def test_nothing_like_a_test_problem_is_trained(folder):
    given = [problem("yams", 70) | {"seed_index": 0}, problem("beets") | {"seed_index": 1}]
    write_rows(path := folder / "variants.jsonl", given)
    assert seeds(train(folder, arm="semantic", variants=path)) == {1: 2}
    assert not any("leeks" in row["question"] for row in train(folder))
    make_variants(TEST, path, overwrite=True)
    with pytest.raises(InputError, match="not made from"):
        train(folder, arm="semantic", variants=path)


def test_load_dataset_notices_an_edited_file(folder):
    files = {"dataset": folder / "train.jsonl", "test_dataset": folder / "test.jsonl"}
    loaded = datasets.load_dataset("dataset_scripts/gsm8k", budget=8, arm="semantic", **files)
    assert loaded["train"].to_list() == train(folder, budget=8, arm="semantic")
    for test in (TEST, TEST[:1]):
        write_rows(files["test_dataset"], test, overwrite=True)
        assert len(datasets.load_dataset("dataset_scripts/gsm8k", dataset=str(folder), split="test")) == len(test)


def test_the_default_source_is_the_hub(monkeypatch):
    splits = {("openai/gsm8k", "main", "train"): TRAIN, ("openai/gsm8k", "main", "test"): TEST}
    monkeypatch.setattr(datasets, "load_dataset", lambda *ids, split: datasets.Dataset.from_list(splits[*ids, split]))
    assert len(gsm8k_splits(GSM8KOptions(budget=4))["train"]) == 4


@real_data
def test_real_circuits():
    result = audit(REAL, REAL)
    assert result.num_extracted >= 0.93 * result.num_rows
    assert result.test.num_extracted >= 0.93 * result.test.num_rows
    assert result.num_extracted + sum(map(len, result.not_extracted.values())) == result.num_rows


@real_data
def test_real_solutions_score_as_right():
    for row in read_rows(REAL) + read_rows(REAL, "test"):
        assert is_right(row["answer"], int(row["answer"].split("####")[1].replace(",", "")), strict=True)


@real_data
def test_real_variants_fill_the_largest_budget(tmp_path):
    rows, variants = read_rows(REAL), make_variants(REAL, path := tmp_path / "variants.jsonl").rows
    assert len(variants) >= 0.5 * len(rows)
    for variant in variants:
        assert read_reference(variant["answer"]) != read_reference(rows[variant["seed_index"]]["answer"])
    for arm in ("random", "semantic", "duplicate"):
        assert len(train(REAL, budget=5000, arm=arm, variants=path)) == 5000


@real_data
@pytest.mark.parametrize("index", [1298, 1839, 5440, 5987])
def test_real_problems_that_other_numbers_would_break(index):
    assert not vary(Problem(*read_rows(REAL)[index].values())).variants
