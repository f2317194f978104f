import os
from pathlib import Path

import datasets
import pytest

from hf_diversity import InputError, dataset_path
from hf_diversity.scan.splits import ScanOptions, scan_splits


def meaning(words):
    """The paper's interpretation function, by recursion on the words."""
    for word in {"and", "after"} & set(words):
        first, second = meaning(words[: words.index(word)]), meaning(words[words.index(word) + 1 :])
        return first + second if word == "and" else second + first
    match words:
        case [*rest, "twice" | "thrice" as count]:
            return meaning(rest) * (2 if count == "twice" else 3)
        case [verb, "around", side]:
            return meaning([verb, side]) * 4
        case [verb, "opposite", side]:
            return meaning(["turn", side]) + meaning([verb, side])
        case [verb, side]:
            return [f"I_TURN_{side.upper()}", *meaning([verb])]
    return [] if words == ["turn"] else [f"I_{words[0].upper()}"]


@pytest.fixture(scope="module")
def splits(tmp_path_factory):
    scan = datasets.load_dataset(str(dataset_path("scan")), cache_dir=str(tmp_path_factory.mktemp("cache")))
    return {name: split.to_list() for name, split in scan.items()}


def test_each_command_comes_once_with_its_meaning(splits):
    rows = [row for split in splits.values() for row in split]
    assert len(rows) == len({row["prompt"] for row in rows}) == 20_910
    assert all(row["completion"].split() == meaning(row["prompt"].split()) for row in rows)
    train, seen, novel = ({row["structure"] for row in split} for split in splits.values())
    assert (seen <= train, train & novel, len(novel), len(train)) == (True, set(), 90, 813)


def test_the_options():
    assert scan_splits(ScanOptions()) == scan_splits(ScanOptions(seed=0)) != scan_splits(ScanOptions(seed=1))
    assert list(scan_splits(ScanOptions(ood_share=0, id_share=0))) == ["train"]
    with pytest.raises(InputError, match="ood_share=2"):
        ScanOptions(ood_share=2)


@pytest.mark.skipif("HF_DIVERSITY_DATA" not in os.environ, reason="needs the published commands")
def test_the_pairs_are_the_published_ones(splits):
    published = Path(os.environ["HF_DIVERSITY_DATA"], "scan", "tasks.txt").read_text().splitlines()
    ours = [f"IN: {row['prompt']} OUT: {row['completion']}" for split in splits.values() for row in split]
    assert sorted(ours) == sorted(published)
