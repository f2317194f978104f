"""The SSDM through `load_dataset`. This is also the contract with the undocumented names that the plugin uses."""

import datasets
import pytest

from hf_diversity.integrations.ssdm import SSDM

SMALL = {"div": 0.2, "train_size": 200, "test_size": 40}


def load(**options):
    return datasets.load_dataset("dataset_scripts/ssdm", **SMALL | options)


def test_splits_and_slices():
    ssdm = load()
    assert ssdm.num_rows == {"train": 200, "test_id": 40, "test_ood": 40, "test_structural_ood": 40}
    assert load(split="train[10:20]")[:] == ssdm["train"][10:20]
    assert list(load(structure="MC1Pos10", div=1)) == ["train", "test_id"]


def test_rows_say_what_their_template_was_trained_on():
    ssdm = load(num_facts=13, train_size=2_000)
    trained = {template: set() for template in range(10)}
    for row in ssdm["train"]:
        trained[row["template"]].add(row["input_ids"][row["target_position"]])
    assert all(set(row["seen_targets"]) == trained[row["template"]] for row in ssdm["test_ood"])


def test_every_way_of_loading_gives_the_same_rows(tmp_path):
    stored = load()
    streamed = load(streaming=True)
    assert all(list(streamed[split]) == list(stored[split]) for split in stored)
    assert load(num_proc=2, cache_dir=tmp_path)["train"][:] == stored["train"][:]
    assert load(train_size=333)["train"][:200] == stored["train"][:]
    assert list(SSDM(**SMALL).as_streaming_dataset("test_ood")) == list(stored["test_ood"])


def test_the_cache_follows_the_options():
    files = load().cache_files
    assert load(structure="MCNPosN", num_facts=100).cache_files == files
    assert load(seed=1).cache_files != files


@pytest.mark.parametrize(("options", "message"), [({"dvi": 1}, "did you mean"), ({"name": "big"}, "no configuration")])
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        load(**options)


def test_other_datasets_pass_through(tmp_path):
    load()
    (tmp_path / "train.csv").write_text("a\n1\n")
    assert datasets.load_dataset(str(tmp_path))["train"][:] == {"a": [1]}
