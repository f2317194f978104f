import random

import datasets
import pytest

from hf_diversity import InputError, select
from hf_diversity.core.seeds import stream
from hf_diversity.data.options import DataOptions
from hf_diversity.data.splits import read_splits, read_test_splits
from hf_diversity.data.tables import read_rows, write_rows

OPTIONS = DataOptions()
GOODS = ["figs", "nails", "bolts", "cups", "hats", "maps", "keys", "pegs"]


def rows(*numbers):
    return [{"question": f"Square {number}.", "answer": str(number**2)} for number in numbers]


def sizes(splits):
    return {name: len(examples) for name, examples in splits.items()}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["train.jsonl", "test_id.jsonl", "test_ood.csv", "dev.jsonl"], {"train": 2, "test_id": 2, "test_ood": 2}),
        (["train.jsonl", "train.csv", "train_old.jsonl", "val.jsonl.gz"], {"train": 2, "validation": 2}),
        (["squares_train.tsv", "squares_test.tsv", "latest.tsv"], {"train": 2, "test": 2}),
        (["train/a.json", "train/b.json", "test/a.json", ".cache/test.json"], {"train": 4, "test": 2}),
        (
            [f"data/{name}-0000{n}-of-00002.parquet" for name in ("train", "test") for n in (0, 1)],
            {"train": 4, "test": 4},
        ),
        (["a.jsonl", "b_is_valid_or_not.jsonl"], {"train": 3, "test": 1}),
    ],
)
def test_a_folders_splits_follow_from_its_files_names(tmp_path, files, expected):
    for place, name in enumerate(files):
        write_rows(tmp_path / name, rows(2 * place, 2 * place + 1))
    assert sizes(read_splits(str(tmp_path), None, OPTIONS, None)) == expected


def test_a_test_dataset_has_its_own_splits(tmp_path):
    write_rows(train := tmp_path / "mine.jsonl", rows(1, 2, 3))
    for name in ("test_id", "test_ood"):
        write_rows(tmp_path / "tests" / f"{name}.jsonl", rows(4, 5, 6))
    splits = read_splits(str(train), str(tmp_path / "tests"), OPTIONS, 2)
    assert sizes(splits) == {"train": 3, "test_id": 2, "test_ood": 2}
    assert sizes(read_test_splits(str(train), OPTIONS, None)) == {"test": 3}
    with pytest.raises(InputError, match="no split 'train'; it has 'test_id', 'test_ood'"):
        read_splits(str(tmp_path / "tests"), None, OPTIONS, None)
    write_rows(train, rows(1), overwrite=True)
    assert sizes(read_test_splits(str(train), OPTIONS, None)) == {"test": 1}


def test_a_saved_dataset_is_read_without_its_caches(tmp_path):
    parts = {"train": datasets.Dataset.from_list(rows(1, 2, 3)), "test": datasets.Dataset.from_list(rows(4))}
    datasets.DatasetDict(parts).save_to_disk(tmp_path, num_shards={"train": 2, "test": 1})
    datasets.load_from_disk(tmp_path).map(lambda row: {"answer": "mapped"})
    assert list(tmp_path.glob("train/cache-*.arrow"))
    assert read_rows(tmp_path) == read_rows(tmp_path / "train") == rows(1, 2, 3)
    assert sizes(read_splits(str(tmp_path), None, OPTIONS, None)) == {"train": 3, "test": 1}


def test_the_held_out_prompts_are_those_that_stored_runs_had(tmp_path):
    write_rows(path := tmp_path / "a.jsonl", rows(*range(40), 3))
    held = sorted(stream(0, "held-out prompts").permutation(40)[:4])
    splits = read_splits(str(path), None, OPTIONS, None)
    assert [example.prompt for example in splits["test"]] == [f"Square {number}.\n" for number in held]
    assert [int(each.completion) for each in splits["train"]] == [n**2 for n in (*range(40), 3) if n not in held]


def topped_up():
    seeds = [
        {"question": f"A box has {n} rows of 13 {goods}. How many?", "answer": f"{n} * 13 = {n * 13}\n#### {n * 13}"}
        for n, goods in enumerate(GOODS, 21)
    ]
    return select([{"question": "Why?", "answer": "So."}] * 3 + seeds, budget=32, top_up=True).to_list()


def shuffled():
    return random.Random(0).sample(topped_up(), 32)


def without_hashes():
    return [row | {"seed_hash": None} for row in topped_up()]


def numbered_within_the_file():
    seeds = [{"question": f"Count the {goods} now", "answer": "1"} for goods in GOODS]
    return seeds + [{"question": f"Add {goods} up", "answer": "2", "variant_of": n} for n, goods in enumerate(GOODS)]


def respelt():
    return [{"question": form.format(goods), "answer": "1"} for form in ("Sell {}?", "sell  {}") for goods in GOODS]


@pytest.mark.parametrize("make", [shuffled, without_hashes, numbered_within_the_file, respelt])
def test_a_family_stays_on_one_side(tmp_path, make):
    write_rows(path := tmp_path / "a.csv", make())
    for size in (None, 5, 15):
        splits = read_splits(str(path), None, OPTIONS, size).values()
        train, test = ({goods for goods in GOODS for each in split if goods in each.prompt} for split in splits)
        assert train
        assert test
        assert train.isdisjoint(test)
